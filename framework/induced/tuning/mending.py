"""From a model to the remedies that it needs, and what is left after them."""

from dataclasses import dataclass, replace
from typing import Any

from induced.adapters.factory import Factory
from induced.adapters.origin import Origin
from induced.core.errors import InducedError, warn
from induced.findings.finding import Finding
from induced.graph.paths import is_inside
from induced.measure.examination import Examination
from induced.measure.sources import source_of
from induced.tuning.search import improved
from induced.tuning.trial import Trial

_SEARCH_STARTS = 5


@dataclass(frozen=True)
class Mending:
    """For a network, `before` is what theory proposed."""

    before: Trial
    after: Trial

    @property
    def model(self) -> Any:
        asked = self.after.asked
        return self.after.source.mended(self.after.remedies, asked.x, asked.seed)


def mend(model: Any, asked: Examination, prior: Any = None) -> Mending:
    source = source_of(model)
    if source.is_network:
        from induced.tuning.proposals import proposed  # theory needs JAX, as a module may not

        before = proposed(source, asked, prior)
        after = improved(before)
        left = after.mendable  # its widths and its kind of prior are the user's choice
    else:
        if prior not in (None, "auto"):
            raise InducedError(
                f"A module has no prior to name, so prior can only be 'auto', got {prior!r}."
            )
        keeps_prior = not (isinstance(source, Origin) or isinstance(source.origin, Factory))
        before = Trial(source, asked, may_restart=prior == "auto" or not keeps_prior)
        after = _searched(before) if any(before.ranks[:-1]) else before
        left = after.findings
    for finding in left:
        what = finding.code + finding.place
        warn(f"tune could not mend {what}. {finding.message}{_way_out(finding, after)}")
    return Mending(before, after)


def _searched(before: Trial) -> Trial:
    asked = before.asked
    # The search takes few starts, and rehearses none of them.
    trial = replace(before, asked=replace(asked, steps=0))
    if before.profile.draws > _SEARCH_STARTS:
        few = replace(trial, asked=replace(trial.asked, draws=_SEARCH_STARTS, progress=False))
        mendable = {finding.code for rank in before.ranks[:-1] for finding in rank}
        trial = few if few.codes >= mendable else trial
    return replace(before, remedies=improved(trial).remedies)


def _way_out(finding: Finding, trial: Trial) -> str:
    if finding.fix != trial.profile.advice.tune():
        return f" To mend it: {finding.fix.removeprefix('# ')}"
    if any(is_inside(path, [finding.where]) for path in trial.trained):
        return " The weights there look trained, and are changed only if only= names them."
    return ""
