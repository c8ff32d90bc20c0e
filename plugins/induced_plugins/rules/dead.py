"""A layer that lets nothing of the input through."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from induced import Finding, Profile, Rule, Trial
from induced_plugins.rules.saturated import all_but_off
from induced_plugins.rules.shared import symptoms
from induced_plugins.rules.shared.redrawing import switched_on
from induced_plugins.rules.shared.wording import (
    at_signal,
    is_offset,
    name_of,
)
from induced_plugins.rules.too_narrow import DEAD_SHARE, wider

EXPLANATION = """
A layer gives the same output for every row of the batch, in this model or in at least 5% of draws.
Nothing before that layer reaches the output.

The usual causes are a large negative bias before ReLU and zeros on the only way to the output, and
`tune` mends those with a bias of 0 or new weights. A ReLU layer that dies by chance must be made
wider. A softmax or a normalisation over a single output must be mended in the code.

Ignore it if your batch is not like your data, as a batch of zeros is not.
"""

_NO_CHANCE = 16  # entries; fewer may all be off in a healthy layer


def find(profile: Profile) -> Iterator[Finding]:
    columns, advice = profile.columns, profile.advice
    if (at := profile.input_lost_at) is not None:
        name, is_off = name_of(profile, at), columns["flat"][at] == 1
        what = (
            f"Every unit of {name} is switched off by its activation"
            if is_off
            else f"The output of {name} is the same for every input"
        )
        if not is_off and at >= max(profile.routes[0], default=0):
            fix = "# look there for a softmax or a normalisation over an axis of length 1"
        else:
            fix = advice.recentre() if is_offset(profile, at) else advice.tune()
        message = f"{what}, so nothing of the input gets past it."
        found = at_signal(profile, at, "dead", message, 1, fix)
        if is_off and profile.has_values and profile.rows * columns["neurons"][at] < _NO_CHANCE:
            message += " On so few rows that may be chance, so try more."
            found = replace(found, message=message, severity="risk")
        yield found
    elif len(places := np.flatnonzero(columns["dead"] >= DEAD_SHARE)):
        share = columns["dead"].max()
        message = (
            f"In {share:.0%} of random starts a whole layer falls silent, and the input is lost."
        )
        yield at_signal(profile, places[0], "dead", message, share, wider(profile, 16))


def remedies(trial: Trial, finding: Finding) -> Iterator[Trial]:
    if (at := trial.profile.input_lost_at) is not None:
        yield from switched_on(trial, [trial.signals[at], *all_but_off(trial)])


RULE = Rule(
    find,
    needs=("dead",),
    unless=("symmetric",),
    symptoms=(symptoms.NO_FALL, symptoms.CONSTANT),
    explanation=EXPLANATION,
    remedies=remedies,
)
