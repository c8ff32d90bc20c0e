"""Reductions of a signal, inside jit, that neither overflow nor vanish before the signal does."""

import jax
import jax.numpy as jnp
import numpy as np


def rescaled(z: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Each row flattened and divided by its largest magnitude, and that magnitude."""
    z = z.reshape(len(z), -1).astype(jnp.result_type(z, np.float32))
    tiny = np.finfo(z.dtype).tiny
    size = jnp.clip(jnp.abs(z).max(axis=1), tiny, 1 / tiny)
    return z / size[:, None], size


def log_norm_squared(z: jax.Array) -> jax.Array:
    unit, size = rescaled(z)
    return jnp.log((unit**2).sum(axis=1)) + 2 * jnp.log(size)


def signal_statistics(z: jax.Array) -> dict[str, jax.Array]:
    """By row: log moments over its entries, and how it compares with the row before it."""
    unit, size = rescaled(z)
    other, other_size = jnp.roll(unit, 1, axis=0), jnp.roll(size, 1)
    larger = jnp.maximum(size, other_size)
    # From the difference itself: 1 - correlation would lose the digits that matter.
    gap = unit * (size / larger)[:, None] - other * (other_size / larger)[:, None]
    return {
        "log_second": jnp.log((unit**2).mean(axis=1)) + 2 * jnp.log(size),
        "log_fourth": jnp.log((unit**4).mean(axis=1)) + 4 * jnp.log(size),
        "log_gap": jnp.log((gap**2).mean(axis=1)) + 2 * jnp.log(larger),
        "shape": jnp.array([unit.shape[1], z.ndim], np.int32),
    }


def output_statistics(f: jax.Array, factor: jax.Array | None) -> dict[str, jax.Array]:
    """f, and its variance given the earlier layers where the last one is Gaussian."""
    return {"f": f} if factor is None else {"f": f, "log_variance": log_norm_squared(factor)}
