"""`tune`: a better start."""

from dataclasses import dataclass
from typing import Any

from induced.adapters.module import ModuleNetwork
from induced.core.checks import checked_seed
from induced.core.errors import InducedError, warn
from induced.diagnosis.arguments import taking_targets
from induced.diagnosis.diagnose import diagnose
from induced.diagnosis.verdict import Diagnosis
from induced.model.network import Network
from induced.report.words import place_in_words
from induced.subject.loss import checked_likelihood
from induced.subject.remedy import Remedy
from induced.subject.subject import Examination
from induced.tuning.modules import mend_module
from induced.tuning.networks import tune_network


@taking_targets
def tune(
    net: Any,
    x: Any,
    seed: int = 0,
    y: Any = None,
    likelihood: str | None = None,
    only: Any = None,
    prior: Any = None,
) -> Any:
    """A better start for `net`, which is itself left as it is. The arguments are `diagnose`'s.

    A module comes back as a mended copy, and a factory as a factory. Only what the findings call
    for is changed, and never a parameter that is frozen or outside `only`. The result is
    diagnosed, and a warning names any finding that is left.

    A network from `induced.network` comes back with new `cw` and `cb`: at a critical point, with
    its first layer scaled to x and each residual branch at 1 / sqrt(their number). It keeps its
    prior, unless `prior` names another or is "auto", which chooses among Gaussian, orthogonal and
    mirrored weights. If nothing works, the error says why.

    `induced.initialisers` gives the same as code.
    """
    examination = Examination(x, y, checked_likelihood(likelihood), only, seed=checked_seed(seed))
    if is_built(net):
        return tune_network(net, examination, prior)
    return tune_module(net, examination, prior).model


def is_built(model: Any) -> bool:
    """Whether it is made of layers and priors, as against a user's module."""
    return isinstance(model, Network) and not isinstance(model, ModuleNetwork)


@dataclass(frozen=True)
class Tuned:
    model: Any  # of the kind that was given
    remedies: tuple[Remedy, ...]
    before: Diagnosis
    after: Diagnosis


def tune_module(model: Any, asked: Examination, prior: Any = None) -> Tuned:
    if prior not in (None, "auto"):
        raise InducedError(
            f"A module has no prior to name, so prior can only be 'auto', got {prior!r}."
        )
    result, remedies, first = mend_module(model, asked, prior == "auto")
    after = before = Diagnosis(first.findings, first.profile, model, first.subject, asked)
    if remedies:
        after = diagnose(
            result,
            asked.x,
            seed=asked.seed,
            y=asked.y,
            likelihood=asked.likelihood,
            only=asked.only,
        )
    for finding in (finding for finding in after.findings if finding.code != "unreliable"):
        is_tried = finding.fix == after.profile.advice.tune()
        way_out = "" if is_tried else f" To mend it: {finding.fix.removeprefix('# ')}"
        what = finding.code + place_in_words(finding)
        warn(f"tune could not mend {what}. {finding.message}{way_out}")
    return Tuned(result, remedies, before, after)
