"""A costly function at many points, through Chebyshev tables that are checked before use."""

from collections.abc import Callable

import numpy as np

from induced.core.arrays import Array
from induced.gaussian import chebyshev

_TOLERANCE = 3e-11
_PROBE_NODES = 25
_FEW = 250  # points; for fewer, probing costs about as much as it could save
_POINTS_AT_ONCE = 4096


def tabulated(fn: Callable[[Array], Array], points: Array) -> Array:
    """`fn(points)` for points of shape (count, 3) and values of size about 1.

    The function is taken to be roughest at the low end of each axis. A box on which no table
    holds is halved, until a table does or direct evaluation is cheaper.
    """
    if len(points) <= _FEW:
        return fn(points)
    low, extent = points.min(axis=0), np.ptp(points, axis=0)
    counts = [_nodes_needed(fn, low, extent, axis) for axis in range(3)]
    worst = int(np.argmax(counts))
    if max(counts) <= _PROBE_NODES:
        if np.prod(counts) > len(points) / 1.5:
            return fn(points)
        grid = np.stack(np.meshgrid(*map(chebyshev.nodes, counts), indexing="ij"), axis=-1)
        table = fn(low + extent * (grid.reshape(-1, 3) + 1) / 2).reshape(counts)
        for axis in range(3):
            table = chebyshev.coefficients(table, axis)
        tails = [
            np.abs(table.take([-2, -1], axis)).max() if counts[axis] > 1 else 0 for axis in range(3)
        ]
        if max(tails) <= _TOLERANCE:
            return _evaluate(table, 2 * (points - low) / np.where(extent > 0, extent, 1) - 1)
        worst = int(np.argmax(tails))
    lower = points[:, worst] <= low[worst] + extent[worst] / 2
    result = np.empty(len(points))
    result[lower], result[~lower] = tabulated(fn, points[lower]), tabulated(fn, points[~lower])
    return result


def _nodes_needed(fn: Callable[[Array], Array], low: Array, extent: Array, axis: int) -> int:
    if extent[axis] < 1e-12:
        return 1
    line = np.tile(low, (_PROBE_NODES, 1))
    line[:, axis] += extent[axis] * (chebyshev.nodes(_PROBE_NODES) + 1) / 2
    sizes = np.abs(chebyshev.coefficients(fn(line)))
    return int(np.flatnonzero(sizes > _TOLERANCE / 3).max(initial=0)) + 4


def _evaluate(table: Array, points: Array) -> Array:
    result = np.empty(len(points))
    for start in range(0, len(points), _POINTS_AT_ONCE):
        part = points[start : start + _POINTS_AT_ONCE]
        a, b, c = (chebyshev.basis(part[:, axis], table.shape[axis]) for axis in range(3))
        planes = (a @ table.reshape(len(table), -1)).reshape(len(part), *table.shape[1:])
        result[start : start + _POINTS_AT_ONCE] = np.einsum("pjk,pj,pk->p", planes, b, c)
    return result
