"""`tune`: a better start."""

import sys
from dataclasses import dataclass, replace
from typing import Any

from induced.adapters.module import ModuleNetwork
from induced.adapters.origin import adapter_for
from induced.adapters.remedy import Remedy
from induced.core.errors import InducedError, warn
from induced.findings.finding import Finding
from induced.graph.batch import Batch
from induced.graph.paths import is_inside
from induced.measure.examination import Examination
from induced.measure.networks import network_in_words
from induced.model.network import Network
from induced.report.words import changes_in_words, place_in_words
from induced.tuning.modules import search, with_remedies
from induced.tuning.networks import tune_network
from induced.tuning.trial import Trial
from induced.verdict.diagnosis import Diagnosis


def tune(
    model: Any,
    x: Any,
    y: Any = None,
    *,
    inplace: bool = False,
    prior: Any = None,
    likelihood: str | None = None,
    only: Any = None,
    draws: int | None = None,
    seed: int = 0,
    rows: int | None = None,
    progress: bool | None = None,
) -> Any:
    """A better start for `model`. The arguments that are not named here are `diagnose`'s.

    A module comes back as a mended copy, and a factory as a factory. With `inplace`, a PyTorch or
    NNX module is itself mended and returned, so an optimiser that holds its parameters goes on
    working. Only what the findings call for is changed, and never a parameter that is frozen or
    outside `only`. Nor is one that looks trained, unless `only` names it. The changes are listed
    on standard error unless `progress` is False, and a warning names any finding that is left.

    A network from `induced.network` comes back with new `cw` and `cb`: at a critical point, with
    its first layer scaled to x and each residual branch at 1 / sqrt(their number). It keeps its
    prior, unless `prior` names another or is "auto", which chooses among Gaussian, orthogonal and
    mirrored weights. If nothing works, the error says why.

    `induced.initialisers` gives the same as code.
    """
    asked, kind = (
        Examination(x, y, likelihood, only, draws, seed, rows, progress),
        adapter_for(model),
    )
    if inplace and not (kind and kind.is_mutable):
        raise InducedError(
            "inplace=True is for PyTorch and Flax NNX modules. This model cannot be changed, so "
            "write model = induced.tune(model, x), before you make the optimiser."
        )
    if is_built(model):
        result = tune_network(model, asked, prior)
        summary = f"tune gave {network_in_words(result)}"
    else:
        if kind and not kind.needs_batch(model):
            kind(model, Batch.of(x)).require_mendable()
        mending = mend_module(model, asked, prior)
        result, summary = with_remedies(model, mending.remedies, asked, inplace), mending.in_words
    if progress is not False:
        print(summary, file=sys.stderr)
    return result


def is_built(model: Any) -> bool:
    """Whether it is made of layers and priors, as against a user's module."""
    return isinstance(model, Network) and not isinstance(model, ModuleNetwork)


@dataclass(frozen=True)
class Mending:
    remedies: tuple[Remedy, ...]
    trained: frozenset[str]
    before: Diagnosis
    after: Diagnosis

    @property
    def in_words(self) -> str:
        lines = ["tune changed:" if self.remedies else "tune changed nothing."]
        lines += changes_in_words(self.remedies)
        if self.trained:
            lines += [f"It left {len(self.trained):,} parameters alone, since they look trained."]
        return "\n".join(lines)


def mend_module(model: Any, asked: Examination, prior: Any = None) -> Mending:
    if prior not in (None, "auto"):
        raise InducedError(
            f"A module has no prior to name, so prior can only be 'auto', got {prior!r}."
        )
    first, last = search(model, asked, prior == "auto")
    remedies = last.subject.remedies
    if last.examination is not asked:  # the search took fewer draws
        last = (
            replace(first, trained=last.trained).holding(remedies)
            if remedies
            else replace(first, trained=last.trained)
        )
    for finding in (finding for finding in last.findings if finding.code != "unreliable"):
        what = finding.code + place_in_words(finding)
        warn(f"tune could not mend {what}. {finding.message}{_way_out(finding, last)}")
    before, after = (
        Diagnosis(t.findings, t.profile, model, t.subject, asked) for t in (first, last)
    )
    return Mending(remedies, last.trained, before, after)


def _way_out(finding: Finding, trial: Trial) -> str:
    if finding.fix != trial.profile.advice.tune():
        return f" To mend it: {finding.fix.removeprefix('# ')}"
    if any(is_inside(path, [finding.where]) for path in trial.trained):
        return " The weights there look trained, and are changed only if only= names them."
    return ""
