"""From a module's findings to remedies: each is tried, and kept only if the verdict improves."""

from collections.abc import Iterator

from induced.tuning import linear_start, scaling, softening, values
from induced.tuning.trial import SCALE_CODES, Trial

_ROUNDS = 16


def mend(trial: Trial, may_restart: bool) -> Trial:
    """`may_restart` allows weights of another kind than the model has."""
    settled = trial
    for _ in range(_ROUNDS):
        better = _best(trial, _proposals(trial, may_restart))
        if better is trial:
            break
        trial = better
        # Pushing a fault deeper is worth a change only if it is cleared in the end.
        if [count for count, _ in trial.badness] < [count for count, _ in settled.badness]:
            settled = trial
    return _without_needless(settled)


def _without_needless(trial: Trial) -> Trial:
    """A proposal may change more than its finding needs, and a later one may do its work too."""
    groups = dict.fromkeys(remedy.group or remedy.path for remedy in trial.subject.remedies)
    for group in groups:
        rest = [r for r in trial.subject.remedies if (r.group or r.path) != group]
        if rest and (without := trial.holding(rest)).badness <= trial.badness:
            trial = without if without.codes <= trial.codes else trial
    return trial


def _best(trial: Trial, proposals: Iterator[Trial]) -> Trial:
    """The first that clears the most basic kind of fault and brings no other; else the best."""
    best = trial
    for proposal in proposals:
        best = min(best, proposal, key=lambda each: each.badness)
        cleared = [
            old[0] > 0 == new[0] for old, new in zip(trial.badness, best.badness) if old != new
        ]
        if cleared[:1] == [True] and (
            best.codes <= trial.codes or not trial.codes & {"overconfident"}
        ):
            break
    return best


def _proposals(trial: Trial, may_restart: bool) -> Iterator[Trial]:
    """For causes before consequences, and small changes before large ones."""
    codes = trial.codes
    if codes & {"uninitialised", "not_finite"}:
        yield from values.mend_broken(trial)
    if "symmetric" in codes:
        yield from values.mend_copies(trial)
    if "no_gradient" in codes:
        yield from values.mend_zero_factors(trial)
    if "dead" in codes:
        yield from values.mend_switched_off(trial)
    if codes & {*SCALE_CODES, "saturated", "overconfident"}:
        yield from scaling.mend_outliers(trial)
    if codes & SCALE_CODES:
        yield from scaling.mend_first_layer(trial)
        yield from scaling.mend_loops(trial)
    if "saturated" in codes:
        yield from softening.mend_attention(trial)
    if may_restart and codes & {*SCALE_CODES, "slow"}:
        yield from linear_start.mend_chains(trial, linear_start.DEEP)
    if codes & SCALE_CODES:
        yield from scaling.mend_all_scales(trial)
        yield from linear_start.mend_chains(trial, 3) if may_restart else ()
    if "saturated" in codes:
        yield from softening.mend_flat_units(trial)
        yield from values.mend_switched_off(trial)
    if "overconfident" in codes:
        yield from softening.mend_confidence(trial)
