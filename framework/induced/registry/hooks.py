"""The hooks that a plugin may implement. Each returns a mapping from names."""

from collections.abc import Callable, Mapping
from typing import Any

import pluggy

PROJECT = "induced"
hookimpl = pluggy.HookimplMarker(PROJECT)
hookspec = pluggy.HookspecMarker(PROJECT)

HOOKS = {
    "activation": "induced_activations",
    "architecture": "induced_architectures",
    "prior": "induced_priors",
    "default": "induced_defaults",
}


@hookspec
def induced_activations() -> Mapping[str, Callable[..., Any]]:
    """Names to an `Activation`, or to a JAX function whose keywords are its parameters."""
    raise NotImplementedError


@hookspec
def induced_architectures() -> Mapping[str, Callable[..., Any]]:
    """Names to a function from keyword options to a `Layer`."""
    raise NotImplementedError


@hookspec
def induced_priors() -> Mapping[str, Callable[..., Any]]:
    """Names to a `Prior` class, built as `Prior(cw, cb, **options)`."""
    raise NotImplementedError


@hookspec
def induced_defaults() -> Mapping[str, str]:
    """The architecture, activation and prior to use where none is named.

    The shipped plugin implements it, so that the framework itself names none.
    """
    raise NotImplementedError
