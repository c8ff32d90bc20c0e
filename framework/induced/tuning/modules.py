"""`tune` for a module, a factory, or a prior on a module."""

import math
from dataclasses import replace
from typing import Any

from induced.adapters import module_prior
from induced.adapters.module import ModuleNetwork, network_of
from induced.adapters.origin import MendedFactory, Origin
from induced.adapters.remedy import Remedy, applied, combined
from induced.graph.batch import Batch
from induced.measure.examination import Examination
from induced.measure.sources import module_subject, prior_subject
from induced.tuning.mending import mend
from induced.tuning.trained import trained_among
from induced.tuning.trial import Trial

_SEARCH_DRAWS = 5


def search(model: Any, examination: Examination, may_restart: bool) -> tuple[Trial, Trial]:
    """The model as it was, and with its remedies.

    `may_restart` matters only to a prior: whether it may give way to orthogonal weights.
    """
    is_network = isinstance(model, ModuleNetwork)
    origin = model.origin if is_network else Origin(model)
    subject = prior_subject(model) if is_network else module_subject(origin)
    trial = first = Trial.of(subject, examination)
    if trial.findings:
        if subject.is_random:
            trial = Trial.of(subject, replace(examination, draws=_SEARCH_DRAWS, progress=False))
            trial = trial if trial.codes >= first.codes - {"too_narrow"} else first
        if examination.only is None:
            trial = replace(trial, trained=_trained(trial))
        trial = mend(trial, may_restart or not is_network or origin.is_factory)
    return first, trial


def _trained(trial: Trial) -> frozenset[str]:
    start = trial.subject.start(Batch.of(trial.examination.x), trial.examination.seed)
    paths = dict.fromkeys([*trial.graph.used, *start.adapter.parameters()])
    return trained_among(list(paths), start.value)


def with_remedies(
    model: Any, remedies: tuple[Remedy, ...], examination: Examination, inplace: bool = False
) -> Any:
    batch, seed = Batch.of(examination.x), examination.seed
    if isinstance(model, ModuleNetwork):
        return _mended_network(model, remedies, batch) if remedies else model
    origin = Origin(model)
    if origin.is_factory:
        return mended_factory(origin, remedies, batch) if remedies else model
    adapter = origin.adapter(batch, seed)
    if not inplace:
        return adapter.mended(remedies, seed)
    adapter.overwrite(applied(remedies, adapter.value, seed))
    return model


def mended_factory(origin: Origin, remedies: tuple[Remedy, ...], batch: Batch) -> MendedFactory:
    if isinstance(origin.model, MendedFactory):
        return replace(origin.model, remedies=combined([*origin.model.remedies, *remedies]))
    return MendedFactory(origin, remedies, batch if origin.needs_batch else None)


def prior_as_remedies(net: ModuleNetwork, batch: Batch) -> tuple[Remedy, ...]:
    roles = net.root.roles(batch)
    return tuple(
        Remedy(path, "normal", math.sqrt(variance / max(roles[path].fan_in, 1)), "it has a prior")
        for path, variance in module_prior.variances(roles, net.root.given).items()
    )


def _mended_network(
    net: ModuleNetwork, remedies: tuple[Remedy, ...], batch: Batch
) -> ModuleNetwork:
    origin = net.origin
    if origin.is_factory:
        return network_of(Origin(mended_factory(origin, remedies, batch), origin.batched), {})
    roles = net.root.roles(batch)
    variances = module_prior.variances(roles, net.root.given)
    if any(remedy.action == "orthogonal" for remedy in remedies):
        factory = MendedFactory(
            origin, combined([*prior_as_remedies(net, batch), *remedies]), batch
        )
        return network_of(Origin(factory, origin.batched), {})
    for path, action, value, *_ in (remedy for remedy in remedies if remedy.path in variances):
        old = variances[path] if action == "scale" else max(roles[path].fan_in, 1)
        variances[path] = old * value**2
    if kept := [remedy for remedy in remedies if remedy.path not in variances]:
        origin = Origin(
            origin.adapter(batch, 0).mended(kept, 0), origin.batched, (*origin.remedies, *kept)
        )
    return network_of(origin, module_prior.as_options(roles, variances))
