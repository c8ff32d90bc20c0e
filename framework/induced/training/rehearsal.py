"""A few dozen real steps on a copy; and where they go badly, the same at other rates."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
import pandas as pd

from induced.adapters.learner import Holding, Learner
from induced.core.arrays import Array
from induced.graph.reductions import log_mean_square

STEPS = 40
LEAST_STEPS = 10  # with fewer, a loss that does not fall says nothing
_PLAIN_FALL = 0.3  # of the loss; with less, a lower rate is tried too
_ALIKE = 0.1  # outputs whose spread is less of their size may have ceased to follow the input
_LOWER = (0.1, 0.01, 0.001)
_FAR_LOWER = tuple(10.0**-power for power in range(4, 15))  # 3e4 is easily typed for 3e-4
_DENT = 1e-3  # of a batch's loss, by one step. Rounding does less, and a usable rate does more
_ON_ONE_BATCH = (1.0, 10.0, 100.0, 1e3, 1e5, 0.1)


class Run(NamedTuple):
    factor: float  # of the user's rate
    losses: Array  # before each step. NaN from the first that is not finite
    spread: float  # of the outputs over the rows, at the end
    size: float  # their root mean square

    @property
    def late(self) -> Array:
        return self.losses[len(self.losses) // 2 :]

    @property
    def broke_at(self) -> int | None:
        """The step, from 1, whose loss is the first that is not finite."""
        return next((int(i) + 1 for i in np.flatnonzero(np.isnan(self.losses))), None)


@dataclass(frozen=True, eq=False)
class Rehearsal:
    table: pd.DataFrame
    untrained: Array  # the start's losses on the later steps' batches, with the same noise
    own: Run
    lower: tuple[Run, ...]
    on_one_batch: dict[float, float]  # by factor: the share of its loss that went, up to LEARNS
    spread: float  # of the start's outputs over the rows
    unmoved: float  # the share of the weights with a gradient that no step changed

    LEARNS: ClassVar = 0.05  # of the loss. Any model that can learn takes this much off one batch

    def fall(self, run: Run) -> float:
        """The share of the loss that is gone in the second half of a run."""
        return _fall(self.untrained, run)


def rehearse(learner: Learner, holding: Holding, steps: int, batches: int) -> Rehearsal:
    ramp = ramp_for(holding, steps)
    with learner.started():
        untrained = np.array(
            [learner.evaluate(i % batches, i)[0] for i in range(steps // 2, steps)]
        )
        first = learner.evaluate(0, 0)[1]
    moves = np.full((steps, 3), math.nan)

    def watch(step: int) -> None:
        f = learner.evaluate(0, 0)[1]
        moves[step] = (
            math.nan if f is None or first is None else _size(f - first),
            *learner.change(),
        )

    own, lower = run_at(learner, 1.0, ramp, batches, watch), list[Run]()
    if not _fall(untrained, own) > _PLAIN_FALL or own.spread < _ALIKE * own.size:
        for factor in _lower_factors(learner):
            lower.append(run_at(learner, factor, ramp, batches))
            if _fall(untrained, lower[-1]) >= 0:
                break
    fits: dict[float, float] = {}
    if steps >= LEAST_STEPS and not any(
        _fall(untrained, run) > Rehearsal.LEARNS for run in (own, *lower)
    ):
        for factor in _ON_ONE_BATCH:
            fits[factor] = _fit_one_batch(learner, factor * ramp)
            if fits[factor] >= Rehearsal.LEARNS:
                break
    columns = {"loss": own.losses, "outputs_moved": moves[:, 0], "weights_moved": moves[:, 1]}
    table = pd.DataFrame(columns, pd.RangeIndex(1, steps + 1, name="step"))
    return Rehearsal(table, untrained, own, tuple(lower), fits, _spread(first), float(moves[-1, 2]))


def ramp_for(holding: Holding, steps: int) -> Array:
    """A real warm-up is longer than the whole rehearsal. It is its peak that has to be borne."""
    return np.minimum(np.arange(1, steps + 1) / (1 + holding.warms_up * steps // 3), 1)


def run_at(
    learner: Learner,
    factor: float,
    ramp: Array,
    batches: int,
    after_step: Callable[[int], None] = lambda _: None,
) -> Run:
    losses = np.full(len(ramp), math.nan)
    with learner.started(), np.errstate(all="ignore"):
        for i, share in enumerate(ramp):
            if not math.isfinite(loss := learner.step(i % batches, i, factor * share)):
                return Run(factor, losses, math.nan, math.nan)
            losses[i] = loss
            after_step(i)
        f = learner.evaluate(0, 0)[1]
        return Run(factor, losses, _spread(f), math.nan if f is None else _size(f))


def _lower_factors(learner: Learner) -> Iterator[float]:
    """Far down, a whole run is spent only on a rate at which one step lowers its batch's loss."""
    yield from _LOWER
    yield from (each for each in _FAR_LOWER if _fit_one_batch(learner, np.full(2, each)) > _DENT)


def _fit_one_batch(learner: Learner, factors: Array) -> float:
    with learner.started(), np.errstate(all="ignore"):
        first, fall = learner.evaluate(0, 0)[0], 0.0
        for factor in factors:
            loss = learner.step(0, 0, factor)
            fall = max(fall, (first - loss) / (abs(first) or 1))
            if fall >= Rehearsal.LEARNS or not math.isfinite(loss):
                break
    return fall


def _fall(untrained: Array, run: Run) -> float:
    return float((untrained.mean() - run.late.mean()) / (np.abs(untrained).mean() or 1))


def _spread(f: Array | None) -> float:
    with np.errstate(all="ignore"):
        return math.nan if f is None or not f.ndim or len(f) < 2 else _size(f - f.mean(axis=0))


def _size(values: Array) -> float:
    finite = values[np.isfinite(values)]
    return math.exp(log_mean_square(finite) / 2)
