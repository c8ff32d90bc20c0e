"""Where a deep, infinitely wide MLP takes a variance and a correlation."""

from typing import Any, NamedTuple

import numpy as np
from scipy import optimize

from induced.core.checks import real_number
from induced.core.errors import NoTheory
from induced.gaussian.pairs import pair_average
from induced.gaussian.quadrature import Curve
from induced.model.curves import Curves
from induced.theory.criticality import resolve
from induced.theory.variance_map import averages

_SMALLEST, _LARGEST = 1e-20, 1e20  # variances past these count as 0 and as infinite
_ROUNDING = 1e-13
_SETTLING_LAYERS = 60


class FixedPoint(NamedTuple):
    """A depth scale is the number of layers over which a deviation changes by a factor e."""

    k: float
    correlation: float
    chi_parallel: float
    chi_perp: float
    depth_scale_variance: float
    depth_scale_correlation: float


def fixed_point(activation: Any, cw: float, cb: float, k0: float = 1.0) -> FixedPoint:
    """The limit of the variance from k0, which may be 0 or inf, and of two inputs' correlation.

    A correlation of 1 means that the angle between inputs does not grow. Where the variance goes
    to 0 or inf, the correlation's fixed point and depth scale are those of its own map there,
    which does not depend on cw. All of it is exact at infinite width.
    """
    curves = resolve(activation)
    cw, cb, k0 = (real_number(n, v, least=0) for n, v in (("cw", cw), ("cb", cb), ("k0", k0)))
    k = _limit_of_variance(curves, cw, cb, k0)
    found = averages(curves, min(k, _LARGEST))
    parallel, perp = (cw * float(chi) if cw else 0.0 for chi in found[1:])
    if 0 < k < np.inf and parallel < -1:
        raise NoTheory(
            f"The variance oscillates around {k:.4g} and never settles: chi_parallel there is "
            f"{parallel:.3g}. Use induced.kernel(..., layers=True) to follow it."
        )
    correlation, slope = 1.0, perp
    if cw and k in (0, np.inf):
        correlation, slope = _correlation_at_limit(curves, _LARGEST if k else _SMALLEST)
    elif perp > 1 + 1e-10:
        correlation, slope = _chaotic_correlation(curves, cw, cb, k)
    return FixedPoint(k, correlation, parallel, perp, _depth_scale(parallel), _depth_scale(slope))


def _depth_scale(slope: float) -> float:
    with np.errstate(divide="ignore"):
        rate = abs(np.log(abs(slope)))
    return np.inf if rate < 1e-10 else float(1 / rate)


def _limit_of_variance(curves: Curves, cw: float, cb: float, k: float) -> float:
    def drift(k: Any) -> Any:
        return (cb + cw * averages(curves, k).g) / k - 1

    if curves.is_scale_invariant():
        gain = cw * float(np.mean(curves.at(1, -1) ** 2))
        if abs(gain - 1) < _ROUNDING:
            return np.inf if cb else k
        return cb / (1 - gain) if gain < 1 else np.inf if k or cb else 0.0
    # Real steps first: where g is not monotonic, they may jump over a fixed point.
    for _ in range(_SETTLING_LAYERS):
        k, before = cb + cw * float(averages(curves, k).g), k
        if k > _LARGEST or k == 0:
            return np.inf if k else 0.0
    if abs(k - before) <= _ROUNDING * k:
        return k
    # The approach may take millions of layers, so solve for the first root in its direction.
    direction = np.sign(drift(k))
    while k <= _LARGEST and (k >= _SMALLEST or direction > 0 or cb > 0):
        grid = k * np.geomspace(1, 10**direction, 33)
        ahead = direction * drift(grid)
        for i in range(1, len(grid)):
            if ahead[i] < -_ROUNDING:
                return _root(drift, grid[max(np.flatnonzero(ahead[:i] > 0), default=0)], grid[i])
            if i + 1 < len(grid) and ahead[i] + _ROUNDING < min(ahead[i - 1], ahead[i + 1]):
                # Near a half-stable point the map touches the diagonal between two grid points.
                bounds = sorted(grid[[i - 1, i + 1]])
                dip = optimize.minimize_scalar(
                    lambda k: direction * drift(k), bounds=bounds, options={"xatol": 1e-10 * k}
                )
                if dip.fun <= _ROUNDING:
                    return (
                        _root(drift, grid[i - 1], dip.x) if dip.fun < -_ROUNDING else float(dip.x)
                    )
        k = grid[-2]
    return np.inf if direction > 0 else 0.0


def _root(fn: Any, a: float, b: float) -> float:
    return float(a if fn(a) * fn(b) > 0 else optimize.brentq(fn, a, b, xtol=1e-300))


def _correlation_at_limit(curves: Curves, limit: float) -> tuple[float, float]:
    """The fixed point and slope of <f f> / <f^2>, as the variance runs off towards `limit`.

    There f is a power of |z| on each side of 0, and a bias no longer counts.
    """
    k = np.geomspace(limit**0.1, limit, 10)
    g, parallel, _ = averages(curves, k)
    with np.errstate(all="ignore"):
        power = k * parallel / g
        # Not simply the last: z - tanh(z), say, is lost to rounding there.
        steps = np.nan_to_num(np.abs(np.diff(power)), nan=np.inf)
    change = np.maximum(steps[:-1], steps[1:])
    settled = len(change) - int(np.argmin(change[::-1]))
    if change.min() > 0.1:
        return 0.0, 0.0  # steeper than any power: two inputs' large values never coincide
    if abs(power[settled] - 1) < 1e-6:
        return 1.0, 1.0
    return _chaotic_correlation(curves, k[settled] / g[settled], 0.0, k[settled])


def _chaotic_correlation(curves: Curves, cw: float, cb: float, k: float) -> tuple[float, float]:
    """The fixed point below 1 of the correlation's map, which is convex there, and its slope."""
    std = np.sqrt([k])

    def product(first: Curve, second: Curve, angle: float) -> float:
        return float(pair_average(first, second, std, std, np.array([angle]))[0])

    def gap(angle: float) -> float:
        return float((cb + cw * product(curves.value, curves.value, angle)) / k - np.cos(angle))

    angle = np.pi / 2
    if gap(angle) > _ROUNDING:
        while angle > 1e-6 and gap(angle / 2) > 0:
            angle /= 2
        angle = _root(gap, angle / 2, angle)
    rho = float(np.cos(angle)) if angle < np.pi / 2 else 0.0
    if not curves.has_jump(k):
        return rho, cw * product(curves.slope, curves.slope, angle)
    step = 1e-4 * angle
    return rho, float(1 - (gap(angle + step) - gap(angle - step)) / (2 * step * np.sin(angle)))
