"""A signal that fades on its way through the depth."""

from collections.abc import Iterator

import numpy as np

from induced import Finding, Profile, Rule
from induced_plugins.rules.shared import symptoms
from induced_plugins.rules.shared.grading import grade, graded, worst
from induced_plugins.rules.shared.rescaling import (
    rescalings,
)
from induced_plugins.rules.shared.route import (
    HEALTHY_GAIN,
    HOPELESS_GAIN,
    Route,
    onset,
    routes,
)

EXPLANATION = """
At some layer the variance is below 1e-6 times that of the first. Below 1e-4, that is a risk, since
signals that differ 100-fold need more than one learning rate.

The usual causes are a weight scale that does not suit the activation, as PyTorch's default does not
at depth, and one layer that is out of scale. `tune` brings such a layer back to the scale of its
like, or else brings the variance to 1 throughout.

Ignore a risk if the architecture is known to train from this start.
"""


def find(profile: Profile) -> list[Finding]:
    return worst(found for route in routes(profile) for found in _along(route.past_input))


def _along(route: Route) -> Iterator[Finding]:
    falls = -route.fading()
    if len(beyond := np.flatnonzero(falls > HEALTHY_GAIN)):
        message = "The activations fade: through the layers, their variance is multiplied by {}."
        fix = route.profile.advice.rescale(-falls[beyond[0]], beyond[0] + 1)
        at = onset(falls, HEALTHY_GAIN)
        size = np.nanmax(falls)
        yield grade(route.finding(at, "vanishing", message, -size, fix), size > HOPELESS_GAIN)


RULE = Rule(
    graded(find),
    needs=("variance",),
    unless=("symmetric",),
    symptoms=(symptoms.NO_FALL, symptoms.CONSTANT),
    explanation=EXPLANATION,
    remedies=rescalings,
)
