"""Expectation propagation (Minka, 2001), with all rows updated at once. It is for classes.

Where classes are nearly separable, the variational bound is loose, and learning by it leaves the
probabilities too timid. This takes means under each row's cavity, which suits a bounded likelihood.
"""

from collections.abc import Callable

import numpy as np

from induced.core.arrays import Array
from induced.estimates.density import Tilted
from induced.inference.factors import Approximation, Factors, Product

_SETTLED = 1e-3  # the typical move that a row's mean asks for, in its standard deviations
_MOST_SWEEPS, _DAMPED = 300, 0.8
_NARROWEST = 0.05  # of the cavity's variance; less means that few points carry an outlier's weight


def propagation(
    kernel: Array, tilt: Callable[[Array, Array], Tilted], start: Factors, is_relative: bool
) -> Approximation:
    """`tilt(mean, variance)` multiplies Gaussians by the likelihood. `is_relative` says that only
    the differences between a row's outputs count."""
    q, step, before = Product(kernel, start), _DAMPED, np.inf
    for sweep in range(_MOST_SWEEPS + 1):
        mean, variance = q.cavities
        tilted = tilt(mean, variance)
        precision = 1 / tilted.variance.clip(_NARROWEST * variance, variance) - 1 / variance
        wanted, weights = tilted.mean, (tilted.mean - mean) / variance
        if is_relative:
            # The data say nothing of what the outputs share, and its way back to 0 would be slow.
            weights = weights - weights.mean(axis=1, keepdims=True)
            wanted = mean + variance * weights
            wanted -= q.mean.mean(axis=1, keepdims=True)
        moves = (
            (wanted - q.mean) / np.sqrt(q.variance),
            (precision - q.factors.precision) * q.variance,
        )
        move = max(np.sqrt(np.mean(each**2)) for each in moves)
        if move < _SETTLED or sweep == _MOST_SWEEPS:
            break
        step, before = max(step / 2, 0.1) if move > before else min(1.2 * step, _DAMPED), move
        q = Product(
            kernel, q.factors.towards(Factors(precision, weights + precision * wanted), step)
        )
    own = q.mean**2 / q.variance - mean**2 / variance + np.log(q.variance / variance)
    gaussian = (np.sum(q.factors.tilt * q.mean - own) - q.log_determinant) / 2
    evidence = float(tilted.value + gaussian)
    return Approximation(
        "expectation propagation", q, evidence, tilted.by_parameters, move < _SETTLED
    )
