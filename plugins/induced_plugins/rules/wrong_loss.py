"""A loss that does not suit these outputs and targets."""

import math
from collections.abc import Iterator

from induced import Finding, Profile, Rule
from induced_plugins.rules.shared import symptoms
from induced_plugins.rules.shared.wording import (
    at_output,
)

EXPLANATION = """
The loss was tried on other outputs that the model could give. It has no gradient, or it falls
without end, or it does not pair each row with its own target, or even the best outputs hardly lower
it. No start and no rate mends that.

The usual causes are raw scores or probabilities where the loss wants logarithms of probabilities,
targets outside 0 to 1 in a binary loss, a wrong sign, a `detach` or an `argmax` in the loss,
outputs of shape (N, 1) against targets of shape (N,), and a temperature that multiplies where it
should divide.

Ignore a loss that falls without end if that is meant, as in a Wasserstein critic or a policy
gradient.
"""

_CLIPPED = 0.3  # a loss that clips on purpose, as PPO's does, clips no row at the start


def find(profile: Profile) -> Iterator[Finding]:
    for message, value, fix in _faults(profile):
        yield at_output(profile, "wrong_loss", message, value, fix)
    if (found := profile.landscape) and found.is_linear and found.start < 0 <= _least(profile):
        message = (
            f"The outputs {found.bounds}, and the loss is below 0 and linear in them, as one that "
            "expects logarithms would be. An output that is far too small then gets no gradient."
        )
        fix = "# give the loss log_softmax of the scores"
        yield at_output(profile, "wrong_loss", message, found.start, fix, "risk")


def _least(profile: Profile) -> float:
    return float(profile.sample.outputs.min()) if profile.sample else math.nan


def _faults(profile: Profile) -> Iterator[tuple[str, float, str]]:
    found = profile.landscape
    # Zeros may block every gradient at first, and `no_gradient` says whether that lasts.
    is_blocked = profile.parameters["learning"].isin(("after a step", "zero factors")).any()
    if not (profile.loss_has_gradient or found or is_blocked):
        fix = "# look in the loss for a detach, an argmax, an .item() or a softmax over one entry"
        yield "The loss gives no parameter a gradient.", 0.0, fix
    elif not found:
        return
    elif not math.isnan(found.endless):
        message = (
            f"The loss has no floor. With larger outputs it falls from {found.start:.3g} to "
            f"{found.endless:.3g} and on, so training will only inflate them."
        )
        fix = (
            "# check its sign; whether it wants log_softmax of these outputs; and that the "
            "targets of a binary loss lie between 0 and 1"
        )
        if profile.sample and (y := profile.sample.targets) is not None:
            message += f" The targets run from {y.min():g} to {y.max():g}."
        yield message, found.endless, fix
    elif found.clipped > _CLIPPED:
        message = (
            f"{found.clipped:.0%} of the loss lies in rows that get no gradient, as when raw "
            "scores are clipped by a loss that wants probabilities."
        )
        yield message, found.clipped, "# pass from_logits=True, or end in a softmax or a sigmoid"
    elif found.ignores_rows:
        message = (
            "The loss compares every output with every target, so the best that the model can do "
            "is to give one value for all rows."
        )
        yield (
            message,
            found.start,
            "# give the outputs and the targets one shape, as by squeeze(-1)",
        )
    elif found.is_flat:
        message = (
            f"Even the best outputs lower the loss only from {found.start:.3g} to "
            f"{found.reachable:.3g}, so it hardly tells good ones from bad."
        )
        fix = "# look in the loss for a factor that flattens it, such as a temperature upside down"
        yield message, found.reachable, fix


RULE = Rule(
    find,
    needs=("loss_has_gradient",),
    unless=("no_targets", "not_finite", "dead", "out_of_reach"),
    symptoms=(symptoms.NO_FALL, symptoms.TOO_GOOD, symptoms.CONSTANT),
    explanation=EXPLANATION,
)
