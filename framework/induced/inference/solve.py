"""Conditioning a Gaussian whose covariance may be singular, with no jitter."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from induced.core.arrays import Array
from induced.core.errors import InducedError

_EPS = float(np.finfo(float).eps)
_AGREEMENT = 1e-5  # of the largest |y|: how closely a row that others determine must match them


def resolution(rows: int) -> float:
    """The share of its variance below which what is left of a row is the rounding of the rest."""
    return max(rows, 64) * _EPS


def pivoted_cholesky(covariance: Array, variances: Array) -> tuple[Array, Array]:
    """L, of shape (row, rank), and an order with covariance[order][:, order] = L L^T.

    It ends once what is left of each row is rounding beside that row's entry of `variances`.
    It overwrites the covariance.
    """
    scale = np.sqrt(variances)
    scale[scale == 0] = 1
    covariance /= scale
    covariance /= scale[:, None]
    # LAPACK takes a first row however little is left of it.
    if np.diag(covariance).max() <= resolution(len(scale)):
        return covariance[:, :0], np.arange(len(scale))
    lower, order, rank, _ = linalg.lapack.dpstrf(
        covariance.T, tol=resolution(len(scale)), lower=True, overwrite_a=True
    )
    for column in range(1, rank):
        lower[:column, column] = 0
    order -= 1
    lower[:, :rank] *= scale[order, None]
    return lower[:, :rank], order


@dataclass(frozen=True)
class Conditioned:
    """A Gaussian, given y on the rows that the others do not already determine."""

    rows: Array
    lower: Array  # the Cholesky factor of their covariance
    white: Array  # y through its inverse: (row, neuron)

    def whiten(self, cross: Array) -> Array:
        """From covariances with the rows, (new, row), to those with `white`."""
        solved = linalg.solve_triangular(
            self.lower, cross.T, lower=True, overwrite_b=True, check_finite=False
        )
        return np.asarray(solved.T)

    @property
    def weights(self) -> Array:
        """y through the inverse of the covariance."""
        return np.asarray(
            linalg.solve_triangular(self.lower, self.white, "T", lower=True, check_finite=False)
        )

    @property
    def log_density(self) -> float:
        each = np.log(np.diag(self.lower)).sum() + len(self.rows) * np.log(2 * np.pi) / 2
        return float(-(self.white**2).sum() / 2 - self.white.shape[1] * each)

    @property
    def rounding_error(self) -> float:
        """About how far a predicted mean moves if each covariance is off by a few roundings."""
        variances = np.einsum("ij,ij->i", self.lower, self.lower)
        return float(8 * _EPS * np.linalg.norm(variances[:, None] * self.weights, axis=0).max())


def condition(covariance: Array, y: Array, labels: Array, noise: float) -> Conditioned:
    """N(0, covariance + noise I), given y of shape (row, neuron). It overwrites the covariance."""
    covariance.flat[:: len(y) + 1] += noise
    unresolved = 6 * np.sqrt(resolution(len(y)) * np.diag(covariance))
    lower, order = pivoted_cholesky(covariance, np.diag(covariance))
    rank = lower.shape[1]
    rows, rest, square = order[:rank], order[rank:], np.asfortranarray(lower[:rank])
    white = linalg.solve_triangular(square, y[rows], lower=True, check_finite=False)
    gaps = np.abs(y[rest] - lower[rank:] @ white).max(axis=1)
    size = np.abs(y).max()
    # A kernel far larger than y would otherwise excuse any gap.
    allowed = np.clip(unresolved[rest], _AGREEMENT * size, 100 * _AGREEMENT * size)
    if (gaps > allowed).any():
        raise InducedError(
            f"The data contradict noise={noise:g}: under this network the other rows determine row "
            f"{labels[rest[gaps.argmax()]]}, and its y is {gaps.max():.3g} away from what they "
            "say. Either rows repeat with different y, or the network cannot tell them apart. "
            "Give a larger noise, or learn it: learn=['noise']."
        )
    return Conditioned(rows, square, white)
