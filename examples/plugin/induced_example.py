"""The snake activation, and a network of gated layers. Install with `pip install .`"""

import jax
import jax.numpy as jnp

import induced


def snake(z, frequency=1.0):
    return z + jnp.sin(frequency * z) ** 2 / frequency


class Gated(induced.Layer):
    """One affine map, times the sigmoid of another."""

    width: int
    prior: induced.Prior

    def __call__(self, name, s):
        value = self.prior.affine(f"{name}.value", s, self.width)
        gate = self.prior.affine(f"{name}.gate", s, self.width)
        return value * jax.nn.sigmoid(gate)


def gated(*, depth=6, width=128, outputs=1, activation="snake", prior, cw, cb):
    """A list of cw or cb has one entry a layer; a layer's value and gate share it."""
    *hidden, last = induced.priors(prior, cw, cb, depth)
    blocks = [
        induced.Serial(Gated(width, each), induced.Tap(), induced.Pointwise(activation))
        for each in hidden
    ]
    return induced.Serial(induced.stack(blocks), induced.Dense(outputs, last), induced.Tap())


@induced.hookimpl
def induced_activations():
    return {"snake": snake}


@induced.hookimpl
def induced_architectures():
    return {"gated": gated}
