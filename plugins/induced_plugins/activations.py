"""Activations. Each keeps NaN, so that an overflow is never hidden."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from induced import Activation


def perceptron(z: Array) -> Array:
    return jnp.heaviside(z, 1.0)


def scale_invariant(z: Array, positive: float = 1.0, negative: float = 0.0) -> Array:
    return jnp.where(z >= 0, positive, negative) * z


def linear(z: Array) -> Array:
    return z


def leaky_relu(z: Array, slope: float = 0.01) -> Array:
    return scale_invariant(z, 1.0, slope)


def gelu(z: Array) -> Array:
    return jax.nn.gelu(z, approximate=False)


ACTIVATIONS: dict[str, Callable[..., Any]] = {
    "perceptron": Activation(perceptron, kinks=(0.0,)),
    "sigmoid": jax.nn.sigmoid,
    "tanh": jnp.tanh,
    "sin": jnp.sin,
    "scale_invariant": Activation(scale_invariant, kinks=(0.0,)),
    "linear": linear,
    "relu": Activation(jax.nn.relu, kinks=(0.0,)),
    "leaky_relu": Activation(leaky_relu, kinks=(0.0,)),
    "softplus": jax.nn.softplus,
    "swish": jax.nn.silu,
    "silu": jax.nn.silu,
    "gelu": gelu,
    "erf": jax.scipy.special.erf,
    "abs": Activation(jnp.abs, kinks=(0.0,)),
    "elu": Activation(jax.nn.elu, kinks=(0.0,)),
    "selu": Activation(jax.nn.selu, kinks=(0.0,)),
    "mish": jax.nn.mish,
}
