"""How much a figure of scale counts for.

Just past its limit it is a risk, since many models train from there. It is a fault from where
starts were seen to fail. A rehearsal knows better than either, and a few rows know less.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace

from induced import Finding, Profile

Find = Callable[[Profile], Iterable[Finding]]

_PLAINLY = 0.5  # of the loss of the start, and of a constant guess


def grade(finding: Finding, is_far: bool) -> Finding:
    return replace(finding, severity="fault" if is_far else "risk")


def worst(findings: Iterable[Finding]) -> list[Finding]:
    """The earliest fault, or else the earliest risk."""
    return sorted(findings, key=lambda finding: (finding.severity == "risk", finding.layer))[:1]


def graded(find: Find) -> Find:
    def weighed(profile: Profile) -> Iterable[Finding]:
        found = [f for f in find(profile) if not (f.severity == "risk" and profile.has_few_rows)]
        rehearsal, loss = profile.rehearsal, profile.loss
        if not (rehearsal and loss and loss.constant > 0):
            return found
        # Against a constant too, since a start that is only too loud soon falls to that.
        reached = rehearsal.own.late[len(rehearsal.own.late) // 2 :].mean()
        if not reached < _PLAINLY * min(loss.constant, rehearsal.untrained.mean()):
            return found
        past = f" Your optimiser gets past it: in the rehearsal the loss fell to {reached:.3g}."
        return [replace(f, message=f.message + past, severity="note") for f in found]

    return weighed
