"""A parameter that will never learn."""

import bisect
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from induced import Finding, Profile, Rule, Trial
from induced_plugins.rules.shared import symptoms
from induced_plugins.rules.shared.redrawing import anew, drawn_anew
from induced_plugins.rules.shared.rescaling import (
    closing_layers,
)
from induced_plugins.rules.shared.wording import (
    and_others,
    at_parameter,
    in_order,
)

EXPLANATION = """
A trainable parameter has no gradient, now or after weights that are zero have taken their first
steps. It will never learn.

One cause is two zero factors, such as both matrices of a LoRA adapter. `tune` draws the first and
leaves the last at 0, so the model computes what it did. The other causes are faults of the code: a
`detach`, a rounding or a factor of 0, a layer that is never called, layers in a plain Python list,
or a model that is wholly frozen.

Layers that are idle, as an unused pooler is, are a note if they hold less than a twentieth of the
model, and a risk below a fifth. If a layer is meant to stay fixed, or learns from another loss,
freeze it or leave it out of `only`.
"""

# The shares of the entries from which it is a risk, and a fault. The rest trains as well without an
# idle part, but with much of it idle this is not the model that was meant. A part that chooses is
# at work, and may have a loss of its own.
_LIMITS = {
    "thrown away": (0.05, 0.2),
    "never used": (0.05, 0.2),
    "only chooses": (0, 0.9),
    "not in the loss": (0, math.inf),
}

_CANNOT_LEARN = {
    "cut off": (
        "No gradient reaches {path}, so it will never learn. Between it and the output the signal "
        "is detached, rounded or multiplied by 0.",
        "# remove the detach, stop_gradient or no_grad after it; or freeze it, if that is meant",
    ),
    "only chooses": (
        "{path} only decides on an index or a mask, so this loss will never train it.",
        "# weigh what it chooses by its score, give it a loss of its own, or freeze it",
    ),
    "thrown away": (
        "The model does nothing with what {path} gives, so it will never learn.",
        "# use that layer's result, or remove or freeze the layer",
    ),
    "never used": (
        "The model never uses {path}, so it will never learn.",
        "# call that layer in the forward pass, or remove it",
    ),
    "not in the loss": (
        "The loss does not read the output that {path} serves, so it will never learn.",
        "# add that output to the loss, or freeze its layers",
    ),
    "unregistered": (
        "The model uses {path}, but does not list it among its parameters, so an optimiser will "
        "never change it.",
        "# make it in __init__, and hold it as a module, a ModuleList or a Parameter",
    ),
}


def find(profile: Profile) -> Iterator[Finding]:
    table = profile.parameters
    learning, judged = table["learning"].to_numpy(), table["judged"].to_numpy()
    if judged.any() and not table["trainable"].to_numpy()[judged].any():
        path, fix = in_order(profile, judged)[0], "# unfreeze what is meant to learn"
        message = f"All {judged.sum():,} parameters are frozen, so nothing can learn."
        yield at_parameter(profile, path, "no_gradient", message, judged.sum(), fix)
    if (stuck := learning == "zero factors").any():
        is_zero = (table["std"].to_numpy() == 0) & (table["mean"].to_numpy() == 0)
        is_zero &= ~np.isin(table["role"].to_numpy(), ("bias", "shift"))
        zeros = in_order(profile, is_zero & stuck) or in_order(profile, is_zero)
        message = (
            f"{zeros[0]} is all zeros, and its gradient stays 0 because another factor of the same "
            "product is 0 too. No step of training moves it."
            if stuck[table.index.get_loc(zeros[0])]
            else f"{zeros[0]} is all zeros and cannot learn, so it blocks the gradient for good."
        )
        message += f" In all, {stuck.sum():,} parameters cannot learn." * bool(stuck.sum() > 1)
        yield at_parameter(
            profile, zeros[0], "no_gradient", message, stuck.sum(), profile.advice.tune()
        )
    for status, (message, fix) in _CANNOT_LEARN.items():
        if paths := in_order(profile, learning == status):
            # The last one lies next to the cut. A weight says more than its bias.
            weights = [path for path in paths if len(table.at[path, "shape"]) > 1] or paths
            path = weights[-1 if status == "cut off" else 0]
            message = message.format(path=path) + and_others(len(paths), "parameter")
            found = at_parameter(profile, path, "no_gradient", message, len(paths), fix)
            passed = bisect.bisect(_LIMITS.get(status, (0, 0)), _share(table, paths))
            yield replace(found, severity=("note", "risk", "fault")[passed])


def _share(table: Any, paths: list[str]) -> float:
    sizes = table["shape"][table["judged"]].map(math.prod)
    return float(sizes[paths].sum() / max(sizes.sum(), 1))


def remedies(trial: Trial, finding: Finding) -> Iterator[Trial]:
    """The last factor of a branch stays 0 if it can, so that the model computes what it did."""
    reason = "it and another factor were both 0"
    stuck = [
        path
        for path, row in trial.parameters.items()
        if row.learning == "zero factors"
        and row.role not in ("bias", "shift")
        and not trial.mean_square(path)
    ]
    closing = {path for at in closing_layers(trial) for path in trial.signals[at].weights}
    # Of two bare factors that are multiplied together, the second is the later one.
    bare = [path for path in stuck if trial.parameters[path].role == "other"]
    for kept in (closing | set(bare[1::2]), set()):
        yield drawn_anew(trial, [anew(trial, path, reason) for path in stuck if path not in kept])


RULE = Rule(
    find,
    needs=("learning",),
    symptoms=(symptoms.NO_FALL, symptoms.SLOW),
    explanation=EXPLANATION,
    remedies=remedies,
)
