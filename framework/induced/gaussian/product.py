"""<f(z1) f(z2)> for many pairs: by Mehler's series where its error bound allows, else by panels."""

from typing import Any

import numpy as np

from induced.core.arrays import Array
from induced.gaussian.hermite import BLOCK, Series, mean_square, mehler_sum
from induced.gaussian.pairs import pair_average
from induced.gaussian.quadrature import Curve
from induced.gaussian.tabulate import tabulated

_TOLERANCE = 1e-11  # relative to sqrt(<f(z1)^2> <f(z2)^2>)
_FEW_TERMS, _MANY_TERMS = 160, 1024


def product_average(curve: Curve, k1: Array, k2: Array, rho: Array) -> Array:
    """`k1` and `k2` broadcast against `rho`. Keep them small: the work is done per entry."""
    size = np.abs(rho)
    has_parallel = size.max() == 1
    if has_parallel:
        itself = (rho == 1) & (k1 == k2)
        if itself.all():
            return np.broadcast_to(mean_square(curve, k1), rho.shape)
        parallel = size == 1
        size[itself] = 0
    largest = size.max()
    for most in (_FEW_TERMS, _MANY_TERMS):
        first, second = Series(curve, k1, most), Series(curve, k2, most)
        # Judged on the worst pair and the worst rows, which costs no pass over the pairs.
        counts = np.arange(BLOCK, most + 1, BLOCK)
        enough = largest <= _reach(counts, first.most_left, second.most_left)
        if enough[-1]:
            break
    terms = BLOCK * (1 + int(np.argmax(enough))) if enough[-1] else most
    result = mehler_sum(first.coefficients(terms), second.coefficients(terms), rho, terms)
    if not enough[-1] and (beyond := size > _reach(most, first.left(), second.left())).any():
        picked = (np.broadcast_to(array, rho.shape)[beyond] for array in (k1, k2, rho))
        result[beyond] = _by_panels(curve, *picked)
    if has_parallel:
        # Signals that stay parallel must do so exactly: the next jump would magnify any rounding.
        square1, square2 = (
            np.broadcast_to(mean_square(curve, k), rho.shape)[parallel] for k in (k1, k2)
        )
        value, bound = result[parallel], np.sqrt(square1) * np.sqrt(square2)
        value = np.where(np.abs(value) >= (1 - 1e-12) * bound, np.sign(value) * bound, value)
        result[parallel] = np.where(itself[parallel], square1, value)
    return result


def _reach(terms: Any, left1: Array, left2: Array) -> Array:
    """The largest |rho| that is served: the error is below |rho|^terms sqrt(left1 left2)."""
    factor1, factor2 = (
        (_TOLERANCE / np.clip(left, 1e-16, 1)) ** (0.5 / terms) for left in (left1, left2)
    )
    return np.asarray(factor1 * factor2)


def _by_panels(curve: Curve, k1: Array, k2: Array, rho: Array) -> Array:
    def scale(log_std: Array) -> Array:
        return np.sqrt(np.maximum(mean_square(curve, np.exp(2 * log_std)), 1e-300))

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
