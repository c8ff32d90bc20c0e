"""Gradients that blow up on their way back."""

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
At some layer the squared gradient is above 1e6 times that at the last. Above 1e4, that is a risk.
Early layers then take far larger steps than late ones.

The usual cause is weights that are too large for the activation. `tune` mends it as it does
`exploding`.

Ignore a risk if you use Adam, which evens out steps.
"""


def find(profile: Profile) -> list[Finding]:
    return worst(gradients_beyond(profile, 1, "exploding_gradients", "blow up"))


RULE = Rule(
    graded(find),
    needs=("gradient",),
    unless=("symmetric", "not_finite", "no_gradient"),
    symptoms=(symptoms.NAN,),
    explanation=EXPLANATION,
    remedies=rescalings,
)
