"""The errors and warnings that `induced` raises on purpose."""

import difflib
import warnings
from collections.abc import Iterable


class InducedError(ValueError):
    """Bad input. The message names the value and the way out."""


class NoTheory(InducedError):
    """The formulas do not cover this network. Whatever works from draws still does."""


class InducedWarning(UserWarning):
    """A result was given, but part of it should not be taken at face value."""


def warn(message: str) -> None:
    warnings.warn(message, InducedWarning, stacklevel=3)


def unknown(kind: str, name: object, known: Iterable[str], note: str = "") -> InducedError:
    """The error for a name that does not exist, offering the nearest one that does."""
    choices = sorted(known)
    by_lower_case = {choice.lower(): choice for choice in choices}
    nearest = difflib.get_close_matches(str(name).lower(), by_lower_case, n=1)
    guess = f" Did you mean {by_lower_case[nearest[0]]!r}?" if nearest else ""
    listed = ", ".join(choices[:40]) + (", ..." if len(choices) > 40 else "")
    offer = f" Choose from: {listed}." if choices else " There are none."
    return InducedError(f"Unknown {kind} {name!r}.{guess}{offer}{note}")
