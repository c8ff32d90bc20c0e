"""The kinds of model, and the one way from any of them to its profile.

A model has fixed values, or is a factory, or is a prior. Each is a source of starts.
"""

import inspect
from collections.abc import Sequence
from typing import Any

from induced.adapters.factory import origin_of
from induced.adapters.module import ModuleNetwork
from induced.adapters.numpyro_model import from_model
from induced.adapters.origin import Origin
from induced.adapters.remedy import Remedy
from induced.measure.examination import Examination
from induced.measure.networks import network_profile
from induced.measure.priors import ModulePrior, NetworkPrior
from induced.measure.profile import Profile
from induced.measure.starts import profile_of_starts
from induced.networks.network import Network, require_network

Source = Origin | ModulePrior | NetworkPrior

_INPUT_NAMES = ("x", "X", "inputs", "data", "features")


def source_of(model: Any) -> Source:
    model = from_model(model) if _is_numpyro_model(model) else model
    if not isinstance(model, Network):
        return origin_of(model)
    require_network(model)
    return ModulePrior(model) if isinstance(model, ModuleNetwork) else NetworkPrior(model)


def measure(source: Source, asked: Examination, remedies: Sequence[Remedy] = ()) -> Profile:
    """As it would be with these remedies."""
    if isinstance(source, NetworkPrior):  # which theory must see with its new variances
        return network_profile(source.mended(remedies, asked.x, asked.seed), source.advice, asked)
    return profile_of_starts(source, asked, remedies)


def _is_numpyro_model(model: Any) -> bool:
    """A function of x, where a factory is one of a key or of nothing."""
    if not (inspect.isfunction(model) or inspect.ismethod(model)):
        return False
    return next(iter(inspect.signature(model).parameters), None) in _INPUT_NAMES
