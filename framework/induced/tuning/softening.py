"""Mending attention, activations and outputs that start at their extremes."""

import math
from collections.abc import Iterator
from typing import Any

from induced.adapters.remedy import Remedy
from induced.tuning.levelling import Aim, levelled
from induced.tuning.scaling import input_tables
from induced.tuning.trial import Trial

_PASSES = 8
_ONE_HOT, _SOFT = 0.6, 0.3  # attention past the first is brought below the second
_EXCESS_LOSS = 0.03


def mend_attention(trial: Trial) -> Iterator[Trial]:
    sharp = {signal.Index for signal in trial.signals if signal.one_hot > _ONE_HOT}

    def step(trial: Trial) -> Iterator[Remedy]:
        factors = {
            path: (min(0.7, math.exp(-signal.log_variance / 2)), signal.attention)
            for signal in trial.signals
            if signal.Index in sharp and signal.one_hot > _SOFT
            for path in trial.scalers(signal)[:1]
        }
        return (
            Remedy(path, "scale", factor, "it made attention one-hot", group=attention)
            for path, (factor, attention) in factors.items()
        )

    yield trial.repeating(step, _PASSES)


def mend_flat_units(trial: Trial) -> Iterator[Trial]:
    flat = [signal for signal in trial.signals if signal.flat_at_both_ends > 0.25]
    for target in (1.0, 0.1):  # the activation may be steep, or come after a factor
        aims = {signal.Index: Aim(target, most=1.5 * target) for signal in flat}
        yield levelled(trial, lambda _, aims=aims: aims, "its activation was saturated")  # type: ignore[misc]


def mend_confidence(trial: Trial) -> Iterator[Trial]:
    """The last layer is scaled down. If it is tied to the first, the tables that are added to
    that go with it; and where they cannot, the gain of the normalisation before it."""
    route, reason = trial.profile.routes[0], "the first outputs were overconfident"
    readout = trial.signals[route[-1]]
    terms = [trial.signals[at] for at in readout.fed_by]
    own = [
        path
        for s in (terms if readout.kind == "sum" else [readout])
        for path in trial.scalers(s)[:1]
    ]
    tables, before = (
        input_tables(trial),
        [p for term in terms for p in trial.having(term, "gain", "shift")],
    )
    biases = [p for p in trial.having(readout, "bias") if trial.mean_square(p) > 0.1]
    if biases:
        trial = trial.after(Remedy(path, "fill", 0.0, reason) for path in biases)
        yield trial
    if len(route) > 1 and set(own) & set(tables):
        has_fixed_code = any(
            trial.signals[at].kind == "position" and not trial.signals[at].weights for at in route
        )
        is_whole = all(map(trial.may_change, tables)) and not has_fixed_code
        candidates = [tables, before] if is_whole else [before, tables]
    else:
        candidates = [own, before]

    def shrunk(paths: list[str], factors: int) -> Trial:
        """`factors` of these parameters multiply each other in the output."""

        def step(trial: Trial) -> list[Remedy]:
            excess = _excess_loss(trial)
            if not excess > _EXCESS_LOSS:
                return []
            factor = max(math.sqrt(_EXCESS_LOSS / 2 / excess), 1e-3) ** (1 / factors)
            return [Remedy(path, "scale", factor, reason, group=paths[0]) for path in paths]

        return trial.repeating(step, 3 * factors)

    yield from (shrunk(paths, 1) for paths in candidates)
    if not readout.weights:  # such as the product of two embeddings
        yield shrunk(_last_weights(trial, readout), 2)


def _last_weights(trial: Trial, signal: Any) -> list[str]:
    if signal.weights:
        return trial.scalers(signal)[:1]
    return [path for at in signal.fed_by for path in _last_weights(trial, trial.signals[at])]


def _excess_loss(trial: Trial) -> float:
    """Over a constant guess. For small outputs it goes as their variance."""
    loss = trial.profile.loss
    if loss is None:
        return 0.0
    return math.expm1(min(loss.excess, 700)) if loss.likelihood == "gaussian" else loss.excess
