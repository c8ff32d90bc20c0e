"""Averages in two dimensions: panels in one direction, over the curve blurred in the other."""

import numpy as np

from induced.core.arrays import Array
from induced.gaussian.quadrature import Curve, density, gaussian_rule, slices

AROUND_KINK = np.array([-8, -5, -2.5, 2.5, 5, 8])
_HERMITE_NODES, _HERMITE_WEIGHTS = np.polynomial.hermite_e.hermegauss(20)
_RUNGS = 4  # lattices for each doubling of the blur
_SHARE = 0.83  # the most of a blur's standard deviation that its lattice takes
_SPACING = 0.44  # of a lattice, in its own blur
_STRETCH = 64  # lattice points that are computed together


def pair_average(f: Curve, g: Curve, std1: Array, std2: Array, angle: Array) -> Array:
    """<f(z1) g(z2)> where the correlation is cos(angle), for flat arrays of pairs.

    With z1 = std1 u and z2 = std2 (u cos + v sin), v is integrated first.
    """
    result = np.empty(len(angle))
    if not len(angle):
        return result
    reach = max(f.reach(std1.max()), g.reach(std2.max()))
    edges, kinks = f.breakpoints.within(reach * max(std1.max(), std2.max()))
    along, across = std2 * np.cos(angle), std2 * np.sin(np.minimum(angle, np.pi - angle))
    by_blur = np.argsort(across)  # so that the pairs of a slice share their lattices
    for part in slices(len(angle), 14 * (2 * len(edges) + 6 * len(kinks) + 10)):
        pairs = by_blur[part]
        # A kink of g, blurred by v, is a sharp bend in u: give it panels of its own width.
        blurred = kinks[:, None] + across[pairs, None, None] * AROUND_KINK
        blurred = blurred.reshape(len(blurred), -1)
        with np.errstate(all="ignore"):
            cuts = [
                edges / std1[pairs, None],
                edges / along[pairs, None],
                blurred / along[pairs, None],
            ]
        owner, u, weights = gaussian_rule(np.hstack(cuts), reach, 2.25, 14)
        weights = weights * f.fn(std1[pairs][owner, None] * u)
        used = weights != 0
        owner = np.broadcast_to(owner[:, None], u.shape)[used]
        inner = _blur(g, along[pairs][owner] * u[used], across[pairs][owner], reach)
        result[pairs] = np.bincount(owner, weights[used] * inner, len(pairs))
    return result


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
