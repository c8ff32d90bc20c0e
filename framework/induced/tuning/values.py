"""Mending parameters whose values are broken, zero, all alike, or switch their layer off."""

import math
import statistics
from collections.abc import Iterable, Iterator

from induced.adapters.remedy import Remedy
from induced.graph.paths import pattern
from induced.tuning.levelling import Aim, levelled
from induced.tuning.scaling import closing_layers
from induced.tuning.trial import Trial

_TABLE_STD = 0.02  # for a parameter whose use cannot be told, such as a learned token
_ALL_BUT_OFF = 0.9


def mend_broken(trial: Trial) -> Iterator[Trial]:
    remedies = []
    for path, row in trial.parameters.items():
        if not row.not_finite:
            continue
        reason = "it was uninitialised" if row.uninitialised else "it was not finite"
        if row.std > 0 and not row.uninitialised and row.role != "gain":
            remedies.append(Remedy(path, "repair", row.std, reason))
        elif row.not_finite < math.prod(row.shape) and not row.uninitialised:
            remedies.append(Remedy(path, "repair", 0.0, reason, (row.mean,)))
        else:
            remedies.append(_anew(trial, path, reason))
    yield _drawn_anew(trial, remedies)


def mend_zero_factors(trial: Trial) -> Iterator[Trial]:
    """The last factor of a branch stays 0 if it can, so that the model computes what it did."""
    reason = "it and another factor were both 0"
    stuck = [
        path
        for path, row in trial.parameters.items()
        if row.learning == "zero factors"
        and row.role not in ("bias", "shift")
        and not trial.mean_square(path)
    ]
    closing = {path for at in closing_layers(trial) for path in trial.signals[at].weights}
    # Of two bare factors that are multiplied together, the second is the later one.
    bare = [path for path in stuck if trial.parameters[path].role == "other"]
    for kept in (closing | set(bare[1::2]), set()):
        yield _drawn_anew(trial, [_anew(trial, path, reason) for path in stuck if path not in kept])


def mend_copies(trial: Trial) -> Iterator[Trial]:
    reason = "its neurons were copies"
    copied = {
        p
        for signal in trial.signals
        if signal.copies >= 0.5
        for p in trial.having(signal, "weight")
    }
    constant = {
        p
        for p, row in trial.parameters.items()
        if row.role == "weight" and row.std <= 1e-6 * abs(row.mean) != 0
    }
    paths = [path for path in trial.parameters if path in copied | constant]
    yield _drawn_anew(trial, [_anew(trial, path, reason) for path in paths])


def mend_switched_off(trial: Trial) -> Iterator[Trial]:
    """Layers that are dead, or nearly: by their bias, by zeros, or by weights of one sign."""
    first = next((signal for signal in trial.signals if signal.dead == 1), None)
    off = [
        s
        for s in trial.signals
        if s is first or (s.flat > _ALL_BUT_OFF and not s.flat_at_both_ends > 0)
    ]
    reason = "it switched its layer off"
    biases = [
        Remedy(p, "fill", 0.0, reason)
        for s in off
        for p in trial.having(s, "bias", "shift")
        if trial.mean_square(p)
    ]
    weights = [path for signal in off for path in trial.having(signal, "weight", "gain")]
    zeros = [_anew(trial, path, reason) for path in weights if not trial.mean_square(path)]
    yield _drawn_anew(trial, zeros) if zeros else trial.after(biases)
    yield _drawn_anew(trial, [*biases, *(_anew(trial, path, reason) for path in weights)])


def _anew(trial: Trial, path: str, reason: str) -> Remedy:
    row = trial.parameters[path]
    if row.role in ("bias", "shift", "gain") or (row.role == "other" and len(row.shape) < 2):
        return Remedy(path, "fill", float(row.role == "gain"), reason)
    usual = row.fan_in**-0.5 if row.role == "weight" else _TABLE_STD
    return Remedy(path, "normal", _like_its_counterparts(trial, path) or usual, reason)


def _like_its_counterparts(trial: Trial, path: str) -> float:
    """The standard deviation of the same parameter in other blocks, or 0."""
    own = trial.parameters[path]
    stds = [
        row.std
        for other, row in trial.parameters.items()
        if other != path and (row.shape, pattern(other)) == (own.shape, pattern(path))
        and not row.not_finite and row.std > abs(row.mean)
    ]  # fmt: skip
    return float(statistics.median(stds)) if stds else 0.0


def _drawn_anew(trial: Trial, remedies: Iterable[Remedy]) -> Trial:
    """And where nothing showed what scale a new weight should have, at that of its route."""
    # A layer that is left constant or zero may escape the checks, and still slow training.
    remedies = [remedy._replace(group=remedy.reason) for remedy in remedies]
    new = {
        r.path
        for r in remedies
        if r.action == "normal" and not _like_its_counterparts(trial, r.path)
    }

    def aims(trial: Trial) -> dict[int, Aim]:
        hidden = (trial.signals[at] for route in trial.profile.routes for at in route[:-1])
        return {
            s.Index: Aim(1.0, 0.7, 1.5) for s in hidden if s.kind == "map" and s.weights[0] in new
        }

    return levelled(trial.after(remedies), aims, "")
