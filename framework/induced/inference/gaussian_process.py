"""`gaussian_process`: the Bayesian posterior of an infinitely wide network."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from induced.core import limits
from induced.core.arrays import Array
from induced.core.errors import InducedError, warn
from induced.inference.ascent import scaled
from induced.inference.data import Data, as_data
from induced.inference.elpd import as_elpd
from induced.inference.evidence import fit, learn_features, maximise_evidence
from induced.inference.latent_process import LatentProcess, latent_process
from induced.inference.noise import no_noise, require_learnable, stated_noise
from induced.inference.predictor import Predictor, Update, kernel_rescaling
from induced.inference.solve import Conditioned, Spectral
from induced.inference.variances import names_to_learn
from induced.networks.network import Network, require_network
from induced.theory.kernels import kernel_values


@dataclass(frozen=True, eq=False, repr=False)
class GaussianProcess(Predictor):
    """Made by `induced.gaussian_process`. `net` and `noise` hold what was learnt."""

    _given: Conditioned | Spectral

    @property
    def log_evidence(self) -> float:
        """log p(y | x), summed over the outputs. Rows that others determine are left out."""
        return self._given.log_density - len(self._given.rows) * float(np.log(self.scale).sum())

    def leave_one_out(self, level: float = 0.95) -> xr.Dataset:
        """What `predict` would give on each row of the data, had that row been left out."""
        return self._labelled(self.data.inputs, *self._left_out(), self._noise, level)

    def loo(self) -> Any:
        """What `arviz.loo` gives, for `arviz.compare`. What was learnt has seen every row."""
        left_out, fitted = (
            self._log_densities(self.data.y, *self._in_units(*f), self._noise)
            for f in (self._left_out(), self._marginals(self.data.inputs.values))
        )
        return as_elpd(left_out, fitted, self.data.inputs.labels)

    def _left_out(self) -> tuple[Array, Array]:
        given, y = self._given, self._rescaling.to_network(self.data.columns)
        if len(given.rows) < len(y):
            raise InducedError(
                f"With noise={self._noise.min():g}, some rows determine others, so leaving one out "
                "tests nothing. Give a larger noise."
            )
        back = np.argsort(given.rows)
        of_y = 1 / given.precisions[back]
        of_f = of_y - self._noise / self._rescaling.variance
        return y - given.weights[back] * of_y, of_f

    def __repr__(self) -> str:
        noise = ", ".join(f"{value:.4g}" for value in self._noise[0])
        noise = "by row" if len(self._noise) > 1 else f"[{noise}]" if "," in noise else noise
        return self._described(f"noise={noise}, log_evidence={self.log_evidence:.6g}")

    def _update(self, x2: Array) -> Update:
        given = self._given
        x = self._seen(self.data.inputs.values[given.rows])
        cross = kernel_values(self.net.root, x2, x, False, "kernel")[0] if len(x) else x2[:, :0]
        parts = given.project(cross.reshape(len(x2), len(x)))
        return Update(parts @ (given.gains * given.parts), parts, parts, given.gains)

    def _recipe(self) -> dict[str, Any]:
        return {"method": "gaussian_process", "noise": np.asarray(self.noise).tolist()}


def gaussian_process(
    net: Network,
    x: Any,
    y: Any,
    noise: Any = None,
    learn: Any = (),
    likelihood: Any = "gaussian",
) -> GaussianProcess | LatentProcess:
    """The network at infinite width, given y. It is computed in float64.

    y is (input,) or (input, neuron). Under the Gaussian likelihood the result is exact. `noise` is
    then a variance in y's units, which may be 0: a number, or one for each row or output. None
    learns one for each output. Any other `likelihood`, a name or a function of f, is
    approximated, by expectation propagation for classes and variationally for the rest, and its own
    parameters are learnt.
    Classes with a `noise` are fitted
    by a regression on their centred one-hot rows, which is quicker and gives no probabilities.

    `learn` lists any of "cw", "cb", "noise" and "features", a scale for each column of x. They are
    chosen to maximise the evidence.

    A prior that can reach y is used as stated. Any other is shifted and scaled to it, and the
    result's `shift` and `scale` say how. All results are in y's units.
    """
    net, data = require_network(net), as_data(x, y, likelihood)
    names, noise = names_to_learn(learn, "features"), stated_noise(noise, data)
    if "features" in names and net.root.takes_integers and data.inputs.values.dtype.kind in "iu":
        raise InducedError("This network reads x as whole numbers, so they cannot be scaled.")
    has_noise = noise is not None or "noise" in names
    if has_noise and not data.can_be_regressed:
        raise no_noise(data)
    if has_noise or data.likelihood.is_gaussian:
        return _regression(net, data, noise, names)
    if count := data.likelihood.class_count:
        data = data.for_outputs((data.outputs,))
    if data.classes is not None and len(data.classes) < (count or 2):
        raise InducedError(
            f"y holds only {', '.join(map(str, data.classes))}, so the other classes have no "
            "names. Give rows of each class."
        )
    size = 8 * (2 * data.outputs + 4) * len(data.y) ** 2
    limits.require_memory(f"A Gaussian process on {len(data.y):,} rows", size, "Use fewer rows.")
    return latent_process(net, data, names)


def _regression(net: Network, data: Data, noise: Array | None, names: list[str]) -> GaussianProcess:
    rows, outputs = data.columns.shape
    if noise is None or "noise" in names:
        require_learnable(noise, rows)
        noise, names = None, [name for name in names if name != "noise"]
    limits.require_memory(f"A Gaussian process on {rows:,} rows", 16 * rows**2, "Use fewer rows.")
    rescaling = kernel_rescaling(net, data, noise)
    y, own = rescaling.to_network(data.columns), None
    if noise is not None:
        own = noise / rescaling.variance
    shared = outputs == 1 or data.classes is not None
    features = None
    if "features" in names:
        limits.require_memory(f"Learning scales on {rows:,} rows", 400 * rows**2, "Use fewer rows.")
        net, features = learn_features(net, data.inputs, y, own, shared, names)
    elif names:
        net, own = maximise_evidence(net, data.inputs, y, own, shared, names)
    given, own = fit(net, scaled(data.inputs, features), y, own, shared)
    if len(given.rows) and given.rounding_error > 1e-3 * np.abs(y).max():
        warn(
            f"The kernel is so nearly singular that rounding may move a predicted mean by "
            f"{given.rounding_error * rescaling.scale.max():.1g}. Give a larger noise, or use "
            "fewer layers."
        )
    noise = own * rescaling.variance if noise is None else noise
    return GaussianProcess(net, data, rescaling, noise, features, given)
