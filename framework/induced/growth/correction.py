"""The powers of the size by which starting values and rates are corrected.

They are measured, not assumed: a step seldom lines up with its signal as fully as the textbook rule
has it. Each round measures the corrected model again, and takes away what still grows.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from induced.core.arrays import Array
from induced.core.errors import InducedError
from induced.growth.matching import Group
from induced.training.growth import Growth

_ROUNDS = 8
_SETTLED = 0.1  # a power that is left at this is a factor of 1.6 over a hundred times the size


class Powers(NamedTuple):
    start: float
    rate: float
    epsilon: float


Correction = dict[Group, Powers]


def correction_for(
    groups: Sequence[Group],
    measured: Callable[[Correction], Growth],
    normalises: bool,
    is_bounded: bool,
) -> Correction:
    """`normalises` is as in `Holding`. `is_bounded` is said of the loss's gradient in f."""
    # The output follows the hidden layers by the root of the width more than they move. Only SGD on
    # an unbounded loss runs away for that, and elsewhere a smaller readout trains worse.
    readout = 0.0 if normalises or is_bounded else -0.5
    starts, rates = np.zeros((2, len(groups)))
    growth = measured({})
    for _ in range(_ROUNDS):
        # Steps follow the signals, so those are settled first.
        further = _hidden_starts(growth)
        if further.any() or (further := _readout_starts(growth, readout)).any():
            starts += further
        elif (further := _rates(growth, starts)).any():
            rates += further
        else:
            break
        growth = measured(_by_pattern(groups, starts, rates, _epsilons(growth) * normalises))
    else:
        is_left = (_rates(growth, starts) < -Growth.LIMIT) | (_hidden_starts(growth) != 0)
        if left := list(growth.parameters.index[is_left | (_readout_starts(growth, readout) != 0)]):
            raise InducedError(
                f"No correction was found: {left[0]} still makes the model grow with its size, "
                "whatever its rate and start. Tune the rate again at the large size."
            )
    if not normalises and is_bounded:
        # SGD then gets past a wide layer's large steps, and the whole cut trains worse than none.
        rates = np.where(growth.parameters["count"] > 0, rates, np.maximum(rates, rates / 2))
    elif not normalises:
        # It may run away on a power that is a little too high. In the limit they are halves.
        rates = np.round(2 * rates - _SETTLED) / 2
    return _by_pattern(groups, starts, rates, _epsilons(growth) * normalises)


def _hidden_starts(growth: Growth) -> Array:
    layers, table = growth.layers, growth.parameters
    signal, found = layers["unbiased"].fillna(0).clip(-2, 2), dict[str, float]()
    repeated = set(table["paths"][table["count"] > 0].explode())
    for name, row in layers[layers["is_hidden"]].iterrows():
        gain = signal[name] - max(signal[list(row["fed_by"])], default=0.0)
        if repeated.isdisjoint(row["weights"]) and (gain > 0 or row["on_route"]):
            found |= dict.fromkeys(row["weights"][:1], -gain)
    # Independent branches add their variances, so each must be smaller by the root of their number.
    count = {path: own for paths, own in zip(table["paths"], table["count"]) for path in paths}
    for fed_by in layers["fed_by"][(layers["kind"] == "sum") & layers["is_repeated"]]:
        for name, weights in layers.loc[list(fed_by)].query("not on_route")["weights"].items():
            for path in count.keys() & weights:
                found[path] = -max(signal[name] + count[path] / 2, 0.0)
    return _in_halves(found, growth)


def _readout_starts(growth: Growth, highest: float) -> Array:
    """So that the outputs grow at this power at most."""
    layers, table, found = growth.layers, growth.parameters, dict[str, float]()
    widening = set(table["paths"][table["widens"]].explode())
    for name, row in layers[layers["is_readout"] & (layers["unbiased"] > highest)].iterrows():
        if widening.intersection(row["weights"]):
            found |= dict.fromkeys(_carriers(layers, str(name)), highest - row["unbiased"])
    return _in_halves(found, growth)


def _in_halves(powers: dict[str, float], growth: Growth) -> Array:
    """By group. Variances add and multiply exactly, so a start's power is a multiple of 1/2."""
    members = growth.parameters["paths"]
    return np.array([round(2 * np.median([powers.get(p, 0) for p in own])) / 2 for own in members])


def _carriers(layers: pd.DataFrame, readout: str) -> tuple[str, ...]:
    """The parameters that set the size of the output and of nothing else. A tied head has none of
    its own, so they are those of the gain before it."""
    weights = layers["weights"][readout]
    if sum(own[:1] == weights[:1] for own in layers["weights"]) == 1:
        return tuple(weights[:1])
    before = layers.loc[list(layers["fed_by"][readout])].query("kind in ('norm', 'gain')")
    return tuple(path for own in before["weights"] for path in own)


def _rates(growth: Growth, starts: Array) -> Array:
    """A step is held to its effect on its own layer. Those of added blocks are summed in the
    output, and so are held to that."""
    table = growth.parameters
    if growth.broke_at is not None:  # nothing can be read until it is finite
        return np.where(table["role"] == "weight", -1.0, 0.0)
    is_summed = table["count"] > 0
    power = table["output"].where(is_summed, table["own"]).to_numpy()
    error = table["output_error"].where(is_summed, table["own_error"]).to_numpy()
    # A gain that has been made smaller keeps its steps in proportion.
    power = power - np.where(table["role"].isin(["gain", "shift"]) & ~is_summed, starts, 0.0)
    is_off = np.isfinite(power) & (abs(power) > np.maximum(_SETTLED, 2 * error))
    # Larger steps in a bias switch units off, and teach nothing about the input.
    is_off &= ~(table["role"].isin(["bias", "shift"]).to_numpy() & (power < 0))
    return np.where(is_off, -power.clip(-1, 1), 0.0)


def _epsilons(growth: Growth) -> Array:
    """Epsilon must stay as far below the gradient as it was."""
    powers = growth.parameters["gradient"].to_numpy()
    return np.where(np.isfinite(powers), np.minimum(np.round(2 * powers) / 2, 0), 0.0)


def _by_pattern(groups: Sequence[Group], *powers: Array) -> Correction:
    """Like parameters of different blocks share their mean, unless they are plainly unlike."""
    table, alike = np.stack(powers, axis=1), defaultdict[str, list[int]](list)
    for at, group in enumerate(groups):
        alike[re.sub(r"\d+", "*", group.pattern, count=1 - ("*" in group.pattern))].append(at)
    found = {}
    for pattern, places in alike.items():
        spread = np.ptp(table[places], axis=0)
        is_literal = all("*" not in groups[at].pattern for at in places)
        if is_literal and len(places) > 1 and not spread[0] and spread[1] <= Growth.LIMIT:
            found[Group(pattern)] = table[places].mean(axis=0)
        else:
            found |= {groups[at]: table[at] for at in places}
    rounded = {
        group: Powers(*(round(float(p), 1) + 0.0 for p in own)) for group, own in found.items()
    }
    return {group: own for group, own in rounded.items() if any(own)}
