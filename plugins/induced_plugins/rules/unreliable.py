"""Figures that rest on too few draws."""

from collections.abc import Iterator

import numpy as np

from induced import Finding, Profile, Rule
from induced_plugins.rules.shared import symptoms
from induced_plugins.rules.shared.wording import (
    at_signal,
)

EXPLANATION = """
The draws differ so much in size that their mean is worth fewer than 20 equal draws. The figures
that come from them may then be far too small.

The usual causes are few draws, and a deep and narrow network. Ask for more `draws`.

Ignore it if another finding already tells you what to change.
"""

EFFECTIVE_DRAWS = 20  # a mean of so many is good to about a fifth


def find(profile: Profile) -> Iterator[Finding]:
    effective = profile.draws * np.exp(-(profile.columns["fluctuation"] ** 2))
    if profile.averages_draws and (few := effective < EFFECTIVE_DRAWS).any():
        message = (
            f"The {profile.draws:,} draws differ so much in size that a few rare ones decide their "
            "mean. Figures that come from draws may be far too small."
        )
        fix = profile.advice.draw_more(10 * profile.draws)
        yield at_signal(profile, int(few.argmax()), "unreliable", message, effective.min(), fix)


RULE = Rule(find, severity="note", symptoms=(symptoms.IN_DOUBT,), explanation=EXPLANATION)
