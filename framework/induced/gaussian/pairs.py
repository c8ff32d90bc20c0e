"""Averages in two dimensions: panels in one direction, over the curve blurred in the other."""

import numpy as np

from induced.core.arrays import Array
from induced.gaussian.quadrature import Curve, density, gaussian_rule, slices

AROUND_KINK = np.array([-8, -5, -2.5, 2.5, 5, 8])
_HERMITE_NODES, _HERMITE_WEIGHTS = np.polynomial.hermite_e.hermegauss(20)
_PANEL = 2.25  # the widest, in standard deviations of u
_RUNGS = 4  # lattices for each doubling of the blur
_SHARE = 0.83  # the most of a blur's standard deviation that its lattice takes
_SPACING = 0.44  # of a lattice, in its own blur
_STRETCH = 64  # lattice points that are computed together


def pair_average(f: Curve, g: Curve, std1: Array, std2: Array, angle: Array) -> Array:
    """<f(z1) g(z2)> where the correlation is cos(angle), for flat arrays of pairs.

    With z1 = std1 u and z2 = std2 (u cos + v sin), v is integrated first.
    """
    along, across = std2 * np.cos(angle), std2 * np.sin(np.minimum(angle, np.pi - angle))
    return shrunk_averages(f, g, std1, along, across, np.ones(1))[:, 0]


def shrunk_averages(
    f: Curve, g: Curve, std1: Array, along: Array, across: Array, factors: Array
) -> Array:
    """<f(std1 u) g(along u + across v)>, for u ~ N(0, factor^2). Shape (pair, factor).

    Factors are at most 1. They change only the weights of u, so many cost little more than one.
    """
    result = np.empty((len(std1), len(factors)))
    if not len(std1):
        return result
    largest = np.hypot(along, across).max()
    reach = max(f.reach(std1.max()), g.reach(largest))
    edges, kinks = f.breakpoints.within(reach * max(std1.max(), largest))
    graded = _graded_cuts(factors.min(), reach)
    by_blur = np.argsort(across)  # so that the pairs of a slice share their lattices
    for part in slices(len(std1), 14 * (2 * len(edges) + 6 * len(kinks) + len(graded) + 10)):
        pairs = by_blur[part]
        # A kink of g, blurred by v, is a sharp bend in u: give it panels of its own width.
        blurred = kinks[:, None] + across[pairs, None, None] * AROUND_KINK
        blurred = blurred.reshape(len(blurred), -1)
        with np.errstate(all="ignore"):
            cuts = [
                edges / std1[pairs, None],
                edges / along[pairs, None],
                blurred / along[pairs, None],
                np.tile(graded, (len(pairs), 1)),
            ]
        owner, u, weights = gaussian_rule(np.hstack(cuts), reach, _PANEL, 14)
        weights = weights * f.fn(std1[pairs][owner, None] * u)
        used = weights != 0
        owner = np.broadcast_to(owner[:, None], u.shape)[used]
        inner = _blur(g, along[pairs][owner] * u[used], across[pairs][owner], reach)
        terms, squares = weights[used] * inner, u[used] ** 2
        for i, factor in enumerate(factors):
            narrowed = np.exp(squares * (1 - factor**-2) / 2) / factor
            result[pairs, i] = np.bincount(owner, terms * narrowed, len(pairs))
    return result


def _graded_cuts(factor: float, reach: float) -> Array:
    """Panels that widen with |u|, and so suit every standard deviation from `factor` to 1."""
    if factor == 1:
        return np.zeros(0)
    count = int(np.log(reach / (_PANEL * factor)) / np.log1p(5 / reach)) + 2
    cuts = np.geomspace(_PANEL * factor, reach, count)
    return np.concatenate([-cuts, [0], cuts])


def _blur(curve: Curve, mean: Array, std: Array, reach: float) -> Array:
    """The average of the curve under N(mean, std^2)."""
    result = np.full(len(mean), np.nan)
    costly = _edges_within_reach(curve, mean, std, reach)[2] > 0
    result[costly] = _blur_on_lattice(curve, mean[costly], std[costly], reach)
    rest = ~np.isfinite(result)
    result[rest] = _blur_directly(curve, mean[rest], std[rest], reach)
    return result


def _blur_on_lattice(curve: Curve, mean: Array, std: Array, reach: float) -> Array:
    """In two steps, of which many points share the first. NaN where too few would share it.

    The first blur, by 0.70 to 0.83 of std, is computed on a lattice. That leaves the curve smooth,
    so the trapezoid rule gives the second, to 2 exp(-2 pi^2 (1 - 0.83^2) / 0.44^2) = 3e-14.
    """
    result = np.full(len(mean), np.nan)
    points = np.flatnonzero(std > 1e-12 * np.abs(mean))
    first = 2 ** (np.floor(_RUNGS * np.log2(_SHARE * std[points])) / _RUNGS)
    position = mean[points] / (_SPACING * first)
    stretch, within = np.divmod(position, _STRETCH)
    half = int(np.ceil(reach * 1.03 / _SPACING))  # the second blur is at most 1.03 of the first
    span = np.arange(-half, _STRETCH + half + 1)
    keys, owner, counts = np.unique(first + 1j * stretch, return_inverse=True, return_counts=True)
    shared = counts > 2 * len(span)
    if not shared.any():
        return result
    blurs, starts = keys.real[shared, None], _STRETCH * keys.imag[shared, None]
    lattice = _SPACING * blurs * (starts + span)
    values = _blur_directly(curve, lattice.ravel(), np.repeat(blurs, len(span)), reach)
    windows = np.lib.stride_tricks.sliding_window_view(
        values.reshape(lattice.shape), 2 * half + 1, axis=1
    )
    row, served = np.cumsum(shared)[owner] - 1, np.flatnonzero(shared[owner])
    for part in slices(len(served), 8 * (2 * half + 1)):
        at = served[part]
        nearest = np.rint(within[at]).astype(int)
        step = _SPACING / np.sqrt((std[points[at]] / first[at]) ** 2 - 1)
        v = step[:, None] * (np.arange(-half, half + 1) + (nearest - within[at])[:, None])
        result[points[at]] = step * np.einsum("ij,ij->i", windows[row[at], nearest], density(v))
    return result


def _blur_directly(curve: Curve, mean: Array, std: Array, reach: float) -> Array:
    result = np.empty(len(mean))
    edges, first, counts = _edges_within_reach(curve, mean, std, reach)
    # Within one panel the curve is a polynomial, for which Gauss-Hermite is exact.
    plain = counts == 0
    values = curve.fn(mean[plain, None] + std[plain, None] * _HERMITE_NODES)
    result[plain] = values @ (_HERMITE_WEIGHTS / _HERMITE_WEIGHTS.sum())
    rest, most = np.flatnonzero(~plain), counts.max(initial=0)
    for part in slices(len(rest), 14 * (most + 8)):
        at = rest[part]
        near = edges[np.minimum(first[at, None] + np.arange(most), len(edges) - 1)]
        owner, v, weights = gaussian_rule((near - mean[at, None]) / std[at, None], reach, 3, 14)
        values = curve.fn(mean[at][owner, None] + std[at][owner, None] * v)
        result[at] = np.bincount(owner, np.einsum("ij,ij->i", values, weights), len(at))
    return result


def _edges_within_reach(
    curve: Curve, mean: Array, std: Array, reach: float
) -> tuple[Array, Array, Array]:
    """The panel edges, and for each point the first that it reaches and how many."""
    edges = curve.breakpoints.within(float(np.max(np.abs(mean) + reach * std, initial=0)))[0]
    first = np.searchsorted(edges, mean - reach * std)
    return edges, first, np.searchsorted(edges, mean + reach * std) - first
