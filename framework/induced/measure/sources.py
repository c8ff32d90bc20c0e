"""From whatever a user passes as a model to the subject that measures it."""

import inspect
from typing import Any

from induced.adapters.module import ModuleNetwork
from induced.adapters.numpyro_model import from_model
from induced.adapters.origin import Origin
from induced.measure.examination import Subject
from induced.measure.networks import NetworkAdvice, NetworkSubject, network_in_words
from induced.measure.profile import Advice
from induced.measure.starts import ModuleSubject
from induced.model.network import Network, require_network

_INPUT_NAMES = ("x", "X", "inputs", "data", "features")


def as_subject(model: Any) -> Subject:
    if isinstance(model, ModuleNetwork):
        return prior_subject(model)
    if _is_numpyro_model(model):
        model = from_model(model)
    return (
        NetworkSubject(require_network(model))
        if isinstance(model, Network)
        else module_subject(Origin(model))
    )


def module_subject(origin: Origin) -> ModuleSubject:
    # A JAX factory that takes no key makes the same module every time.
    is_random = origin.is_factory and (origin.takes_key or origin.needs_batch or not origin.is_jax)
    return ModuleSubject(origin.name, origin.start, is_random, Advice(is_mutable=origin.is_mutable))


def prior_subject(net: ModuleNetwork) -> ModuleSubject:
    description = f"{net.origin.name}, {network_in_words(require_network(net))}"
    return ModuleSubject(
        description, net.root.start, True, NetworkAdvice({}, True), site_suffix=".z"
    )


def _is_numpyro_model(model: Any) -> bool:
    """A function of x, where a factory is one of a key or of nothing."""
    if not (inspect.isfunction(model) or inspect.ismethod(model)):
        return False
    return next(iter(inspect.signature(model).parameters), None) in _INPUT_NAMES
