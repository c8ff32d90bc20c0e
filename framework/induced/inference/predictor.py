"""What the Gaussian process and gradient flow share: a Gaussian law of f on any new rows."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from scipy import special

from induced.core import limits
from induced.core.arrays import Array
from induced.core.checks import checked_seed, real_number, whole_number
from induced.core.errors import InducedError
from induced.inference.data import Data
from induced.inference.noise import as_noise, plain
from induced.inference.rescaling import Rescaling, checked_rows, rescaling
from induced.inference.runs import as_run
from induced.inference.solve import pivoted_cholesky
from induced.networks.inputs import Inputs
from induced.networks.network import Network
from induced.theory.kernels import kernel_values, variances_of

_ENTRIES_AT_ONCE = 2**22  # pairs of a new row and a row of the data


class Update(NamedTuple):
    """What the data do to the prior on new rows, in the network's units.

    They take the symmetric part of left diag(gains[:, j]) right^T from the covariance of output j.
    `gains` has one column where the outputs share it.
    """

    mean: Array
    left: Array
    right: Array
    gains: Array


def kernel_rescaling(net: Network, data: Data, noise: Array | None) -> Rescaling:
    x = data.inputs.values[checked_rows(data)]
    return rescaling(kernel_values(net.root, x, None, False, "kernel")[0], data, noise)


@dataclass(frozen=True, eq=False, repr=False)
class Predictor:
    net: Network
    data: Data
    _rescaling: Rescaling
    _noise: Array  # in y's units

    @property
    def noise(self) -> Any:
        """The variance of y around f: a number, or one for each output or row."""
        return plain(self._noise)

    @property
    def rescaled(self) -> bool:
        """Whether the prior could not reach y, so that f is `shift + scale * net(x)`."""
        return bool(self._rescaling)

    @property
    def shift(self) -> Array:
        """By output. 0 for a prior that is used as stated."""
        return self._rescaling.shift.copy()

    @property
    def scale(self) -> Array:
        """By output. 1 for a prior that is used as stated."""
        return self._rescaling.scale.copy()

    def predict(
        self, x2: Any, covariance: bool = False, level: float = 0.95, noise: Any = None
    ) -> xr.Dataset:
        """The law of f on new rows, and an interval for y. It is exact at infinite width.

        `f_mean` is (input, neuron), and so are `y_lower` and `y_upper`, which hold y with the
        probability `level`. `f_variance` leaves out the noise, and is (input,). `covariance=True`
        adds `f_covariance`, (input, input2). Both gain the axis `neuron` where the outputs differ
        in noise or scale. For classes, `label` (input,) stands in place of the interval.

        `noise` is that of the new rows. By default it is the fit's, averaged over its rows.
        """
        new = self.data.new_inputs(x2)
        if noise is None:
            noise = self._noise.mean(axis=0, keepdims=True)
        else:
            noise = as_noise(noise, new, len(self.scale))
        if covariance:
            mean, joint = self._joint(new.values)
            result = self._labelled(new, mean, np.einsum("jii->ij", joint), noise, level)
            scaled = np.moveaxis(joint, 0, -1) * self._rescaling.variance
            result["f_covariance"] = _by_neuron(("input", "input2"), scaled)
            return result.assign_coords(input2=new.labels)
        step = max(1, _ENTRIES_AT_ONCE // len(self.data.y))
        means, taken = [], []
        for start in range(0, len(new.values), step):
            mean, left, right, gains = self._update(new.values[start : start + step])
            means.append(mean)
            taken.append((left * right) @ gains)
        variance = variances_of(self.net.root, new.values)[:, None] - np.concatenate(taken)
        return self._labelled(new, np.concatenate(means), variance, noise, level)

    def sample(self, x2: Any, draws: int = 1000, seed: int = 0) -> xr.DataTree:
        """Independent draws from that law: a run whose group "predictions" holds f, with
        dimensions (chain, draw, input, neuron)."""
        new, seed = self.data.new_inputs(x2), checked_seed(seed)
        draws = whole_number("draws", draws, most=limits.DRAWS_IN_MEMORY)
        entries = draws * len(new.values) * len(self.scale)
        limits.require_memory(f"Holding {draws:,} draws", 32 * entries, "Ask for fewer.")
        mean, joint = self._joint(new.values)
        prior, rng = variances_of(self.net.root, new.values), np.random.default_rng(seed)
        parts, sharing = [], mean.shape[1] // len(joint)
        for each in joint:
            # What is left of a variance is known only to the rounding of the prior's.
            lower, order = pivoted_cholesky(each, prior)
            normals = rng.normal(size=(draws, sharing, lower.shape[1]))
            parts.append(np.tensordot(normals, lower[np.argsort(order)], (2, 1)).mT)
        f = self._rescaling.to_data(mean + np.concatenate(parts, axis=-1))
        recipe = self._recipe() | {"seed": seed, "draws": draws, "chains": 1}
        groups = {"predictions": {"f": f[None]}}
        return as_run(groups, self.net, self.data, new, recipe, self._rescaling)

    def _update(self, x2: Array) -> Update:
        raise NotImplementedError

    def _recipe(self) -> dict[str, Any]:
        raise NotImplementedError

    def _described(self, details: str) -> str:
        own = f"{type(self).__name__}({self.net!r}, rows={len(self.data.y)}, {details})"
        return f"{own}\n{self._rescaling}" if self.rescaled else own

    def _joint(self, x2: Array) -> tuple[Array, Array]:
        """The mean, and a covariance for each column of gains, in the network's units."""
        copies = 3 * self._update(x2[:1]).gains.shape[1] + len(self._rescaling.variance)
        limits.require_memory(
            f"The covariance of {len(x2):,} rows",
            8 * len(x2) * (copies * len(x2) + 4 * len(self.data.y)),
            "Use fewer rows, or predict without the covariance.",
        )
        mean, left, right, gains = self._update(x2)
        prior = kernel_values(self.net.root, x2, None, False, "kernel")[0]
        joint = np.empty((gains.shape[1], *prior.shape))
        for each, gain in zip(joint, gains.T):
            np.subtract(prior, (left * gain) @ right.T, out=each)
            each += each.T
            each /= 2
            np.fill_diagonal(each, np.maximum(np.diag(each), 0))
        return mean, joint

    def _labelled(
        self, rows: Inputs, mean: Array, variance: Array, noise: Array, level: float
    ) -> xr.Dataset:
        """`mean` and `variance` are in the network's units, and `noise` is in y's."""
        if not 0 < real_number("level", level) < 1:
            raise InducedError(f"level must lie between 0 and 1, such as 0.95, but got {level!r}.")
        # A variance below 0 is the rounding of one that is 0.
        mean, variance = self._rescaling.to_data(mean), variance.clip(0) * self._rescaling.variance
        both = "input", "neuron"
        result = xr.Dataset(
            {"f_mean": (both, mean), "f_variance": _by_neuron(("input",), variance)},
            {"input": rows.labels, "neuron": np.arange(mean.shape[1])},
            self._rescaling.attrs,
        )
        if self.data.classes is not None:
            return result.assign(label=("input", self.data.labels(mean)))
        half = special.ndtri((1 + level) / 2) * np.sqrt(variance + noise)
        return result.assign(y_lower=(both, mean - half), y_upper=(both, mean + half))


def _by_neuron(dims: tuple[str, ...], values: Array) -> tuple[tuple[str, ...], Array]:
    """The last axis runs over the outputs, and is dropped where they share one entry."""
    return (dims, values[..., 0]) if values.shape[-1] == 1 else ((*dims, "neuron"), values)
