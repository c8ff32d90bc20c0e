"""Fitting a Gaussian process, and choosing its variances by the evidence.

y and the noise are in the network's units here.
"""

from typing import Any

import numpy as np
from scipy import optimize

from induced.core.arrays import Array
from induced.core.errors import InducedError, warn
from induced.inference.ascent import ascend
from induced.inference.noise import likeliest_noise, noise_range
from induced.inference.solve import Conditioned, Spectral, condition, spectrum
from induced.inference.variances import starting_variance, with_variances
from induced.networks.inputs import Inputs
from induced.networks.network import Network
from induced.theory.kernels import kernel_values

_RANGE = 1e12  # how far, as a factor, learning may take cw or cb
_MOST_EVALUATIONS = 400


def fit(
    net: Network, x: Inputs, y: Array, noise: Array | None, shared: bool
) -> tuple[Conditioned | Spectral, Array]:
    """The process given y, and its noise. None learns that: one for all outputs if `shared`."""
    covariance = kernel_values(net.root, x.values, None, False, "kernel")[0]
    if noise is None:
        variances, modes = spectrum(covariance)
        parts = modes.T @ y
        groups = [slice(None)] if shared else [slice(j, j + 1) for j in range(y.shape[1])]
        noise = np.array([[likeliest_noise(variances, y[:, j], parts[:, j]) for j in groups]])
        return Spectral(modes, 1 / (variances[:, None] + noise), parts), noise
    if noise.shape[1] == 1:
        return condition(covariance, y, x.labels, noise[:, 0]), noise
    if not noise.all():
        raise InducedError(
            "A noise of 0 cannot stand beside others here, as the outputs differ in noise or in "
            "scale. Give a small variance in its place, or fit one output at a time."
        )
    # The noise is a factor for the row times one for the output. The first is divided out.
    by_row = np.sqrt(noise[:, :1] / noise[0, 0])
    covariance /= by_row
    covariance /= by_row.T
    variances, modes = spectrum(covariance)
    modes /= by_row
    gains = 1 / (variances[:, None] + noise[:1])
    return Spectral(modes, gains, modes.T @ y, float(np.log(by_row).sum())), noise


def learn_features(
    net: Network, x: Inputs, y: Array, noise: Array | None, shared: bool, names: list[str]
) -> tuple[Network, Array | None]:
    """A scale for each column of x, together with those of cw and cb that are named."""

    def objective(net: Network, x: Inputs, none: Array) -> tuple[float, Array, Array]:
        # A learnt noise is at its best in every fit, so it adds nothing to the gradient.
        given, gradient = fit(net, x, y, noise, shared)[0], np.zeros((len(y), len(y)))
        parts, weights = given.project(np.eye(len(given.rows))), given.weights
        gains = np.broadcast_to(given.gains, weights.shape).sum(axis=1)
        gradient[np.ix_(given.rows, given.rows)] = weights @ weights.T - (parts * gains) @ parts.T
        return given.log_density, gradient / 2, none

    return ascend(objective, net, x, names, np.zeros(0))[:2]


def maximise_evidence(
    net: Network, x: Inputs, y: Array, noise: Array | None, shared: bool, names: list[str]
) -> tuple[Network, Array | None]:
    """Over those of cw and cb that are named. With no gradients: for so few numbers they save
    little, and would multiply the memory."""
    size = float(np.mean(y**2))
    if not size:
        raise InducedError(
            "y is the same in every row, so the evidence has no maximum. Leave learn out."
        )
    least_noise, most_noise = noise_range(y)
    spread = max(float(y.var(axis=0).mean()), least_noise)
    ranges = {
        name: starting_variance(net, name) * np.array([1 / _RANGE, 1, _RANGE]) for name in names
    }
    if noise is None and shared:
        # One more number to search is cheaper than the eigenvectors that `fit` would need. The
        # evidence is flat where the noise is far too small, so that is approached from above.
        ranges["noise"] = np.array([least_noise, max(spread / 4, least_noise), most_noise])
    # The best cb is often 0, which its plain logarithm would chase for ever.
    offsets = np.array([1e-3 * min(size, 1) if name == "cb" else 0 for name in ranges])
    low, start, high = np.log(np.transpose(list(ranges.values())) + offsets)

    def chosen(logs: Array) -> tuple[Network, Array | None]:
        values = dict(zip(ranges, np.maximum(np.exp(logs) - offsets, 0).tolist()))
        own = np.full((1, 1), values["noise"]) if "noise" in values else noise
        return with_variances(net, values), own

    def log_evidence(logs: Array) -> float:
        trial, trial_noise = chosen(logs)
        return fit(trial, x, y, trial_noise, shared)[0].log_density

    def loss(logs: Array) -> float:
        try:
            # Compressed, so that a very poor trial does not swamp the optimiser's quadratic model.
            return float(np.arcsinh(-log_evidence(logs) / y.size - np.log(spread) / 2))
        except InducedError:  # the kernel overflows there, or the data contradict it
            return np.inf

    log_evidence(start)  # here an error is the caller's to see
    options: Any = {"final_tr_radius": 1e-3, "maxfev": _MOST_EVALUATIONS}
    best = optimize.minimize(
        loss, start, method="COBYQA", bounds=optimize.Bounds(low, high), options=options
    )
    ran_off = [name for name, at, most in zip(ranges, best.x, high) if at > most - 0.1]
    if ran_off or not best.success:
        cause = f"{ran_off[0]} grew without end" if ran_off else str(best.message).lower()
        warn(
            f"The search for the largest evidence did not converge: {cause}. The result holds the "
            "best values that it met. Standardise x, or start from other values."
        )
    return chosen(best.x)
