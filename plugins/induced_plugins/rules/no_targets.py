"""A batch in which no label counts."""

from collections.abc import Iterator

from induced import Finding, Profile, Rule

EXPLANATION = """
Every label is negative, which means "leave out", or lies in the padding. A mean loss over no labels
is NaN, and one such batch puts NaN into every weight.

The usual causes are a mask that covers the answers too, and truncation that cuts them off. No start
mends that.

Ignore it if your training loop skips such batches, and diagnose another batch.
"""


def find(profile: Profile) -> Iterator[Finding]:
    if profile.loss and not profile.loss.has_targets:
        message = (
            "No label counts: each is negative, which means 'leave out', or lies in the padding. "
            "A mean loss over no labels is NaN, and nothing is learnt from it."
        )
        fix = "# look at how the labels are masked, and whether truncation cuts off the answers"
        yield Finding("no_targets", message, int(profile.columns["layer"].max(initial=1)), 0.0, fix)


RULE = Rule(find, needs=("loss",), explanation=EXPLANATION)
