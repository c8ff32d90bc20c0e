"""How much of a sequence's first step is left in the output, beside its last."""

import jax
import jax.numpy as jnp
import numpy as np

from induced.core.arrays import Array
from induced.model.layers import Layer
from induced.model.precision import in_dtype
from induced.montecarlo.gradients import BY_WEIGHTS, signed_sum
from induced.sampling.draw import DrawPass
from induced.sampling.random import RandomNumbers, draw_keys, seed_words
from induced.sampling.sampler import plan_of

_DRAWS = 8


def log_memory(root: Layer, x: Array, seed: int) -> float:
    """The squared gradient in x's first position over that in its last, in a typical draw."""
    arguments = *in_dtype(root, x, "float32"), seed_words(seed)
    computation = plan_of(root, x, BY_WEIGHTS).computation
    squares = np.array(
        [_one_draw(*arguments, np.array([n, 0], np.int32), computation) for n in range(_DRAWS)],
        float,
    )
    with np.errstate(all="ignore"):
        return float(np.median(np.log(squares[:, 0]) - np.log(squares[:, -1])))


@jax.jit(static_argnums=4)
def _one_draw(
    root: Layer, x: jax.Array, seed: jax.Array, place: jax.Array, computation: str
) -> jax.Array:
    """`computation` only keys the cache, as a layer may read what has changed since."""
    source = RandomNumbers(draw_keys(seed, jnp.int32(0), place[0]), place[1])

    def output(x: jax.Array) -> jax.Array:
        return signed_sum(DrawPass(source, "float32", may_collapse=False).run(root, "layer1", x))

    return jnp.asarray((jax.grad(output)(x) ** 2).sum(axis=(0, 2)))
