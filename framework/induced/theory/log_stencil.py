"""Where the sum of two masses lands on a uniform grid in the logarithm."""

import functools
import math
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import special
from scipy.linalg import lapack

from induced.core.arrays import Array

# A far node lifts a sum by at most this share of a step, where so many terms reach rounding.
_FAR_RISE, _FAR_TERMS = 0.1, 12


class Stencil(NamedTuple):
    """Weights on the nodes from `start` on, counted from the larger of the two.

    The sum lies log(1 + t) above it, for t = exp(-gap). Near gaps are listed. For far ones the
    weights are a power series in t, and each power is a running sum, so the work is linear in the
    number of nodes. Unlike a Fourier transform, that keeps the digits of a law's tails.
    """

    start: int
    weights: Array  # (the near gaps from the widest to 0 and then the powers of t, node)
    decays: Array  # of each power, from one gap to the next

    def over_smaller(self, laws: Array) -> Array:
        """For each law and node, the weights summed over the law's nodes up to that one."""
        size, near = laws.shape[1], len(self.weights) - len(self.decays)
        padded = np.pad(laws, ((0, 0), (near, 0)))
        terms = np.empty((len(laws), len(self.weights), size))
        terms[:, :near] = sliding_window_view(padded[:, 1:], size, axis=1)
        for power, decay in enumerate(self.decays):
            # y[i] = decay y[i - 1] + far[i], as a bidiagonal system.
            band = np.full((2, size), -decay)
            terms[:, near + power] = lapack.dtbtrs(band, padded[:, :size].T, "L", diag="U")[0].T
        return np.asarray(terms.mT @ self.weights)


@functools.cache
def sum_stencil(step: float, order: int) -> Stencil:
    near = math.ceil(-math.log(_FAR_RISE * step) / step)
    first, spread = lagrange(np.log1p(np.exp(-step * np.arange(near))) / step, order)
    start = 1 - order // 2
    weights = np.zeros((near + _FAR_TERMS, first.max() - start + order))
    np.put_along_axis(weights[:near][::-1], first[:, None] - start + np.arange(order), spread, 1)
    weights[near - 1] /= 2  # equal nodes are met from both sides
    powers, nodes = np.arange(_FAR_TERMS), start + np.arange(order)
    rise = np.append(0, -((-math.exp(-step * near)) ** powers[1:]) / powers[1:]) / step
    for i, node in enumerate(nodes):
        series = np.ones(1)
        for other in np.delete(nodes, i):
            series = np.convolve(series, rise - other * (powers == 0))[:_FAR_TERMS] / (node - other)
        weights[near:, i] = series
    return Stencil(start, weights, np.exp(-step * powers))


def lagrange(positions: Array, order: int) -> tuple[Array, Array]:
    """The first of the `order` nodes around each position, and their weights."""
    first = np.floor(positions).astype(int) - order // 2 + 1
    nodes = np.arange(order)
    offsets = (positions - first)[:, None] - nodes
    ones = np.ones((len(positions), 1))
    before = np.cumprod(np.hstack([ones, offsets[:, :-1]]), axis=1)
    after = np.cumprod(np.hstack([ones, offsets[:, :0:-1]]), axis=1)[:, ::-1]
    scale = special.factorial(nodes) * special.factorial(nodes[::-1]) * (-1.0) ** nodes[::-1]
    return first, before * after / scale
