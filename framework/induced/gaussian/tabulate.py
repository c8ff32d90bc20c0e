"""A costly function at many points, through Chebyshev tables that are checked before use."""

import functools
from collections.abc import Callable

import numpy as np

from induced.core.arrays import Array
from induced.gaussian import chebyshev
from induced.gaussian.remember import remembered

_TOLERANCE = 3e-11
_FEWEST_NODES, _MOST_NODES = 6, 41  # an axis goes from n nodes to 2 n - 1, which include those
_FIRST_AXIS_NODES = 29
_FEW = 72  # points; the smallest table costs half as much
_FLAT = 1e-12  # an extent that is rounding error
_POINTS_AT_ONCE = 4096

# From points of shape (count, 3), and drops: the values with each drop taken off the first axis.
Sweep = Callable[[Array, Array], Array]


def tabulated(fn: Sweep, points: Array, uses: int = 1) -> Array:
    """The values, of size about 1, at points of shape (count, 3).

    Many drops are taken to cost about as much as one. A box on which no table holds is halved,
    until a table does or direct evaluation is cheaper. Calls with an equal `fn` and similar points
    share their tables, and `uses` is how many such calls to expect.
    """
    worth = uses * len(points)
    if worth <= _FEW:
        return _directly(fn, points)
    low, extent = _box(points, is_shared=uses > 1)
    counts = np.where(extent == 0, 1, [_FIRST_AXIS_NODES, _FEWEST_NODES, _FEWEST_NODES])
    axes = [low[i] + extent[i] * (chebyshev.nodes(counts[i]) + 1) / 2 for i in range(3)]
    values = _on_grid(fn, *axes)
    while True:
        table = functools.reduce(chebyshev.coefficients, range(3), values)
        sizes = [np.abs(np.moveaxis(table, i, 0)).max(axis=(1, 2)) for i in range(3)]
        tails = [size[-2:].max() if len(size) > 1 else 0 for size in sizes]
        worst = int(np.argmax(tails))
        if tails[worst] <= _TOLERANCE:
            return _evaluate(
                _trimmed(table, sizes), 2 * (points - low) / np.maximum(extent, _FLAT) - 1
            )
        if worst == 0 or not _will_converge(sizes[worst]):
            break
        if 2 * values[0].size > worth:
            return _directly(fn, points)
        count = len(axes[worst])
        finer = low[worst] + extent[worst] * (chebyshev.nodes(2 * count - 1) + 1) / 2
        axes[worst] = finer[1::2]
        values = np.insert(values, np.arange(1, count), _on_grid(fn, *axes), axis=worst)
        axes[worst] = finer
    # A failed table cost so many evaluations, and each half would need at least as many.
    if 4 * values[0].size > worth:
        return _directly(fn, points)
    lower = points[:, worst] < low[worst] + extent[worst] / 2
    result = np.empty(len(points))
    result[lower], result[~lower] = (
        tabulated(fn, points[lower], uses),
        tabulated(fn, points[~lower], uses),
    )
    return result


def _directly(fn: Sweep, points: Array) -> Array:
    distinct, copies = np.unique(points, axis=0, return_inverse=True)
    return np.asarray(fn(distinct, np.zeros(1))[copies, 0]) if len(points) else np.zeros(0)


def _box(points: Array, is_shared: bool) -> tuple[Array, Array]:
    """Its low corner and extent. A shared one is rounded outwards, so that others can meet it."""
    low, high = points.min(axis=0), points.max(axis=0)
    is_flat = high - low < _FLAT
    if not is_shared:
        return low, np.where(is_flat, 0, high - low)
    step = 2 ** np.floor(np.log2(np.maximum(high - low, _FLAT) / 2))
    start, stop = np.floor(low / step) * step, np.ceil(high / step) * step
    return np.where(is_flat, low, start), np.where(is_flat, 0, stop - start)


@remembered(calls=512, most_entries=_MOST_NODES)
def _on_grid(fn: Sweep, *axes: Array) -> Array:
    first, *rest = axes
    top = np.stack(np.meshgrid(first[-1:], *rest, indexing="ij"), axis=-1).reshape(-1, 3)
    return fn(top, first[-1] - first).T.reshape([len(axis) for axis in axes])


def _will_converge(sizes: Array) -> bool:
    """Whether coefficients that go on falling like these come near the tolerance in time."""
    count = len(sizes)
    if count in (_FEWEST_NODES, _MOST_NODES):
        return count == _FEWEST_NODES
    tail, middle = sizes[-2:].max(), sizes[count // 2 - 1 :].max()
    return bool(tail * (tail / middle) ** ((_MOST_NODES - count) / (count // 2)) < 100 * _TOLERANCE)


def _trimmed(table: Array, sizes: list[Array]) -> Array:
    ends = (np.flatnonzero(size > _TOLERANCE / 1000).max(initial=0) + 1 for size in sizes)
    return table[tuple(map(slice, ends))]


def _evaluate(table: Array, points: Array) -> Array:
    result = np.empty(len(points))
    for start in range(0, len(points), _POINTS_AT_ONCE):
        part = points[start : start + _POINTS_AT_ONCE]
        a, b, c = (chebyshev.basis(part[:, axis], table.shape[axis]) for axis in range(3))
        planes = (a @ table.reshape(len(table), -1)).reshape(len(part), *table.shape[1:])
        result[start : start + _POINTS_AT_ONCE] = np.einsum("pjk,pj,pk->p", planes, b, c)
    return result
