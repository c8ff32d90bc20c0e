"""Dropout that leaves almost nothing."""

from collections.abc import Iterator

from induced import Finding, Profile, Rule
from induced_plugins.rules.shared import symptoms

EXPLANATION = """
A dropout layer drops at least nine in ten of its entries. What is left is then mostly noise, whose
variance is at least nine times the signal's.

The usual cause is a probability of keeping an entry, given where the library wants that of dropping
it.

Ignore it if the layer is so wide that a tenth of it is plenty.
"""

_DROPPED = 0.9


def find(profile: Profile) -> Iterator[Finding]:
    if (share := profile.dropout) >= _DROPPED:
        message = (
            f"A dropout layer drops {share:.0%} of its entries, which adds noise of "
            f"{share / max(1 - share, 1e-9):.0f} times the signal's variance."
        )
        fix = f"# its probability is that of dropping an entry: perhaps {1 - share:.2g} was meant"
        yield Finding("noisy", message, 1, share, fix)


RULE = Rule(find, needs=("sample",), symptoms=(symptoms.SLOW,), explanation=EXPLANATION)
