"""A Gaussian process under Gaussian noise: exact, or through inducing rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from induced.core import limits
from induced.core.arrays import Array
from induced.core.errors import InducedError, warn
from induced.core.progress import bar_if_slow
from induced.inference.ascent import scaled
from induced.inference.data import Data, some_rows
from induced.inference.elpd import as_elpd
from induced.inference.evidence import fit, learn_features, maximise_evidence
from induced.inference.low_rank import LowRank, LowRankGiven
from induced.inference.noise import likeliest_noises, of_rows, require_learnable
from induced.inference.predictor import Predictor, kernel_rescaling
from induced.inference.solve import Conditioned, Spectral, Update
from induced.inference.workers import Workers
from induced.networks.inputs import Inputs
from induced.networks.network import Network
from induced.theory.kernels import kernel_values

_SEARCHED_ROWS, _SEARCHED_FOR_SCALES = 2000, 1000  # of a table that inducing rows stand for
_MOST_EIGENVECTORS = 2000  # for more rows, a search for the noise alone is quicker than they are
_MOST_NOISES = 20
_SETTLED = 0.3  # of a learnt noise's standard error


@dataclass(frozen=True, eq=False, repr=False)
class GaussianProcess(Predictor):
    """Made by `induced.gaussian_process`. `net` and `noise` hold what was learnt."""

    _given: Conditioned | Spectral | LowRankGiven

    @property
    def inducing(self) -> int | None:
        return len(self._given.rows) if isinstance(self._given, LowRankGiven) else None

    @property
    def log_evidence(self) -> float:
        """log p(y | x), summed over the outputs. Rows that others determine are left out."""
        given = self._given
        if not isinstance(given, LowRankGiven):
            return given.log_density - len(given.rows) * float(np.log(self.scale).sum())
        y = self._rescaling.to_network(self.data.columns)
        each = y * given.weights + np.log(2 * np.pi * self._noise)
        return float(-(each.sum() + given.log_determinant) / 2)

    def leave_one_out(self, level: float = 0.95) -> xr.Dataset:
        """What `predict` would give on each row of the data, had that row been left out."""
        return self._labelled(self.data.inputs, *self._left_out(), self._noise, level)

    def loo(self) -> Any:
        """What `arviz.loo` gives, for `arviz.compare`. What was learnt has seen every row."""
        mean, variance = self._left_out()
        # The fit on a row is what the others say, times that row's own y.
        y, noise = self._rescaling.to_network(self.data.columns), self._own_noise
        share = noise / (variance + noise)
        left_out, fitted = (
            self._log_densities(self.data.y, *self._in_units(*f), self._noise)
            for f in ((mean, variance), (y + share * (mean - y), share * variance))
        )
        return as_elpd(left_out, fitted, self.data.inputs.labels)

    @property
    def _own_noise(self) -> Array:
        return np.asarray(self._noise / self._rescaling.variance)

    def _left_out(self) -> tuple[Array, Array]:
        given, y = self._given, self._rescaling.to_network(self.data.columns)
        if len(given.weights) < len(y):
            raise InducedError(
                f"With noise={self._noise.min():g}, some rows determine others, so leaving one out "
                "tests nothing. Give a larger noise."
            )
        back = slice(None) if self.inducing else np.argsort(given.rows)
        of_y = 1 / given.precisions[back]
        return y - given.weights[back] * of_y, of_y - self._own_noise

    def __repr__(self) -> str:
        noise = ", ".join(f"{value:.4g}" for value in self._noise[0])
        noise = "by row" if len(self._noise) > 1 else f"[{noise}]" if "," in noise else noise
        named = f"approximation={self.approximation}, " if self.inducing else ""
        return self._described(f"noise={noise}, {named}log_evidence={self.log_evidence:.6g}")

    def _update(self, x2: Array) -> Update:
        x = self._seen(self.data.inputs.values[self._given.rows])
        cross = kernel_values(self.net.root, x2, x, False, "kernel")[0] if len(x) else x2[:, :0]
        return self._given.update(cross.reshape(len(x2), len(x)))

    def _recipe(self) -> dict[str, Any]:
        return {"method": "gaussian_process", "noise": np.asarray(self.noise).tolist()}


def regression(
    net: Network,
    data: Data,
    noise: Array | None,
    names: list[str],
    inducing: int | None,
    workers: Workers,
) -> GaussianProcess:
    rows, outputs = data.columns.shape
    if noise is None or "noise" in names:
        require_learnable(noise, rows)
        noise, names = None, [name for name in names if name != "noise"]
    if inducing and noise is not None and not noise.all():
        raise InducedError(
            f"With noise=0, f must pass through every y, which {inducing:,} inducing rows cannot "
            f"make it do. Give a small variance, or inducing={rows} for an exact fit."
        )
    rescaling = kernel_rescaling(net, data, noise)
    y = rescaling.to_network(data.columns)
    stated = None if noise is None else noise / rescaling.variance
    shared = outputs == 1 or data.classes is not None
    given: Conditioned | Spectral | LowRankGiven
    if inducing:
        features, own = None, stated
        if names or stated is None:
            part = some_rows(rows, _SEARCHED_FOR_SCALES if "features" in names else _SEARCHED_ROWS)
            of_part = data.inputs.take(part), y[part], None if own is None else of_rows(own, part)
            net, features, _, own = _exact(net, *of_part, shared, names)
        assert own is not None
        prior = LowRank(net.root, scaled(data.inputs, features).values, inducing, workers)
        if stated is None:
            given, own = _with_learnt_noise(prior, y, own, shared)
        else:
            given = _with_noise(prior, y, stated)
    else:
        net, features, given, own = _exact(net, data.inputs, y, stated, shared, names)
        if len(given.rows) and given.rounding_error > 1e-3 * np.abs(y).max():
            warn(
                f"The kernel is so nearly singular that rounding may move a predicted mean by "
                f"{given.rounding_error * rescaling.scale.max():.1g}. Give a larger noise, or use "
                "fewer layers."
            )
    noise = own * rescaling.variance if noise is None else noise
    return GaussianProcess(net, data, rescaling, noise, features, given)


def _exact(
    net: Network, x: Inputs, y: Array, noise: Array | None, shared: bool, names: list[str]
) -> tuple[Network, Array | None, Conditioned | Spectral, Array]:
    """The network and the features' scales as they are learnt, the fit, and its noise."""
    features = None
    if "features" in names:
        what = f"Learning scales on {len(y):,} rows"
        limits.require_memory(what, 400 * len(y) ** 2, "Use fewer rows, or give inducing.")
        net, features = learn_features(net, x, y, noise, shared, names)
    elif names or (noise is None and shared and len(y) > _MOST_EIGENVECTORS and y.any()):
        net, given, own = maximise_evidence(net, x, y, noise, shared, names)
        return net, None, given, own
    return net, features, *fit(net, scaled(x, features), y, noise, shared)


def _with_noise(prior: LowRank, y: Array, noise: Array) -> LowRankGiven:
    return prior.given(np.broadcast_to(1 / noise, (len(y), noise.shape[1])), y / noise)


def _with_learnt_noise(
    prior: LowRank, y: Array, noise: Array, shared: bool
) -> tuple[LowRankGiven, Array]:
    """The evidence is level just where the noise best suits the errors on rows that are left out.
    Those errors hardly depend on it, so it is fitted to them, and they are found again."""
    with bar_if_slow("learning the noise", unit="fit") as bar:
        for _ in range(_MOST_NOISES):
            given, fitted = _with_noise(prior, y, noise), noise
            bar.update()
            of_y = 1 / given.precisions
            noise = likeliest_noises((of_y - noise).clip(0), y, given.weights * of_y, shared)
            error = np.sqrt(2 / (given.precisions**2).sum(axis=0))
            if (np.abs(noise - fitted) < _SETTLED * error).all():
                return given, fitted
    warn("The search for the noise did not converge. Give noise, or a larger inducing.")
    return given, fitted
