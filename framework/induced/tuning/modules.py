"""`tune` for a module, a factory, or a prior on a module."""

import math
from dataclasses import replace
from typing import Any

from induced.adapters import module_prior
from induced.adapters.module import ModuleNetwork, network_of
from induced.adapters.origin import MendedFactory, Origin
from induced.diagnosis.subjects import module_subject, prior_subject
from induced.subject.batch import Batch
from induced.subject.remedy import Remedy, combined
from induced.subject.subject import Examination
from induced.tuning.mending import mend
from induced.tuning.trial import Trial

_SEARCH_DRAWS = 5


def mend_module(
    model: Any, examination: Examination, may_restart: bool
) -> tuple[Any, tuple[Remedy, ...], Trial]:
    """The mended model, the remedies, and the model as it was.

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
        trial = mend(trial, may_restart or not is_network or origin.is_factory)
    remedies, batch = trial.subject.remedies, Batch.of(examination.x)
    if is_network:
        result = _mended_network(model, remedies, batch) if remedies else model
    elif origin.is_factory:
        result = mended_factory(origin, remedies, batch) if remedies else model
    else:
        result = origin.adapter(batch, examination.seed).mended(remedies, examination.seed)
    return result, remedies, first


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
