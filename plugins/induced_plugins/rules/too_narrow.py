"""A network whose signal depends too much on the draw."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from induced import Finding, Profile, Rule
from induced_plugins.rules.shared import symptoms
from induced_plugins.rules.shared.wording import (
    at_signal,
    number,
)

EXPLANATION = """
From one seed to the next, the logarithm of the variance has a standard deviation above 1.5. A
typical start then has a third of the mean variance, and one in twenty is off 20-fold.

The cause is a depth that is not small beside the width. Use a wider network, or skip connections.
`tune` does not change widths.

Ignore it if you check each start that you train from.
"""

DEAD_SHARE = 0.05  # one start in twenty then has no gradient, and `dead` says so


def find(profile: Profile) -> Iterator[Finding]:
    spread = _spread(profile)
    beyond = spread > profile.HEALTHY_FLUCTUATION
    # Where draws die, that says it all, unless even those that live to the end differ so much.
    if beyond[-1:].any() or (beyond.any() and profile.columns["dead"].max() < DEAD_SHARE):
        message = (
            "The network is too narrow for its depth, so much depends on the seed: the variance of "
            f"its activations is typically {number(spread.max())} times above or below the usual."
        )
        at = profile.routes[0][beyond.argmax()]
        yield at_signal(profile, at, "too_narrow", message, spread.max(), wider(profile, 4))


def wider(profile: Profile, least: float) -> str:
    # The variance of log variance goes as depth / width. Aim at half the threshold.
    factor = (2 * _spread(profile).max(initial=0) / profile.HEALTHY_FLUCTUATION) ** 2
    return profile.advice.widen(2 ** math.ceil(math.log2(max(factor, least))))


def _spread(profile: Profile) -> Any:
    return np.nan_to_num(profile.columns["fluctuation"][list(profile.routes[0])])


RULE = Rule(find, needs=("fluctuation",), symptoms=(symptoms.BY_SEED,), explanation=EXPLANATION)
