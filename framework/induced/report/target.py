"""The prior predictive check against a target, before and after calibration."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from induced.core.arrays import Array
from induced.estimates import predictive
from induced.estimates.predictive import Problem
from induced.networks.network import Network
from induced.report import figure
from induced.report.figure import DRAWN, FAINT, THEORY, Plot

WORDS = {
    "output_std": "standard deviation of f",
    "variation_ratio": "a draw's variance over the rows / y's",
    "coverage": "share of y inside the 95% band",
    "confidence": "confidence of the median draw",
    "largest_share": "share of the rows in one class",
}


@dataclass
class TargetCheck:
    name: str
    problem: Problem
    draws: dict[str, Array]  # by "before" and "after"
    calibrated: Network | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def figures(self) -> dict[str, dict[str, float]]:
        return {when: predictive.summarise(f, self.problem) for when, f in self.draws.items()}

    def plots(self) -> list[Plot]:
        if self.problem.likelihood == "gaussian":
            caption = "The 95% band of f, with the rows in order of their target."
            return [
                figure.plot(f"{when.title()} calibration", caption, partial(self._band, f))
                for when, f in self.draws.items()
            ]
        return [
            figure.plot(title, "Over draws.", partial(self._over_draws, measure, label))
            for title, measure, label in (
                ("Confidence", predictive.confidence, "mean probability of the favoured class"),
                ("Class shares", predictive.largest_share, WORDS["largest_share"]),
            )
        ]

    def _band(self, f: Array, axes: Axes) -> None:
        order = np.argsort(self.problem.y[:, 0])
        rows, band = np.arange(len(order)), predictive.band(f)[:, order, 0].clip(-1e300, 1e300)
        axes.fill_between(rows, *band, color=DRAWN, alpha=0.25, linewidth=1, label="95% band")
        axes.plot(rows, self.problem.y[order, 0], ".", color=THEORY, markersize=3, label="target")
        axes.set(xlabel="row, by rank of target", ylabel=self.name[:40])

    def _over_draws(self, measure: Any, label: str, axes: Axes) -> None:
        chance = 1 / self.problem.classes
        for (when, f), color in zip(self.draws.items(), (DRAWN, THEORY)):
            values = measure(f)
            axes.hist(
                values[np.isfinite(values)],
                bins=25,
                range=(chance, 1),
                color=color,
                alpha=0.5,
                label=when,
            )
        axes.axvline(chance, color=FAINT, linestyle=":", label="chance")
        axes.set(xlabel=label, ylabel="draws")
