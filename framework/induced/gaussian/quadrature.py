"""Averages in one and two dimensions, by Gauss-Legendre panels that end on the breakpoints."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from induced.errors import NoTheory
from induced.gaussian.breakpoints import Breakpoints
from induced.gaussian.evaluate import Array, Function

_REACHES = (9.0, 13.0, 20.0, 37.0)  # in standard deviations; past 37 the density underflows
_AROUND_KINK = np.array([-8, -5, -2.5, 2.5, 5, 8])
_NODES_AT_ONCE = 2**18

_legendre = functools.cache(np.polynomial.legendre.leggauss)
_HERMITE_NODES, _HERMITE_WEIGHTS = np.polynomial.hermite_e.hermegauss(20)


@dataclass(frozen=True, eq=False)
class Curve:
    """A function on NumPy arrays, smooth between its breakpoints."""

    name: str
    fn: Function
    breakpoints: Breakpoints

    def derive(self, fn: Function) -> "Curve":
        """Another function that is smooth wherever this one is."""
        return Curve(self.name, fn, self.breakpoints)

    def reach(self, std: float, power: int = 2) -> float:
        """How many standard deviations hold all of the average of |fn|^power."""
        for reach in _REACHES:
            u = np.linspace(-reach, reach, 255)
            with np.errstate(all="ignore"):
                log_mass = power * np.log(np.abs(self.fn(std * u))) - u * u / 2
            if not (log_mass < np.inf).all():
                z = std * u[np.argmin(log_mass < np.inf)]
                raise NoTheory(
                    f"{self.name} is not finite at z = {z:.3g}, "
                    f"which a variance of {std * std:.3g} reaches. Write it so that it does not "
                    "overflow, or use smaller variances."
                )
            at_ends = max(log_mass[:3].max(), log_mass[-3:].max())
            if at_ends <= max(log_mass.max() - 30, -200):
                return reach
        raise NoTheory(f"{self.name} grows too fast to average at variance {std * std:.3g}.")


def density(u: Array) -> Array:
    return np.asarray(np.exp(-0.5 * u * u) * (2 * np.pi) ** -0.5)


def legendre_rule(low: Array, high: Array, order: int) -> tuple[Array, Array]:
    """Nodes and weights of shape (panel, order)."""
    nodes, weights = _legendre(order)
    half = (high - low)[:, None] / 2
    return low[:, None] + half * (nodes + 1), half * weights


def gaussian_rule(cuts: Array, reach: float, step: float, order: int) -> tuple[Array, Array, Array]:
    """A rule for a standard normal u, for each row of `cuts`: the u at which panels must end.

    Returns the row that each panel belongs to, and nodes and weights of shape (panel, order).
    """
    grid = np.linspace(-reach, reach, int(np.ceil(2 * reach / step)) + 1)
    cuts = np.clip(np.nan_to_num(cuts, nan=reach), -reach, reach)
    edges = np.sort(np.hstack([np.broadcast_to(grid, (len(cuts), len(grid))), cuts]), axis=1)
    owner, panel = np.nonzero(edges[:, 1:] > edges[:, :-1])
    u, weights = legendre_rule(edges[owner, panel], edges[owner, panel + 1], order)
    return owner, u, weights * density(u)


def average(curve: Curve, k: Any, integrand: Callable[[Array, Array], Array], power: int) -> Array:
    """<integrand(z, u)> for z = sqrt(k) u, at each variance k.

    The integrand may stack several along a first axis, and grows like the curve to that power.
    """
    std = np.sqrt(np.asarray(k, float)).ravel()
    reach = curve.reach(std.max(), power) + 2  # room for polynomial factors in u
    edges = curve.breakpoints.within(reach * std.max())[0]
    parts = []
    for rows in _slices(len(std), 16 * (len(edges) + 16)):
        with np.errstate(all="ignore"):
            owner, u, weights = gaussian_rule(edges / std[rows, None], reach, 1.5, 16)
            sums = (integrand(std[rows][owner, None] * u, u) * weights).sum(axis=-1)
        parts.append(np.add.reduceat(sums, np.flatnonzero(np.diff(owner, prepend=-1)), axis=-1))
    result = np.concatenate(parts, axis=-1)
    return result.reshape(result.shape[:-1] + np.shape(k))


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
    for pairs in _slices(len(angle), 14 * (2 * len(edges) + 6 * len(kinks) + 10)):
        # A kink of g, blurred by v, is a sharp bend in u: give it panels of its own width.
        blurred = kinks[:, None] + across[pairs, None, None] * _AROUND_KINK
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
        result[pairs] = np.bincount(owner, weights[used] * inner, len(along[pairs]))
    return result


def _blur(curve: Curve, mean: Array, std: Array, reach: float) -> Array:
    """The average of the curve under N(mean, std^2)."""
    result = np.empty(len(mean))
    edges = curve.breakpoints.within(float(np.max(np.abs(mean) + reach * std, initial=0)))[0]
    first = np.searchsorted(edges, mean - reach * std)
    counts = np.searchsorted(edges, mean + reach * std) - first
    # Within one panel the curve is a polynomial, for which Gauss-Hermite is exact.
    plain = counts == 0
    values = curve.fn(mean[plain, None] + std[plain, None] * _HERMITE_NODES)
    result[plain] = values @ (_HERMITE_WEIGHTS / _HERMITE_WEIGHTS.sum())
    rest, most = np.flatnonzero(~plain), counts.max(initial=0)
    for part in _slices(len(rest), 14 * (most + 8)):
        at = rest[part]
        near = edges[np.minimum(first[at, None] + np.arange(most), len(edges) - 1)]
        owner, v, weights = gaussian_rule((near - mean[at, None]) / std[at, None], reach, 3, 14)
        values = curve.fn(mean[at][owner, None] + std[at][owner, None] * v)
        result[at] = np.bincount(owner, np.einsum("ij,ij->i", values, weights), len(at))
    return result


def _slices(count: int, nodes_each: int) -> Iterator[slice]:
    step = max(1, _NODES_AT_ONCE // nodes_each)
    return (slice(start, start + step) for start in range(0, count, step))
