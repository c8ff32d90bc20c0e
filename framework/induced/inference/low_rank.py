"""A process on a long table, through its values on a few of the rows.

f is what those inducing rows determine, plus a rest that is taken to be independent from row to row
(Snelson and Ghahramani, 2006). The first part is `coordinates @ u` for a standard Gaussian u. Each
row keeps its prior variance, and the work grows as the rows times the inducing rows squared.
"""

import operator
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg

from induced.core.arrays import Array
from induced.core.errors import InducedError
from induced.core.progress import bar_if_slow
from induced.inference.data import some_rows
from induced.inference.solve import Update, pivoted_cholesky
from induced.inference.workers import Workers
from induced.networks.layers import Layer
from induced.theory.kernels import kernel_values, variances_of

_BLOCK_ROWS = 2048
_CANDIDATES = 2  # for each inducing row
_LEAST_NEW = 1e-10  # of its variance: a row that adds less would magnify the kernel's own error


@dataclass(frozen=True)
class _Basis:
    root: Layer
    x: Array  # the inducing rows
    lower: Array  # the Cholesky factor of their kernel

    def coordinates(self, x: Array) -> Array:
        return _whitened(self.lower, kernel_values(self.root, x, self.x, False, "kernel")[0])

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        # A worker traces the layers as it unpacks them, since two threads may not do so together.
        variances_of(self.root, self.x[:1])


@dataclass(frozen=True)
class LowRankGiven:
    """The process times a Gaussian factor for each row and output.

    Arrays by row are (input, neuron), or have one column if the factors' precisions have.
    """

    rows: Array  # the inducing rows
    lower: Array
    whitenings: Array  # for each column of precisions, W such that u has the covariance W^T W
    centres: Array  # the mean of u
    mean: Array
    variance: Array
    weights: Array  # the mean is the prior's covariance times these
    precisions: Array  # the diagonal of (that covariance + 1 / the factors' precision)^-1
    log_determinant: float  # of 1 + that covariance times the factors' precision

    def update(self, cross: Array) -> Update:
        own = _whitened(self.lower, cross)
        right = own - own @ self.whitenings.mT @ self.whitenings
        gains = np.ones((len(self.rows), len(right)))
        return Update(own @ self.centres, np.broadcast_to(own, right.shape), right, gains)


class LowRank:
    """The prior on the rows x, through at most `count` of them."""

    def __init__(self, root: Layer, x: Array, count: int, workers: Workers) -> None:
        self._rows, self._lower = _inducing_rows(root, x, count)
        self._x, self._workers = x, workers
        self._basis = workers.shared(_Basis(root, x[self._rows], self._lower))
        self._blocks = [slice(at, at + _BLOCK_ROWS) for at in range(0, len(x), _BLOCK_ROWS)]
        room = workers.room / (8 * _BLOCK_ROWS * len(self._rows))
        self._kept: list[Any] = []
        explained = []
        for number, (_, own) in enumerate(self._coordinates()):
            explained.append(workers.submit(_squares, own))
            if number + 1 <= room:
                self._kept.append(own)
        self.variances = np.concatenate([variances_of(root, x[rows]) for rows in self._blocks])
        self._rest = (self.variances - self._joined(explained)).clip(0)[:, None]

    def given(self, precision: Array, tilt: Array) -> LowRankGiven:
        """Times exp(tilt f - precision f^2 / 2). It raises LinAlgError if that is not proper."""
        workers, stretch = self._workers, 1 + precision * self._rest
        if stretch.min() <= 0:
            raise linalg.LinAlgError("A negative precision outweighs the prior.")
        # The factors as they bear on u, once the rest is integrated out.
        on_u, towards, total = precision / stretch, tilt / stretch, None
        for rows, own in self._coordinates():
            part = workers.submit(_sums, own, on_u[rows], towards[rows])
            total = part if total is None else workers.submit(operator.add, total, part)
        count, total = len(self._rows), workers.result(total)
        lowers = np.linalg.cholesky(total[..., :count] + np.eye(count))
        whitenings = np.stack([linalg.lapack.dtrtri(lower, lower=True)[0] for lower in lowers])
        centres = np.hstack(list(whitenings.mT @ (whitenings @ total[..., count:])))
        law = workers.shared((whitenings, centres))
        found = self._joined([workers.submit(_moments, own, law) for _, own in self._coordinates()])
        mean, variance = np.split(found, [tilt.shape[1]], axis=1)
        weights = towards - on_u * mean
        logs = np.log(stretch).sum() + 2 * np.log(np.einsum("jii->ji", lowers)).sum()
        return LowRankGiven(
            self._rows,
            self._lower,
            whitenings,
            centres,
            mean + self._rest * weights,
            np.maximum(self._rest / stretch + variance / stretch**2, 1e-15 / np.abs(precision)),
            weights,
            on_u * np.maximum(1 - on_u * variance, np.finfo(float).eps),
            float(logs * tilt.shape[1] / len(lowers)),
        )

    def _coordinates(self) -> Iterator[tuple[slice, Any]]:
        """Of each block. Those for which there was no room are computed again."""
        for number, rows in enumerate(_with_bar(self._blocks)):
            if number < len(self._kept):
                yield rows, self._kept[number]
            else:
                yield rows, self._workers.submit(_Basis.coordinates, self._basis, self._x[rows])

    def _joined(self, handles: list[Any]) -> Array:
        return np.concatenate([self._workers.result(one) for one in _with_bar(handles)])


def _with_bar(blocks: list[Any]) -> Iterable[Any]:
    with bar_if_slow("rows", iterable=blocks, unit="block") as bar:
        yield from bar


def _inducing_rows(root: Layer, x: Array, count: int) -> tuple[Array, Array]:
    """Of some rows at random, each next is the one that those before it determine least."""
    candidates = some_rows(len(x), _CANDIDATES * count)
    kernel = kernel_values(root, x[candidates], None, False, "kernel")[0]
    variances = np.diag(kernel).copy()
    lower, order = pivoted_cholesky(kernel, variances)
    is_new = np.diag(lower) ** 2 > _LEAST_NEW * variances[order[: lower.shape[1]]]
    if not (count := min(count, int(is_new.sum()))):
        raise InducedError(
            "The network's output is 0 on the rows that were tried, so none can stand for the "
            "others. Give cb above 0, or a larger inducing."
        )
    return candidates[order[:count]], np.asfortranarray(lower[:count, :count])


def _whitened(lower: Array, cross: Array) -> Array:
    solved = linalg.solve_triangular(
        lower, cross.T, lower=True, overwrite_b=True, check_finite=False
    )
    return np.asarray(solved.T)


def _squares(rows: Array) -> Array:
    return np.asarray(np.einsum("ij,ij->i", rows, rows))


def _sums(coordinates: Array, precision: Array, tilt: Array) -> Array:
    """By column of precisions, a block's share of u's precision, and beside it of its tilts."""
    found = []
    for own, tilts in zip(precision.T, np.split(tilt, precision.shape[1], axis=1)):
        # As products of a matrix with itself, which take half the time.
        root = coordinates * np.sqrt(np.abs(own))[:, None]
        square = root.T @ root
        if len(negative := root[own < 0]):
            square -= 2 * (negative.T @ negative)
        found.append(np.hstack([square, coordinates.T @ tilts]))
    return np.stack(found)


def _moments(coordinates: Array, law: tuple[Array, Array]) -> Array:
    """The means of `coordinates @ u`, and beside them its variances."""
    whitenings, centres = law
    whitened = (linalg.blas.dtrmm(1.0, each, coordinates.T, lower=True).T for each in whitenings)
    return np.column_stack([coordinates @ centres, *map(_squares, whitened)])
