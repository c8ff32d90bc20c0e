"""Layers that fall silent, or that are too narrow to be the same from one draw to the next."""

import math
from collections.abc import Iterator

import numpy as np

from induced import Finding, Profile
from induced_plugins.checks.common import at_signal, check, is_offset, name_of
from induced_plugins.checks.parameters import has_broken_values, symmetric

DEAD_SHARE = 0.05  # one start in twenty then has no gradient
_ONE_ENTRY = "# look there for a softmax or a normalisation over an axis of length 1"


def is_always_dead(profile: Profile) -> bool:
    """Whether the fault lies in the values, where chance and width have no part in it."""
    return profile.has_values and bool((profile.columns["dead"] == 1).any())


def _spread(profile: Profile) -> tuple[list[int], np.ndarray[tuple[int], np.dtype[np.float64]]]:
    route = list(profile.routes[0])
    return route, np.nan_to_num(profile.columns["fluctuation"][route].astype(float))


def _wider(profile: Profile, least: float) -> str:
    # The variance of log variance goes as depth / width. Aim at half the threshold.
    factor = (2 * _spread(profile)[1].max(initial=0) / profile.HEALTHY_FLUCTUATION) ** 2
    return profile.advice.widen(2 ** math.ceil(math.log2(max(factor, least))))


@check(unless=[has_broken_values, is_always_dead])
def too_narrow(profile: Profile) -> Iterator[Finding]:
    route, spread = _spread(profile)
    beyond = spread > profile.HEALTHY_FLUCTUATION
    # Where draws die, that says it all, unless even those that live to the end differ so much.
    if beyond[-1:].any() or (beyond.any() and profile.columns["dead"].max() < DEAD_SHARE):
        message = (
            "The network is too narrow for its depth: from one initialisation to the next, the log "
            f"of the signal's variance has a standard deviation of {spread.max():.2g}."
        )
        at = route[beyond.argmax()]
        yield at_signal(profile, at, "too_narrow", message, spread.max(), _wider(profile, 4))


@check(unless=[has_broken_values, symmetric])
def dead(profile: Profile) -> Iterator[Finding]:
    columns = profile.columns
    share = columns["dead"].max(initial=0)
    if share < DEAD_SHARE:
        return
    at = int((columns["dead"] >= DEAD_SHARE).argmax())
    if is_always_dead(profile):
        at = int((columns["dead"] == 1).argmax())
        what = (
            f"Every unit of {name_of(profile, at)} is switched off by its activation"
            if columns["flat"][at] == 1
            else f"The output of {name_of(profile, at)} is the same for every input"
        )
        message = f"{what}, so nothing of the input gets past it."
        is_output = columns["flat"][at] != 1 and at >= max(profile.routes[0], default=0)
        mend = profile.advice.recentre() if is_offset(profile, at) else profile.advice.tune()
        fix = _ONE_ENTRY if is_output else mend
        yield at_signal(profile, at, "dead", message, share, fix)
    else:
        message = f"In {share:.0%} of draws a whole layer falls silent, and the input is lost."
        yield at_signal(profile, at, "dead", message, share, _wider(profile, 16))
