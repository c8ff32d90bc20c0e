"""`gaussian_process`: the Bayesian posterior of an infinitely wide network."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from scipy import linalg, optimize

from induced.core import limits
from induced.core.arrays import Array
from induced.core.checks import real_number
from induced.core.errors import InducedError, warn
from induced.inference.data import Data, as_data
from induced.inference.predictor import Predictor
from induced.inference.solve import Conditioned, condition
from induced.inference.variances import names_to_learn, starting_variance, with_variances
from induced.model.network import Network, require_network
from induced.theory.kernels import kernel_values

_RANGE = 1e12  # how far, as a factor, learning may take cw or cb
_LEAST_NOISE = 1e-8  # of y's variance
_MOST_EVALUATIONS = 400


@dataclass(frozen=True, eq=False, repr=False)
class GaussianProcess(Predictor):
    """Made by `induced.gaussian_process`. `net` and `noise` hold what was learnt."""

    noise: float
    _given: Conditioned

    @property
    def log_evidence(self) -> float:
        """log p(y | x), summed over the outputs. Rows that others determine are left out."""
        return self._given.log_density

    def leave_one_out(self) -> xr.Dataset:
        """What `predict` would give on each row of the data, had that row been left out."""
        given, y = self._given, self.data.columns
        if len(given.rows) < len(y):
            raise InducedError(
                f"With noise={self.noise:g}, some rows determine others, so leaving one out tests "
                "nothing. Give a larger noise."
            )
        inverse = linalg.lapack.dtrtri(given.lower, lower=True)[0]
        back = np.argsort(given.rows)
        of_y = 1 / np.einsum("ij,ij->j", inverse, inverse)[back]
        mean = y - given.weights[back] * of_y[:, None]
        return self._labelled(self.data.inputs, mean, of_y - self.noise)

    def __repr__(self) -> str:
        return (
            f"GaussianProcess({self.net!r}, rows={len(self.data.y)}, noise={self.noise:.4g}, "
            f"log_evidence={self.log_evidence:.6g})"
        )

    def _update(self, x2: Array) -> tuple[Array, Array, Array]:
        x = self.data.inputs.values[self._given.rows]
        cross = kernel_values(self.net.root, x2, x, False, "kernel")[0] if len(x) else x2[:, :0]
        white = self._given.whiten(cross.reshape(len(x2), len(x)))
        return white @ self._given.white, white, white

    def _recipe(self) -> dict[str, Any]:
        return {"method": "gaussian_process", "noise": self.noise}


def gaussian_process(
    net: Network,
    x: Any,
    y: Any,
    noise: float = 0.01,
    learn: Any = (),
    likelihood: str = "gaussian",
) -> GaussianProcess:
    """The network at infinite width, conditioned on y = f(x) + noise. Exact, in float64.

    y is (input,) or (input, neuron), and `noise` is a variance, which may be 0. `learn` lists any
    of "cw", "cb" and "noise", which are then chosen to maximise the evidence. With
    `likelihood="categorical"` or "bernoulli", y holds classes, and the regression is on their
    centred one-hot rows.
    """
    net, data, names = require_network(net), as_data(x, y, likelihood), names_to_learn(learn)
    noise = real_number("noise", noise, least=0)
    rows = len(data.y)
    limits.require_memory(f"A Gaussian process on {rows:,} rows", 16 * rows**2, "Use fewer rows.")
    if names:
        net, noise = _maximise_evidence(net, data, noise, names)
    given = _conditioned(net, data, noise)
    if len(given.rows) and given.rounding_error > 1e-3 * np.abs(data.columns).max():
        warn(
            f"The kernel is so nearly singular that rounding may move a predicted mean by "
            f"{given.rounding_error:.1g}. Give a larger noise, or use fewer layers."
        )
    return GaussianProcess(net, data, noise, given)


def _conditioned(net: Network, data: Data, noise: float) -> Conditioned:
    covariance = kernel_values(net.root, data.inputs.values, None, False, "kernel")[0]
    return condition(covariance, data.columns, data.inputs.labels, noise)


def _maximise_evidence(
    net: Network, data: Data, noise: float, names: list[str]
) -> tuple[Network, float]:
    """With no gradients: for three numbers they save little, and would multiply the memory."""
    y = data.columns
    size = float(np.mean(y**2))
    if not size:
        raise InducedError("y is 0 in every row, so the evidence has no maximum. Leave learn out.")
    spread = max(float(y.var(axis=0).mean()), _LEAST_NOISE * size)

    # The best cb is often 0, which its plain logarithm would chase for ever.
    offsets = np.array([1e-3 * min(size, 1) if name == "cb" else 0 for name in names])

    def chosen(logs: Array) -> tuple[Network, float]:
        values = dict(zip(names, np.maximum(np.exp(logs) - offsets, 0).tolist()))
        return with_variances(net, values), values.get("noise", noise)

    def loss(logs: Array) -> float:
        trial, trial_noise = chosen(logs)
        try:
            evidence = _conditioned(trial, data, trial_noise).log_density
        except InducedError:  # the kernel overflows there, or the data contradict it
            return np.inf
        # Compressed, so that a very poor trial does not swamp the optimiser's quadratic model.
        return float(np.arcsinh(-evidence / y.size - np.log(spread) / 2))

    def limits_of(name: str) -> tuple[float, float, float]:
        if name == "noise":
            return _LEAST_NOISE * spread, max(noise, _LEAST_NOISE * spread), max(10 * size, noise)
        start = starting_variance(net, name)
        return start / _RANGE, start, start * _RANGE

    def search(start: Array) -> Any:
        options = {"final_tr_radius": 1e-3, "maxfev": _MOST_EVALUATIONS}
        return optimize.minimize(
            loss, start, method="COBYQA", bounds=optimize.Bounds(low, high), options=options
        )

    low, given, high = np.log(np.transpose([limits_of(name) for name in names]) + offsets)
    # The evidence is flat where the noise is far too small, so that is approached from above.
    noisy = np.where(np.array(names) == "noise", np.log(max(noise, spread / 4)), given)
    first, first_noise = chosen(noisy)
    _conditioned(first, data, first_noise)  # here an error is the caller's to see
    best = search(noisy)
    if loss(given) < best.fun:
        best = search(given)
    ran_off = [name for name, at, most in zip(names, best.x, high) if at > most - 0.1]
    if ran_off or not best.success:
        cause = f"{ran_off[0]} grew without end" if ran_off else str(best.message).lower()
        warn(
            f"The search for the largest evidence did not converge: {cause}. The result holds the "
            "best values that it met. Standardise x and y, or start from other values."
        )
    return chosen(best.x)
