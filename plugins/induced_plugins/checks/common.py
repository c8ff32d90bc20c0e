"""What the checks share."""

import functools
import math
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from induced import Finding, Profile

Check = Callable[[Profile], list[Finding]]


def check(
    *, unless: Sequence[Callable[[Profile], Any]] = ()
) -> Callable[[Callable[[Profile], Iterable[Finding]]], Check]:
    """A check that is silent where one of `unless` has found the cause of what it would find."""

    def decorate(find: Callable[[Profile], Iterable[Finding]]) -> Check:
        found: weakref.WeakKeyDictionary[Profile, list[Finding]] = weakref.WeakKeyDictionary()

        @functools.wraps(find)
        def run(profile: Profile) -> list[Finding]:
            if profile not in found:
                with np.errstate(all="ignore"):
                    is_explained = any(cause(profile) for cause in unless)
                    found[profile] = [] if is_explained else list(find(profile))
            return found[profile]

        return run

    return decorate


def at_signal(profile: Profile, at: Any, code: str, message: str, value: Any, fix: str) -> Finding:
    columns = profile.columns
    return Finding(code, message, int(columns["layer"][at]), float(value), fix, columns["path"][at])


def is_offset(profile: Profile, at: Any) -> bool:
    """Whether nine tenths of what this layer gives is a constant that it adds itself."""
    distance, fed_by = profile.columns["log_distance"], list(profile.columns["fed_by"][at])
    return bool(distance[at] - (distance[fed_by].max() if fed_by else 0) < math.log(0.1))


def name_of(profile: Profile, at: Any) -> str:
    """A layer in a sentence. A container's children may be named by numbers alone."""
    path = str(profile.columns["path"][at])
    return f"module {path}" if path.isdigit() else path or "the output"


def number(log_value: float) -> str:
    """exp(log_value) in words that survive overflow."""
    if not np.isfinite(log_value):
        return "0" if log_value < 0 else "more than a float holds"
    if abs(log_value) < 700:
        return f"{math.exp(log_value):.3g}"
    return f"1e{log_value / math.log(10):.0f}"


def and_others(count: int, what: str) -> str:
    """A sentence for the further places that have the same fault, if there are any."""
    if count < 2:
        return ""
    return f" The same holds for {count - 1:,} other {what}{'s' * (count > 2)}."
