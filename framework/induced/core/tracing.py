"""Tracing a function, and telling whether two traces compute the same."""

import hashlib
import re
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal


def trace_anew(fn: Callable[..., Any], *arguments: Any) -> ClosedJaxpr:
    """A trace of what `fn` computes now, which shares no NumPy array with it.

    JAX remembers traces by function. It also remembers its cast of an array while any trace
    holds that, whatever has since become of the array's values or of the precision.
    """
    traced = jax.make_jaxpr(lambda *given: fn(*given))(*arguments)
    consts = [np.array(c) if isinstance(c, np.ndarray) else c for c in traced.consts]
    return ClosedJaxpr(traced.jaxpr, consts)


def digest(traced: ClosedJaxpr) -> str:
    """Equal for two traces just if they have the same operations on the same constants."""
    # Rules for derivatives and batching are printed with their addresses, which are new each time.
    total = hashlib.sha256(re.sub(" at 0x[0-9a-fA-F]+", "", str(traced)).encode())
    for value in _constants(traced):
        if isinstance(value, jax.core.Tracer):
            total.update(str(id(value)).encode())
        else:
            is_key = isinstance(value, jax.Array) and jax.numpy.issubdtype(
                value.dtype, jax.dtypes.prng_key
            )
            with jax.core.eval_context():
                total.update(np.asarray(jax.random.key_data(value) if is_key else value).tobytes())
    return total.hexdigest()


def _constants(part: Any) -> Iterator[Any]:
    """The values that the printed form of a trace leaves out or rounds."""
    if isinstance(part, tuple | list):
        for item in part:
            yield from _constants(item)
    elif isinstance(part, Literal):
        yield part.val
    elif isinstance(part, Jaxpr | ClosedJaxpr):
        yield from getattr(part, "consts", ())
        body = getattr(part, "jaxpr", part)
        yield from _constants([[*step.invars, *step.params.values()] for step in body.eqns])
        yield from _constants(body.outvars)
