"""The collapsed draw of an affine map.

Given the signals S, each output neuron is an independent Gaussian vector over the rows, with
covariance A A^T for A = [sqrt(variance) S, sqrt(cb)]. So it is R^T noise, where A^T = Q R.
QR never forms A A^T, which would lose half the digits of the distance between close rows.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_batching import sequential_vmap


def affine(s: jax.Array, variance: Any, cb: Any, noise: jax.Array) -> jax.Array:
    """A draw of b + W s along the last axis, from standard normals of shape (rows, width)."""
    a = augmented(s.reshape(len(noise), -1).astype(noise.dtype), variance, cb)
    return jnp.matmul(factor(a), noise).reshape(*s.shape[:-1], -1)


def augmented(signals: jax.Array, variance: Any, cb: Any) -> jax.Array:
    """A, whose Gram matrix is the covariance of one neuron of the next layer."""
    bias = jnp.full((len(signals), 1), jnp.sqrt(cb), signals.dtype)
    return jnp.concatenate([jnp.sqrt(variance) * signals, bias], axis=1)


def factor(a: jax.Array) -> jax.Array:
    """L with L L^T = A A^T."""
    if len(a) > 1:
        return jnp.asarray(_factor_by_qr(a))
    # One row: its norm, rescaled so that the squares neither overflow nor vanish.
    scale = jnp.clip(jnp.abs(a).max(), np.finfo(a.dtype).tiny, 1 / np.finfo(a.dtype).tiny)
    return scale * jnp.sqrt(jnp.square(a / scale).sum(axis=1, keepdims=True))


# One draw at a time: two threads inside a batched QR can deadlock, and `cond` stays a branch.
@sequential_vmap  # type: ignore[untyped-decorator]
def _factor_by_qr(a: jax.Array) -> jax.Array:
    lower = _lower(a)
    resolution = 1000 * np.finfo(a.dtype).eps * jnp.abs(lower).max(axis=1)
    independent = jnp.all(jnp.diagonal(lower) > resolution)  # false for NaN too
    result: jax.Array = lax.cond(independent, lambda: lower, lambda: _factor_with_care(a))
    return result


def _lower(a: jax.Array) -> jax.Array:
    lower = jnp.linalg.qr(a.T, mode="r").T
    # With a positive diagonal, the factor does not flip when a rounding error changes a sign.
    return lower * jnp.where(jnp.diagonal(lower) < 0, -1, 1).astype(a.dtype)


def _factor_with_care(a: jax.Array) -> jax.Array:
    """Real weights keep equal rows equal and opposite rows opposite, to the last bit, and keep
    an overflow to its own row. QR does neither, and a chaotic network magnifies the difference.
    """
    finite = jnp.isfinite(a).all(axis=1)
    original, sign = _originals(a)
    is_original = original == jnp.arange(len(a))
    lower = _lower(jnp.where((finite & is_original)[:, None], a, 0))
    return jnp.where(finite[:, None], sign[:, None] * lower[original], jnp.nan)


def _originals(a: jax.Array) -> tuple[jax.Array, jax.Array]:
    """For each row, the first row that it equals up to a sign, and that sign."""
    bits = lax.bitcast_convert_type(jnp.abs(a).astype(np.float32), np.uint32)
    mixed = (bits + lax.iota(np.uint32, a.shape[1])[None]) * np.uint32(0x9E3779B1)
    mixed = ((mixed ^ (mixed >> 15)) * np.uint32(0x85EBCA6B)).astype(np.int32)
    # A hash that is odd in the row proposes the match, and a full comparison confirms it.
    digest = jnp.abs((jnp.sign(a).astype(np.int32) * mixed).sum(axis=1, dtype=np.int32))
    candidate = jnp.argmax(digest[:, None] == digest[None], axis=1)
    equal = (a == a[candidate]).all(axis=1)
    opposite = (a == -a[candidate]).all(axis=1) & ~equal
    original = jnp.where(equal | opposite, candidate, jnp.arange(len(a)))
    return original, jnp.where(opposite, -1, 1).astype(a.dtype)
