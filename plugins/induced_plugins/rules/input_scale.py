"""A first layer whose variance does not suit an activation."""

import math
from collections.abc import Iterator

from induced import Aim, Finding, Profile, Remedy, Rule, Trial, levelled
from induced_plugins.rules.shared.rescaling import (
    input_tables,
    layers_behind,
    outliers_rescaled,
    rescalings,
)
from induced_plugins.rules.shared.route import (
    routes,
)
from induced_plugins.rules.shared.wording import (
    is_offset,
)

EXPLANATION = """
The first layer's variance is outside 0.001 to 100, and no normalisation follows it. Activations
bend at a scale of about 1, so they are then either linear or flat.

The usual cause is features in their raw units, or pixels from 0 to 255, and the cure is to
standardise x. `tune` can scale the first layer in its place, but cannot centre the data.

Ignore it for a small embedding that you know to train well with Adam.
"""


def find(profile: Profile) -> Iterator[Finding]:
    for route in [route for route in routes(profile) if route.starts_off_scale][:1]:
        variance, advice = route.first_variance, profile.advice
        if advice.standardise and route["kind"][0] != "lookup":
            fix = advice.standardise
        elif variance > 0 and is_offset(profile, route.positions[0]):
            fix = advice.recentre()
        else:
            fix = advice.rescale(variance, 2, "the first layer's")
        message = (
            "The first layer's variance is {}, far from the scale of about 1 that activations suit."
        )
        yield route.finding(0, "input_scale", message, variance, fix)


def remedies(trial: Trial, finding: Finding) -> Iterator[Trial]:
    yield outliers_rescaled(trial)
    firsts = {
        at: Aim(1.0, 0.5, 2)
        for route in trial.profile.routes
        if route and trial.signals[route[0]].layer == finding.layer
        for at in layers_behind(trial, route[0])
    }
    mended = levelled(trial, lambda _: firsts, "the first layer's variance was far from 1")
    yield _with_position_tables(trial, mended)
    yield from rescalings(trial, finding)


def _with_position_tables(before: Trial, after: Trial) -> Trial:
    """A table of positions keeps its size beside the table of tokens that it is added to."""
    route = before.profile.routes[0]
    tables = input_tables(before)
    if not route or before.signals[route[0]].kind != "lookup" or not before.mean_square(tables[0]):
        return after
    factor = math.sqrt(after.mean_square(tables[0]) / before.mean_square(tables[0]))
    return after.after(
        Remedy(path, "scale", factor, f"it is added to {tables[0]}", group=tables[0])
        for path in tables[1:]
        if factor != 1
    )


RULE = Rule(
    find, needs=("variance",), unless=("symmetric",), explanation=EXPLANATION, remedies=remedies
)
