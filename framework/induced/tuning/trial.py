"""A module with some remedies applied, and how it then measures."""

import functools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

from induced.adapters.remedy import Remedy, combined
from induced.findings.finding import Finding
from induced.findings.rules import run_checks
from induced.graph.graph import Graph
from induced.measure.examination import Examination
from induced.measure.profile import Profile
from induced.measure.starts import ModuleSubject

SCALE_CODES = frozenset(
    {"input_scale", "vanishing", "exploding", "ordered"}
    | {"vanishing_gradients", "exploding_gradients", "chaotic"}
)
# Causes first. Mending one may uncover those after it, and is progress all the same.
_ORDER = (
    {"uninitialised", "not_finite"},
    {"symmetric", "no_gradient", "dead"},
    SCALE_CODES,
    {"saturated"},
    {"overconfident"},
    {"slow"},
)


@dataclass(frozen=True)
class Trial:
    subject: ModuleSubject
    examination: Examination
    profile: Profile
    graph: Graph
    trained: frozenset[str] = frozenset()  # parameters that must be left as they are

    @classmethod
    def of(
        cls, subject: ModuleSubject, examination: Examination, trained: frozenset[str] = frozenset()
    ) -> "Trial":
        profile, first = subject.measure(examination)
        return cls(subject, examination, profile, first.graph, trained)

    def after(self, remedies: Iterable[Remedy]) -> "Trial":
        """With those of these that may be applied."""
        # A layer with several outputs proposes the same remedy for each.
        allowed = [remedy for remedy in dict.fromkeys(remedies) if self.may_change(remedy.path)]
        if not allowed:
            return self
        return self.holding(combined([*self.subject.remedies, *allowed]))

    def holding(self, remedies: Iterable[Remedy]) -> "Trial":
        """With these in place of the remedies that it has."""
        subject = replace(self.subject, remedies=tuple(remedies))
        return Trial.of(subject, self.examination, self.trained)

    def repeating(self, step: Callable[["Trial"], Iterable[Remedy]], most: int) -> "Trial":
        """Applies what `step` proposes, and measures again, until it proposes nothing."""
        trial = self
        for _ in range(most):
            before, trial = trial, trial.after(step(trial))
            if trial is before:
                break
        return trial

    @functools.cached_property
    def findings(self) -> tuple[Finding, ...]:
        return run_checks(self.profile)

    @functools.cached_property
    def codes(self) -> set[str]:
        return {finding.code for finding in self.findings}

    @functools.cached_property
    def badness(self) -> tuple[Any, ...]:
        """Smaller is better: fewer faults of each rank, and then a start that is deeper in."""
        ranks = [[f for f in self.findings if f.code in codes] for codes in _ORDER]
        return tuple(
            (len(found), -min((f.layer for f in found), default=math.inf)) for found in ranks
        )

    @functools.cached_property
    def parameters(self) -> dict[str, Any]:
        """The rows of the profile's table, by path."""
        return {row.Index: row for row in self.profile.parameters.itertuples()}

    @functools.cached_property
    def signals(self) -> list[Any]:
        return list(self.profile.signals.itertuples())

    def may_change(self, path: str) -> bool:
        row = self.parameters[path]
        learns = row.trainable and row.learning not in ("frozen", "unregistered")
        return bool(learns and row.judged) and path not in self.trained

    def having(self, signal: Any, *roles: str) -> list[str]:
        """The parameters of a layer that have one of these roles."""
        return [path for path in signal.weights if self.parameters[path].role in roles]

    def scalers(self, signal: Any) -> list[str]:
        """What scales a layer's output. Gains come first, since a normalised weight does not."""
        return self.having(signal, "gain") + self.having(signal, "weight")

    def mean_square(self, path: str) -> float:
        row = self.parameters[path]
        return float(row.std**2 + row.mean**2)

    def gain(self, path: str) -> float:
        """cw: the variance of a weight's entries times its fan-in."""
        return self.mean_square(path) * max(int(self.parameters[path].fan_in), 1)
