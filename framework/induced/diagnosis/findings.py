"""From measured quantities to findings. No activation is known here by name."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from induced.core.arrays import Array
from induced.diagnosis.profile import Signals
from induced.model.network import Network

# docs/diagnosis.md gives the reason for each.
GAIN = 1e4
CHAOS = 1e3
SQUEEZE = 1e-3
FLUCTUATION = 1.5
DEAD_SHARE = 0.05
FIRST_VARIANCE = (1e-3, 100.0)
EFFECTIVE_DRAWS = 20

_TUNE = "net = induced.tune(net, x)"


class Finding(NamedTuple):
    code: str
    message: str
    layer: int  # where the trouble starts, counted from 1
    value: float  # what was measured
    fix: str  # Python, in terms of net and x


def number(log_value: float) -> str:
    """exp(log_value) in words that survive overflow."""
    if not np.isfinite(log_value):
        return "0" if log_value < 0 else "more than a float holds"
    return (
        f"{math.exp(log_value):.3g}"
        if abs(log_value) < 700
        else f"1e{log_value / math.log(10):.0f}"
    )


def _finding(code: str, message: str, layer: int, log_value: float, fix: str) -> Finding:
    with np.errstate(over="ignore"):
        return Finding(
            code, message.format(number(log_value)), layer + 1, float(np.exp(log_value)), fix
        )


def _first(flags: Array) -> int:
    return int(np.argmax(flags))


def signal_findings(net: Network, x: Array, signals: Signals) -> Iterator[Finding]:
    """Those that a choice of scales can mend."""
    variance, start = signals.log_variance, 0
    if not np.log(FIRST_VARIANCE[0]) <= variance[0] <= np.log(FIRST_VARIANCE[1]):
        yield _input_scale(net, x, variance[0])
        # What the first activation does to such a signal is no fault of the depth.
        start = min(1, signals.reference_layer)
    with np.errstate(invalid="ignore"):
        gain = np.where(np.arange(len(variance)) >= start, variance - variance[start], 0)
        yield from _variance_findings(net, gain)
        if signals.log_distance is not None:
            squeeze = signals.log_distance - signals.log_distance[0]
            if squeeze[-1] < np.log(SQUEEZE):
                yield _finding(
                    "ordered",
                    "Inputs become indistinguishable: their relative squared distance is "
                    "multiplied by {} from the first layer to the last.",
                    _first(squeeze < np.log(SQUEEZE)),
                    squeeze[-1],
                    _scale_fix(net, squeeze[-1], len(gain)),
                )
        yield from _gradient_findings(net, signals, start)


def _input_scale(net: Network, x: Array, log_variance: float) -> Finding:
    data = float(np.mean(np.square(x, dtype=float)))
    is_data = x.dtype.kind == "f" or not net.root.takes_integers
    if is_data and data > 0 and not 0.1 < data < 10:
        fix = "x = (x - x.mean(axis=0)) / (x.std(axis=0) + 1e-12)  # or --standardize"
    else:
        fix = _scale_fix(net, log_variance, 2, "the first layer's")
    message = (
        "The first layer's variance is {}, far from the scale of about 1 that activations suit."
    )
    return _finding("input_scale", message, 0, log_variance, fix)


def _variance_findings(net: Network, gain: Array) -> Iterator[Finding]:
    for code, verb, sign in (("vanishing", "fades", -1), ("exploding", "blows up", 1)):
        beyond = sign * gain > np.log(GAIN)
        if beyond[-1]:
            message = f"The signal {verb}: through the layers, its variance is multiplied by {{}}."
            fix = _scale_fix(net, gain[_first(beyond)], _first(beyond) + 1)
            yield _finding(code, message, _first(beyond), gain[-1], fix)


def _gradient_findings(net: Network, signals: Signals, start: int) -> Iterator[Finding]:
    back = (
        signals.log_gradient[start : signals.reference_layer + 1]
        - signals.log_gradient[signals.reference_layer]
    )
    fix = _scale_fix(net, back[0], len(back))
    for code, verb, sign in (("vanishing", "fade", -1), ("exploding", "blow up", 1)):
        beyond = sign * back > np.log(GAIN)
        if beyond[0]:
            message = (
                f"Gradients {verb}: on the way back from the last layer to the first, the squared "
                "gradient is multiplied by {}."
            )
            layer = start + int(np.flatnonzero(beyond)[-1])
            yield _finding(f"{code}_gradients", message, layer, back[0], fix)
    gain = signals.log_variance[start : signals.reference_layer + 1] - signals.log_variance[start]
    chaos = back[0] - back - gain
    if np.isfinite(gain[-1]) and chaos[-1] > np.log(CHAOS):
        message = "Chaos: a small change of the input grows {} times as much as the signal does."
        yield _finding("chaotic", message, start + _first(chaos > np.log(CHAOS)), chaos[-1], fix)


def _scale_fix(
    net: Network, log_gain: float, layers: int, whose: str = "each hidden layer's"
) -> str:
    if "cw" in net.options or "weight_std" in net.options or net.architecture == "from_module":
        return _TUNE
    if not np.isfinite(log_gain):
        return f"# in your model, {'raise' if log_gain < 0 else 'lower'} {whose} weight scale"
    factor = math.exp(-log_gain / max(layers - 1, 1) / 2)
    return f"scale *= {factor:.3g}  # {whose} weight standard deviation, in your model"


def width_findings(net: Network, spread: Array, dead: Array) -> Iterator[Finding]:
    # The variance of log variance goes as depth / width. Aim at half the threshold.
    widening = max(4.0, (2 * spread.max() / FLUCTUATION) ** 2)
    if spread[-1] > FLUCTUATION:
        message = (
            "Too narrow for its depth: from one initialisation to the next, the log of the "
            f"signal's variance has a standard deviation of {spread[-1]:.2g}."
        )
        layer = _first(spread > FLUCTUATION) + 1
        yield Finding("too_narrow", message, layer, float(spread[-1]), _widen(net, widening))
    if dead[-1] >= DEAD_SHARE:
        message = f"In {dead[-1]:.0%} of draws a whole layer falls silent, and the input is lost."
        layer = _first(dead >= DEAD_SHARE) + 1
        yield Finding("dead", message, layer, float(dead[-1]), _widen(net, max(widening, 16)))


def _widen(net: Network, factor: float) -> str:
    options, factor = net.options, 2 ** math.ceil(math.log2(factor))
    if options.get("widths"):
        *hidden, last = options["widths"]
        least = min(hidden, default=1) * factor
        return f"net = net.replace(widths={[*(max(n, least) for n in hidden), last]})"
    if "width" in options:
        return f"net = net.replace(width={options['width'] * factor})"
    return f"width *= {factor}  # of the hidden layers, in your model"


def reliability_findings(signals: Signals, spread: Array, draws: int) -> Iterator[Finding]:
    effective = draws * np.exp(-(spread**2))
    if "draws" in signals.sources.values() and effective[-1] < EFFECTIVE_DRAWS:
        message = (
            f"The means of {draws} draws are worth about {effective[-1]:.2g} even ones, so the "
            "figures that come from draws may be far too small."
        )
        fix = f"induced.diagnose(net, x, draws={10 * draws})"
        layer = _first(effective < EFFECTIVE_DRAWS) + 1
        yield Finding("unreliable", message, layer, float(effective[-1]), fix)
