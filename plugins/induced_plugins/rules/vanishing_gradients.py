"""Gradients that fade on their way back."""

from induced import Finding, Profile, Rule
from induced_plugins.rules.shared import symptoms
from induced_plugins.rules.shared.grading import graded, worst
from induced_plugins.rules.shared.rescaling import (
    rescalings,
)
from induced_plugins.rules.shared.route import (
    gradients_beyond,
)

EXPLANATION = """
At some layer the squared gradient is below 1e-6 times that at the last. Below 1e-4, that is a risk.
Early layers then take far smaller steps than late ones.

The usual causes are weights that are too small for the activation, and saturated activations.
`tune` mends it as it does `vanishing`.

Ignore a risk if you use Adam, which evens out steps.
"""


def find(profile: Profile) -> list[Finding]:
    return worst(gradients_beyond(profile, -1, "vanishing_gradients", "fade"))


RULE = Rule(
    graded(find),
    needs=("gradient",),
    unless=("symmetric", "not_finite", "no_gradient"),
    symptoms=(symptoms.NO_FALL, symptoms.SLOW),
    explanation=EXPLANATION,
    remedies=rescalings,
)
