"""Inputs that can no longer be told apart."""

from collections.abc import Iterator

import numpy as np

from induced import Finding, Profile, Rule
from induced_plugins.rules.shared import symptoms
from induced_plugins.rules.shared.grading import grade, graded, worst
from induced_plugins.rules.shared.rescaling import (
    rescalings,
)
from induced_plugins.rules.shared.route import (
    onset,
    routes,
)

EXPLANATION = """
The squared difference between two inputs' activations, beside their size, falls below 1e-5 of what
it was at the first layer. Below 0.001, that is a risk. The output then hardly depends on the input.

The usual causes are biases that drown a fading signal, and sigmoid at depth. `tune` brings the
variance to 1 throughout, with the biases at 0 if need be.

Adam may get past a mild case, but do not count on that.
"""

SQUEEZE = 1e-3  # inputs then differ by 3% of what they did
_HOPELESS = 1e-5  # no start below it trained under SGD


def find(profile: Profile) -> list[Finding]:
    return worst(_along_routes(profile))


def _along_routes(profile: Profile) -> Iterator[Finding]:
    for route in (whole.measuring("log_distance") for whole in routes(profile)):
        falls, limit = -route.squeeze("log_distance"), -np.log(SQUEEZE)
        if (falls > limit).any():
            message = (
                "Different inputs come out almost the same: through the layers, the squared "
                "difference between them is multiplied by {}, beside their size."
            )
            gain = -np.nanmax(falls)
            fix = profile.advice.rescale(gain, len(route))
            found = route.finding(onset(falls, limit), "ordered", message, gain, fix)
            yield grade(found, found.value < _HOPELESS)


RULE = Rule(
    graded(find),
    needs=("distance",),
    unless=("symmetric", "not_finite"),
    symptoms=(symptoms.NO_FALL, symptoms.CONSTANT),
    explanation=EXPLANATION,
    remedies=rescalings,
)
