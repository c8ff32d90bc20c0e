"""A limit on a scale is a guess at what training can bear. A rehearsal knows better."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from induced import Finding, Profile

Find = Callable[[Profile], Iterable[Finding]]

_PLAINLY = 0.5  # of the loss of the start, and of a constant guess


def unless_overruled(find: Find) -> Find:
    """Its findings become notes where the user's optimiser plainly gets past them."""

    def overruled(profile: Profile) -> Iterable[Finding]:
        rehearsal, loss = profile.rehearsal, profile.loss
        if not (rehearsal and loss and loss.constant > 0):
            return find(profile)
        # Against a constant too, since a start that is only too loud soon falls to that.
        reached = rehearsal.own.late[len(rehearsal.own.late) // 2 :].mean()
        if not reached < _PLAINLY * min(loss.constant, rehearsal.untrained.mean()):
            return find(profile)
        past = f" Your optimiser gets past it: in the rehearsal the loss fell to {reached:.3g}."
        return [replace(f, message=f.message + past, severity="note") for f in find(profile)]

    return overruled
