"""`learning_rate`: a rate to start from, by short runs at several."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from induced.adapters.learner import Learner
from induced.core.errors import InducedError
from induced.graph.calling import ModelRaised, seeded_globals
from induced.measure.examination import Examination
from induced.measure.priors import NetworkPrior
from induced.measure.sources import source_of
from induced.measure.step import Step

_RUNS, _STEPS, _WARM_UP = 15, 20, 4
_GRID = 10 ** (1 / 3)
_HELD_OUT = 8  # batches, where there are more than a run uses
# A short run ends before a high rate has done its harm, so it picks about a grid step too high.
_CAUTION = 2.0


@dataclass(frozen=True, eq=False, repr=False)
class LearningRate:
    """`best` is the rate to start from, and `highest` the highest that is safe.

    Both are peak rates of the optimiser's first group, and the other groups keep their ratios to
    it. `table` has the `loss` after a short run, by `rate`, and `start` is the loss before it.
    """

    best: float
    highest: float
    table: pd.DataFrame
    start: float

    def __repr__(self) -> str:
        return (
            f"Start from a rate of {self.best:.2g}, and go no higher than {self.highest:.2g}. "
            f"That is from {len(self.table)} runs of {_STEPS} steps, each with a warm-up."
        )

    def plot(self, axes: Any = None) -> Any:
        """The loss against the rate, on these Matplotlib axes or new ones, which it returns."""
        import matplotlib.pyplot as plt  # which is slow to import

        axes = axes or plt.subplots(figsize=(5.5, 3.5), layout="constrained")[1]
        losses = self.table["loss"]
        top = self.start + (self.start - losses.min()) / 2
        axes.semilogx(losses.where(losses <= top), "o-", label=f"after {_STEPS} steps")
        if len(beyond := losses.index[~(losses <= top)]):
            axes.plot(beyond, [top] * len(beyond), "x", color="tab:red", label="blew up")
        axes.axhline(self.start, color="grey", linestyle=":", label="before")
        axes.axvline(self.best, color="tab:green", label=f"best: {self.best:.2g}")
        axes.axvline(
            self.highest, color="tab:orange", ls="--", label=f"highest: {self.highest:.2g}"
        )
        axes.set(xlabel="learning rate", ylabel="loss")
        axes.legend()
        return axes


def learning_rate(
    model: Any,
    x: Any,
    y: Any = None,
    *,
    loss: Any = None,
    step: Any = None,
    optimizer: Any = None,
    seed: int = 0,
) -> LearningRate:
    """A learning rate to start from, and the highest that is safe, from at most 300 steps.

    The arguments are those of `diagnose`, and nothing that you pass is changed. Without an
    optimiser it is for Adam. Give a loader or a whole data set, since the rate that suits one
    batch is too high for others. The rates assume a short warm-up.
    """
    source = source_of(model)
    if isinstance(source, NetworkPrior):
        raise InducedError("learning_rate takes a module, and this is a prior over many.")
    asked = Examination(x, y, seed=seed, loss=loss, step=step, optimizer=optimizer)
    errors = []
    for task, _ in asked.tasks(is_trained=True):
        try:
            found = Step(source.start(task.items[0].x, asked.seed), task, asked, None)
        except ModelRaised as error:
            errors.append(error)
        else:
            with found.running(), seeded_globals(asked.seed):
                return _search(found.learner(), len(task.items))
    raise errors[0]


def _search(learner: Learner, batches: int) -> LearningRate:
    holding = learner.holding()
    if holding.lacking and holding.foreign:
        raise InducedError("The optimiser holds the parameters of another model. Make it anew.")
    if not holding.rate > 0:
        raise InducedError("The optimiser has no rate to vary. Give it one above 0.")
    scored = range(_STEPS, min(batches, _STEPS + _HELD_OUT)) or range(min(batches, _HELD_OUT))
    steps = np.arange(_STEPS)
    ramp = np.minimum((steps + 1) / _WARM_UP, (_STEPS - steps) / (_STEPS - _WARM_UP + 1))

    def after(factors: Any) -> float:
        with learner.started():
            for i, factor in enumerate(factors):
                if not math.isfinite(learner.step(i % batches, i, factor)):
                    return math.inf
            found = float(np.mean([learner.evaluate(item, item)[0] for item in scored]))
        return found if math.isfinite(found) else math.inf

    start, losses = after([]), dict[int, float]()
    while len(losses) < _RUNS and (place := _next_place(losses, start)) is not None:
        losses[place] = after(_GRID**place * ramp)
    pick = min(losses, key=lambda place: losses[place])
    if not losses[pick] < start:
        raise InducedError(
            f"No rate from {holding.rate * _GRID ** min(losses):.2g} to "
            f"{holding.rate * _GRID ** max(losses):.2g} lowers the loss. Run induced.diagnose with "
            "the same arguments."
        )
    table = pd.DataFrame(
        {"loss": [losses[place] for place in sorted(losses)]},
        pd.Index(holding.rate * _GRID ** np.array(sorted(losses), float), name="rate"),
    )
    top = holding.rate * _GRID**pick
    # The pick itself is safe only if the next rate up is no cliff.
    has_room = start - losses.get(pick + 1, math.inf) > 0.8 * (start - losses[pick])
    return LearningRate(top / _CAUTION, top if has_room else top / _CAUTION, table, start)


def _next_place(losses: dict[int, float], start: float) -> int | None:
    """On the grid: by decades until the least loss is enclosed, and then beside it."""
    if not losses:
        return 0
    best, low, high = min(losses, key=lambda place: losses[place]), min(losses), max(losses)
    # A rate that is far too low leaves the loss as it was, and one that is too high raises it.
    has_harmed = losses[high] > losses[best] + max(start - losses[best], 0.01 * abs(start)) / 4
    if not has_harmed and math.isfinite(losses[high]):
        return high + 3
    if best == low or not losses[best] < start:
        return low - 3
    return next((best + d for d in (1, -1, 2, -2) if best + d not in losses), None)
