"""Signals and gradients that fade, blow up or lose the input on their way through the depth."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from induced import Finding, Profile
from induced_plugins.checks.along import Along, routes
from induced_plugins.checks.common import at_signal, check, is_offset, number
from induced_plugins.checks.parameters import has_broken_values, no_gradient, not_finite, symmetric
from induced_plugins.checks.units import is_always_dead

CHAOS = 1e3  # close inputs then separate 30 times faster than the signal grows
SQUEEZE = 1e-3  # inputs then differ by 3% of what they did

CAUSES = (has_broken_values, symmetric, is_always_dead)


def _one_of_each(findings: Iterable[Finding]) -> Iterator[Finding]:
    earliest: dict[str, Finding] = {}
    for finding in findings:
        if finding.code not in earliest or finding.layer < earliest[finding.code].layer:
            earliest[finding.code] = finding
    return iter(earliest.values())


def _onset(gains: Any, limit: float) -> int:
    """The first layer past the limit, or an earlier one that made most of the way there alone."""
    first = int((gains > limit).argmax())
    steps = np.nan_to_num(np.diff(gains[: first + 1], prepend=0))
    return int(steps.argmax()) if steps.max() > gains[first] / 2 else first


def _finding(route: Along, i: int, code: str, message: str, log_value: float, fix: str) -> Finding:
    at, columns = route.positions[i], route.profile.columns
    if columns["kind"][at] == "sequence":
        at += 1  # the loop that it enters
    if code == "exploding":
        # A sum blows up through one of its terms.
        while columns["kind"][at] == "sum" and columns["fed_by"][at]:
            term = max(columns["fed_by"][at], key=lambda before: columns["log_variance"][before])
            if term in route.positions:
                break
            at = term
    return at_signal(
        route.profile, at, code, message.format(number(log_value)), np.exp(log_value), fix
    )


@check(unless=CAUSES)
def input_scale(profile: Profile) -> Iterator[Finding]:
    for route in routes(profile):
        if route.starts_off_scale:
            variance, advice = route.first_variance, profile.advice
            if advice.standardise and route["kind"][0] != "lookup":
                fix = advice.standardise
            elif variance > 0 and is_offset(profile, route.positions[0]):
                fix = advice.recentre()
            else:
                fix = advice.rescale(variance, 2, "the first layer's")
            message = (
                "The first layer's variance is {}, far from the scale of about 1 that activations "
                "suit."
            )
            yield _finding(route, 0, "input_scale", message, variance, fix)
            return


@check(unless=CAUSES)
def variance(profile: Profile) -> Iterator[Finding]:
    found = [finding for route in routes(profile) for finding in _variance_along(route.past_input)]
    return _one_of_each([*found, *_blow_ups_in_branches(profile)])


def _variance_along(route: Along) -> Iterator[Finding]:
    profile, limit = route.profile, np.log(route.profile.HEALTHY_GAIN)
    low, high = route.variance_gains()
    high = np.where(route["is_finite"], high, 0)
    is_main = route.positions[-1] in profile.routes[0][-1:]
    if (
        profile.judges_outputs
        and is_main
        and route["kind"][-1] == "map"
        and not (high[:-1] > limit).any()
    ):
        high[-1] = 0  # the loss says better whether the readout is too large
    for code, verb, sign, gains in (
        ("vanishing", "fades", -1, low),
        ("exploding", "blows up", 1, high),
    ):
        sizes = np.where(np.isnan(gains), 0, sign * gains)
        if sizes.max() > limit:
            first = int((sizes > limit).argmax())
            message = f"The signal {verb}: through the layers, its variance is multiplied by {{}}."
            fix = profile.advice.rescale(gains[first], first + 1)
            onset = _onset(sizes, limit)
            if sign > 0 and is_offset(profile, route.positions[onset]):
                fix = profile.advice.recentre()
            yield _finding(route, onset, code, message, sign * sizes.max(), fix)


def _blow_ups_in_branches(profile: Profile) -> Iterator[Finding]:
    """A branch may be as small as it likes, but not as large."""
    columns, main = profile.columns, next(routes(profile), None)
    usual = np.fmax(main.past_input.first_variance, 0) if main else 0
    # Against the signal that enters the branch, if that is larger.
    entering = np.zeros(len(columns["path"]))
    for at in sorted(at for route in profile.routes for at in route):
        entering[at:] = columns["log_variance"][at]
    gains = columns["log_variance"] - np.fmax(usual, entering)
    gains[~(columns["is_judged"] & columns["is_finite"]).astype(bool)] = 0
    gains[[at for route in profile.routes for at in route]] = 0
    gains[~np.isin(columns["kind"], ("map", "lookup", "norm", "recurrent"))] = 0
    if len(beyond := np.flatnonzero(gains > np.log(profile.HEALTHY_GAIN))):
        at = beyond[0]
        message = f"Inside a branch, the signal's variance is multiplied by {number(gains[at])}."
        fix = profile.advice.rescale(gains[at], 2, "that layer's")
        yield at_signal(profile, at, "exploding", message, np.exp(gains[at]), fix)


@check(unless=[*CAUSES, not_finite])
def ordered(profile: Profile) -> Iterator[Finding]:
    for route in routes(profile):
        squeeze = route.squeeze()
        if squeeze.min() < np.log(SQUEEZE):
            message = (
                "Inputs become indistinguishable: through the layers, their relative squared "
                "distance is multiplied by {}."
            )
            fix = profile.advice.rescale(squeeze.min(), len(route))
            yield _finding(
                route, _onset(-squeeze, -np.log(SQUEEZE)), "ordered", message, squeeze.min(), fix
            )
            return


@check(unless=[*CAUSES, not_finite, no_gradient])
def gradients(profile: Profile) -> Iterator[Finding]:
    parts = (route.past_input.with_gradients for route in routes(profile))
    return _one_of_each(
        found for part in parts if len(part) > 1 for found in _gradients_along(part)
    )


def _gradients_along(route: Along) -> Iterator[Finding]:
    profile, gains = route.profile, route.gradient_gains()
    if profile.judges_outputs and route["kind"][-1] == "map":
        gains[:-1] -= np.nan_to_num(max(gains[-2], 0))  # the loss judges the readout
    fix = profile.advice.rescale(gains[0], len(gains))
    for code, verb, sign in (("vanishing", "fade", -1), ("exploding", "blow up", 1)):
        if len(beyond := np.flatnonzero(sign * gains > np.log(profile.HEALTHY_GAIN))):
            message = (
                f"Gradients {verb}: on the way back from the last layer, the squared gradient is "
                "multiplied by {}."
            )
            yield _finding(
                route, beyond[-1], f"{code}_gradients", message, sign * np.nanmax(sign * gains), fix
            )
    chaos = route.chaos()
    if (
        np.isfinite(route["log_variance"][:-1]).all()
        and np.isfinite(chaos[-1])
        and chaos.max() > np.log(CHAOS)
    ):
        message = "It is chaotic: a small change of the input grows {} times more than the signal."
        yield _finding(
            route, int((chaos > np.log(CHAOS)).argmax()), "chaotic", message, chaos.max(), fix
        )
