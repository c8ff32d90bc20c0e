"""Mehler's series: <f(z1) f(z2)> = sum_n c_n(k1) c_n(k2) rho^n, c_n = <f He_n(u)> / sqrt(n!)."""

import functools
import threading
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from induced.gaussian import chebyshev
from induced.gaussian.evaluate import Array
from induced.gaussian.quadrature import Curve, gaussian_rule

BLOCK = 16  # terms that are summed in one pass over the pairs
_NODES = 20
_CELL = 0.5  # the width in log(std) of a cell of the table, before any is split
_MOST_SPLITS = 8
_TOLERANCE = 1e-13
_COMPILE_FROM = 20_000  # pairs; for fewer, NumPy is done before XLA has compiled

_building = threading.Lock()


class Series(NamedTuple):
    coefficients: Array  # (term, ...)
    square: Array  # <f^2>, which is the sum of all squared coefficients


def series(curve: Curve, k: Array, terms: int) -> Series:
    """The first terms at each variance, from a table in log(std) that grows as it is used."""
    flat = np.ravel(k)
    rows = np.zeros((terms + 1, len(flat)))
    if (flat == 0).any():
        at_zero = curve.fn(np.zeros(1))[0]
        rows[0, flat == 0], rows[-1, flat == 0] = at_zero, at_zero**2
    todo = np.flatnonzero(flat > 0)
    for splits in range(_MOST_SPLITS + 1):
        position = np.log(flat[todo]) / 2 / _CELL * 2**splits
        cells, unresolved = np.floor(position), np.zeros(len(todo), bool)
        for cell in np.unique(cells):
            inside = cells == cell
            with _building:
                table = _cell_table(curve, terms, splits, int(cell))
            if table is None:
                unresolved |= inside
            else:
                at = chebyshev.basis(2 * (position[inside] - cell) - 1, _NODES)
                rows[:, todo[inside]] = table @ at.T
        todo = todo[unresolved]
    for i in todo:
        rows[:, i] = _by_quadrature(curve, np.sqrt(flat[[i]]), terms)[:, 0]
    return Series(rows[:-1].reshape(terms, *k.shape), np.maximum(rows[-1], 0).reshape(k.shape))


@functools.lru_cache(maxsize=1024)
def _cell_table(curve: Curve, terms: int, splits: int, cell: int) -> Array | None:
    """Chebyshev coefficients over one cell, or None where the cell must be split."""
    std = np.exp((cell + (chebyshev.nodes(_NODES) + 1) / 2) * _CELL / 2**splits)
    values = _by_quadrature(curve, std, terms)
    table = chebyshev.coefficients(values)
    square = max(values[-1].min(), 1e-30 * min(1, std[0] ** 4))
    tails = np.abs(table[:, -2:]).max(axis=1)
    fits = tails[:-1].max() <= _TOLERANCE * np.sqrt(square) and tails[-1] <= _TOLERANCE * square
    return table if fits else None


def _by_quadrature(curve: Curve, std: Array, terms: int) -> Array:
    """The coefficients and then <f^2>, along the first axis."""
    reach = curve.reach(std.max()) + 3  # He_n times the density falls only as exp(-u^2 / 4)
    edges = curve.breakpoints.within(reach * std.max())[0]
    owner, u, weights = gaussian_rule(edges / std[:, None], reach, min(1, 12 / np.sqrt(terms)), 16)
    values = curve.fn(std[owner, None] * u).ravel()
    starts = 16 * np.flatnonzero(np.diff(owner, prepend=-1))
    u, current = u.ravel(), values * weights.ravel()
    previous = np.zeros_like(current)
    rows = np.empty((terms + 1, len(std)))
    rows[-1] = np.add.reduceat(current * values, starts)
    for n in range(terms):
        rows[n] = np.add.reduceat(current, starts)
        previous, current = current, (u * current - np.sqrt(n) * previous) / np.sqrt(n + 1)
    return rows


def mehler_sum(first: Array, second: Array, rho: Array, terms: int) -> Array:
    """By Horner's rule. `terms` is a multiple of BLOCK, and the arrays broadcast."""
    if rho.size >= _COMPILE_FROM:
        with jax.enable_x64(True):
            return np.array(_compiled_sum(first, second, rho, terms // BLOCK))
    total = np.zeros(rho.shape)
    for n in reversed(range(terms)):
        total = total * rho + first[n] * second[n]
    return total


@jax.jit
def _compiled_sum(first: jax.Array, second: jax.Array, rho: jax.Array, blocks: int) -> jax.Array:
    def add_block(i: jax.Array, total: jax.Array) -> jax.Array:
        start = (blocks - 1 - i) * BLOCK
        a, b = (jax.lax.dynamic_slice_in_dim(c, start, BLOCK) for c in (first, second))
        for n in reversed(range(BLOCK)):
            total = total * rho + a[n] * b[n]
        return total

    return jnp.asarray(jax.lax.fori_loop(0, blocks, add_block, jnp.zeros_like(rho)))
