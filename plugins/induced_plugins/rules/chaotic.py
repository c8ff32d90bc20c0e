"""Close inputs that are driven apart."""

from collections.abc import Iterator

import numpy as np

from induced import Finding, Profile, Rule
from induced_plugins.rules.shared import symptoms
from induced_plugins.rules.shared.grading import grade, graded, worst
from induced_plugins.rules.shared.rescaling import (
    rescalings,
)
from induced_plugins.rules.shared.route import (
    Route,
    gradient_routes,
)

EXPLANATION = """
A small change of the input grows 1e5 times more, in variance, than the signal does. From 1,000
times on, that is a risk. Close inputs get unrelated outputs, so the model cannot generalise from
one to the other.

The usual causes are large weights before tanh, a recurrent matrix with a gain above 1, and more
than about 45 layers of batch norm with no skip connections. `tune` scales the weights down.

Ignore it if the model is meant to fit very fine detail, as sine networks for images are.
"""

CHAOS = 1e3  # close inputs then separate 30 times faster than the signal grows
_HOPELESS = 1e5  # no start past it trained


def find(profile: Profile) -> list[Finding]:
    return worst(found for route in gradient_routes(profile) for found in _along(route))


def _along(route: Route) -> Iterator[Finding]:
    chaos = route.chaos()
    is_measured = np.isfinite(route["log_variance"][:-1]).all() and np.isfinite(chaos[-1])
    if is_measured and len(beyond := np.flatnonzero(chaos > np.log(CHAOS))):
        message = (
            "Inputs that are almost the same get unrelated outputs: through the layers, a small "
            "change of the input grows {} times more than the activations do."
        )
        fix = route.profile.advice.rescale(route.gradient_gains()[0], len(route))
        found = route.finding(beyond[0], "chaotic", message, chaos.max(), fix)
        yield grade(found, found.value > _HOPELESS)


RULE = Rule(
    graded(find),
    needs=("gradient",),
    unless=("symmetric", "not_finite", "no_gradient"),
    symptoms=(symptoms.NO_FALL, symptoms.BY_SEED),
    explanation=EXPLANATION,
    remedies=rescalings,
)
