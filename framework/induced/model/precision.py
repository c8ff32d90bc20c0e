"""Casting x and a network's numbers to the precision of a computation."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from induced.core.arrays import Array
from induced.core.errors import InducedError
from induced.model.layers import Layer


def in_precision(values: Array, dtype: Any, keep_integers: bool = False) -> Array:
    """As floats of that dtype, or integers as wide. JAX's own cast wraps around in silence."""
    floats = np.dtype(dtype)
    if keep_integers and values.dtype.kind in "iu":
        kind = np.dtype(f"{values.dtype.kind}{min(values.itemsize, floats.itemsize)}")
        largest: float = np.iinfo(kind).max
    else:
        kind, largest = floats, float(np.finfo(floats).max)
    size = max(values.max().item(), -values.min().item()) if values.size else 0
    if largest < size < np.inf:
        raise InducedError(
            f"x or the network holds {size:.3g}, and {kind} ends at {largest:.3g}. "
            "Rescale it, or compute in 64 bits: dtype='float64', or jax.enable_x64."
        )
    return values.astype(kind, copy=False)


def in_dtype(root: Layer, x: Array, dtype: str) -> tuple[Layer, Array]:
    """The network's numbers and x, as NumPy arrays of the precision to draw in."""

    def cast(leaf: Any) -> Any:
        if isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            return leaf
        leaf = np.asarray(leaf)
        is_real = jnp.issubdtype(leaf.dtype, np.floating) or leaf.dtype.kind in "iu"
        return in_precision(leaf, dtype, keep_integers=True) if is_real else leaf

    x = in_precision(x, dtype, root.takes_integers)
    return jax.tree.map(cast, root.prepared(x)), x
