"""The activations, architectures and priors that ship with `induced`."""

from collections.abc import Callable
from typing import Any

import induced
from induced_plugins.activations import ACTIVATIONS
from induced_plugins.cnn import cnn
from induced_plugins.mlp import mlp
from induced_plugins.priors import PRIORS
from induced_plugins.resnet import resnet
from induced_plugins.rnn import rnn
from induced_plugins.transformer import transformer


@induced.hookimpl
def induced_activations() -> dict[str, Callable[..., Any]]:
    return dict(ACTIVATIONS)


@induced.hookimpl
def induced_architectures() -> dict[str, Callable[..., induced.Layer]]:
    return {"mlp": mlp, "resnet": resnet, "cnn": cnn, "rnn": rnn, "transformer": transformer}


@induced.hookimpl
def induced_priors() -> dict[str, type[induced.Prior]]:
    return dict(PRIORS)


@induced.hookimpl
def induced_defaults() -> dict[str, str]:
    return {"architecture": "mlp", "activation": "tanh", "prior": "gaussian"}
