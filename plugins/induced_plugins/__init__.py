"""The activations, architectures, priors, likelihoods, rules and frameworks of `induced`."""

from collections.abc import Callable
from typing import Any

import induced
from induced_plugins.activations import ACTIVATIONS
from induced_plugins.architectures.cnn import cnn
from induced_plugins.architectures.gcn import gcn
from induced_plugins.architectures.glu import glu
from induced_plugins.architectures.mlp import mlp
from induced_plugins.architectures.resnet import resnet
from induced_plugins.architectures.rnn import rnn
from induced_plugins.architectures.transformer import transformer
from induced_plugins.frameworks import FRAMEWORKS
from induced_plugins.likelihoods import LIKELIHOODS
from induced_plugins.priors import PRIORS
from induced_plugins.rules import RULES


@induced.hookimpl
def induced_activations() -> dict[str, Callable[..., Any]]:
    return dict(ACTIVATIONS)


@induced.hookimpl
def induced_architectures() -> dict[str, Callable[..., induced.Layer]]:
    return {
        "mlp": mlp,
        "resnet": resnet,
        "cnn": cnn,
        "rnn": rnn,
        "transformer": transformer,
        "glu": glu,
        "gcn": gcn,
    }


@induced.hookimpl
def induced_priors() -> dict[str, type[induced.Prior]]:
    return dict(PRIORS)


@induced.hookimpl
def induced_likelihoods() -> dict[str, Callable[..., Any]]:
    return dict(LIKELIHOODS)


@induced.hookimpl
def induced_checks() -> dict[str, induced.Rule]:
    return dict(RULES)


@induced.hookimpl
def induced_frameworks() -> dict[str, induced.Framework]:
    return dict(FRAMEWORKS)


@induced.hookimpl
def induced_defaults() -> dict[str, str]:
    return {
        "architecture": "mlp",
        "activation": "tanh",
        "prior": "gaussian",
        "orthogonal prior": "orthogonal",
        "paired prior": "mirrored",
        "likelihood of counts": "negative_binomial",
        "failed rule": "unseen",
    }
