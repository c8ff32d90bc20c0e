"""The activations, architectures and priors that ship with `induced`."""

from collections.abc import Callable
from typing import Any

import induced
from induced_plugins.activations import ACTIVATIONS
from induced_plugins.mlp import mlp


@induced.hookimpl
def induced_activations() -> dict[str, Callable[..., Any]]:
    return dict(ACTIVATIONS)


@induced.hookimpl
def induced_architectures() -> dict[str, Callable[..., induced.Layer]]:
    return {"mlp": mlp}


@induced.hookimpl
def induced_priors() -> dict[str, type[induced.Prior]]:
    return {"gaussian": induced.Prior}


@induced.hookimpl
def induced_defaults() -> dict[str, str]:
    return {"architecture": "mlp", "activation": "tanh", "prior": "gaussian"}
