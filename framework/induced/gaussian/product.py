"""<f(z1) f(z2)> for many pairs: by Mehler's series where its error bound allows, else by panels."""

import numpy as np

from induced.gaussian.evaluate import Array
from induced.gaussian.hermite import BLOCK, Series, mehler_sum, series
from induced.gaussian.quadrature import Curve, pair_average
from induced.gaussian.tabulate import tabulated

_TOLERANCE = 1e-11  # relative to sqrt(<f(z1)^2> <f(z2)^2>)
_FEW_TERMS, _MANY_TERMS = 160, 1024


def product_average(curve: Curve, k1: Array, k2: Array, rho: Array) -> Array:
    """`k1` and `k2` broadcast against `rho`. Keep them small: the work is done per entry."""
    itself = (rho == 1) & (k1 == k2)
    size = np.where(itself, 0, rho * rho)
    for most in (_FEW_TERMS, _MANY_TERMS):
        first, second = series(curve, k1, most), series(curve, k2, most)
        limits1, limits2 = _largest_correlations(first), _largest_correlations(second)
        beyond = size > limits1[-1] * limits2[-1]
        if not beyond.any():
            break
    blocks = len(limits1)
    if not beyond.any():
        # Judged on the worst pair and the worst rows, which costs no pass over the pairs.
        worst = [limit.reshape(blocks, -1).min(axis=1) for limit in (limits1, limits2)]
        blocks -= int(np.sum(size.max() <= worst[0][:-1] * worst[1][:-1]))
    result = mehler_sum(first.coefficients, second.coefficients, rho, blocks * BLOCK)
    if beyond.any():
        picked = (np.broadcast_to(array, rho.shape)[beyond] for array in (k1, k2, rho))
        result[beyond] = _by_panels(curve, *picked)
    # Signals that stay parallel must do so exactly: the next jump would magnify a rounding error.
    if (parallel := np.abs(rho) == 1).any():
        bound = np.sqrt(first.square) * np.sqrt(second.square)
        parallel &= np.abs(result) >= (1 - 1e-12) * bound
        result = np.where(itself, first.square, np.where(parallel, np.sign(result) * bound, result))
    return result


def _largest_correlations(expansion: Series) -> Array:
    """After each block of terms, an r for each variance: the sum holds where rho^2 <= r1 r2.

    After M terms the error is at most |rho|^M sqrt(e1 e2), e being the squared coefficients left.
    """
    terms = np.arange(BLOCK, len(expansion.coefficients) + 1, BLOCK)
    used = np.cumsum(expansion.coefficients**2, axis=0)[terms - 1]
    left = np.clip(1 - used / np.maximum(expansion.square, 1e-300), 1e-16, 1)
    exponent = (1 / terms).reshape(-1, *[1] * expansion.square.ndim)
    return np.asarray((_TOLERANCE / left) ** exponent)


def _by_panels(curve: Curve, k1: Array, k2: Array, rho: Array) -> Array:
    def scale(log_std: Array) -> Array:
        return np.sqrt(np.maximum(series(curve, np.exp(2 * log_std), 1).square, 1e-300))

    result = np.empty(len(rho))
    # A variance of 0 has rho = 0, and so never comes here.
    smaller, larger = np.log(np.minimum(k1, k2)) / 2, np.log(np.maximum(k1, k2)) / 2
    points = np.stack([smaller, larger - smaller, np.arccos(np.abs(rho))], axis=1)
    for opposed in (False, True):

        def normalised(at: Array, opposed: bool = opposed) -> Array:
            first, second = at[:, 0], at[:, 0] + at[:, 1]
            angle = np.pi - at[:, 2] if opposed else at[:, 2]
            value = pair_average(curve, curve, np.exp(second), np.exp(first), angle)
            return np.asarray(value / scale(first) / scale(second))

        chosen = (rho < 0) == opposed
        distinct, copies = np.unique(points[chosen], axis=0, return_inverse=True)
        result[chosen] = tabulated(normalised, distinct)[copies]
    return np.asarray(result * scale(smaller) * scale(larger))
