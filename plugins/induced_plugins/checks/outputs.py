"""Softmaxes and activations that start at their extremes."""

import math
from collections.abc import Iterator

import numpy as np

from induced import Finding, Profile
from induced_plugins.checks import scale
from induced_plugins.checks.common import and_others, at_signal, check, is_offset, name_of
from induced_plugins.checks.parameters import not_finite

# A loss this far above chance gives the right answer a twentieth of the probability that a
# constant guess does. He's scale on a head costs up to 2.
EXCESS_LOSS = 3.0
# Attention with a fifth of the entropy of even attention looks at fewer than 2 of 32 keys.
ONE_HOT = 0.8
# Half of a ReLU's units are off in a healthy layer, and by chance more in a narrow one.
FLAT, FLAT_AT_BOTH_ENDS = 0.9, 0.5
_LEAST_NEURONS = 16


def _blown_up_from(profile: Profile) -> float:
    """The layer after which every signal is too large."""
    found = [f.layer for f in scale.variance(profile) if f.code == "exploding"]
    return min(found, default=math.inf)


@check(unless=[*scale.CAUSES, not_finite])
def saturated(profile: Profile) -> Iterator[Finding]:
    columns, fix = profile.columns, profile.advice.tune()
    judged = columns["is_judged"] & (columns["layer"] <= _blown_up_from(profile))
    if len(found := np.flatnonzero(judged & (columns["one_hot"] > ONE_HOT))):
        where, share = columns["attention"][found[0]], columns["one_hot"][found[0]]
        message = (
            f"The attention of {where} is all but one-hot: its entropy is {1 - share:.0%} of that "
            "of even attention, so its queries and keys get almost no gradient. Their weights are "
            "too large, or the scores are not divided by the root of the head size."
            f"{and_others(len(set(columns['attention'][found])), 'attention layer')}"
        )
        yield at_signal(profile, found[0], "saturated", message, share, fix)._replace(where=where)
    is_off = (columns["flat"] > FLAT) & (columns["neurons"] >= _LEAST_NEURONS)
    if len(
        found := np.flatnonzero(
            judged & (is_off | (columns["flat_at_both_ends"] > FLAT_AT_BOTH_ENDS))
        )
    ):
        share = columns["flat"][found[0]]
        message = (
            f"{share:.0%} of the outputs of {name_of(profile, found[0])} lie where the activation "
            "after it is flat, so almost no gradient passes."
            f"{and_others(len(found), 'layer')}"
        )
        yield at_signal(profile, found[0], "saturated", message, share, fix)


@check(unless=[*scale.CAUSES, not_finite])
def overconfident(profile: Profile) -> Iterator[Finding]:
    loss, route = profile.loss, profile.routes[0]
    if loss is None or not route or _blown_up_from(profile) < math.inf:
        return
    if loss.excess > EXCESS_LOSS:
        what = "mean squared error" if loss.likelihood == "gaussian" else "loss"
        beside = f", where a constant guess has {loss.constant:.3g}" * (loss.constant >= 0)
        message = (
            f"The first {what} is {loss.first:.3g}{beside}, measured on {loss.targets}. The "
            "outputs are too large, and training will begin by shrinking them."
        )
        weights = profile.columns["weights"]
        readout = weights[route[-1]][:1]
        if readout and sum(own[:1] == readout for own in weights) > 1:
            message += f" The last layer shares its weight, {readout[0]}, with an earlier one."
        fix = (
            profile.advice.recentre() if is_offset(profile, route[-1]) else profile.advice.soften()
        )
        yield at_signal(profile, route[-1], "overconfident", message, loss.first, fix)


@check()
def no_targets(profile: Profile) -> Iterator[Finding]:
    if profile.loss and not profile.loss.has_targets:
        message = (
            "No label counts: each is negative, which means 'leave out', or lies in the padding. "
            "A mean loss over no labels is NaN, and nothing is learnt from it."
        )
        fix = "# look at how the labels are masked, and whether truncation cuts off the answers"
        layer = int(profile.columns["layer"].max(initial=1))
        yield Finding("no_targets", message, layer, 0.0, fix)
