"""What XLA is told about code that runs on a thread for each core. Other devices ignore it."""

from collections.abc import Iterator
from typing import Any

from jax.extend.core import Jaxpr, subjaxprs

# jaxlib 0.10.2 calls its 512-bit arctangent with the wrong convention, and gets whatever lay in
# memory. The other inverse trigonometric functions are lowered to the same operation.
_NOT_ON_WIDE_VECTORS = {"atan", "atan2", "asin", "acos"}


def on_one_core(wide_vectors: bool, level: int | None = None) -> dict[str, Any]:
    """Splitting single operations over cores would only add waiting. Unless told, XLA also leaves
    half of a 512-bit vector unused.

    At `level` 1 it compiles a fifth sooner, and runs a twentieth slower at most. At 0 it compiles
    in a third of the time, and runs four times slower.
    """
    options: dict[str, Any] = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}
    if level is not None:
        options["xla_backend_optimization_level"] = level
    return options | {"xla_cpu_prefer_vector_width": 512} if wide_vectors else options


def primitives_in(traced: Jaxpr) -> Iterator[str]:
    yield from (step.primitive.name for step in traced.eqns)
    for inner in subjaxprs(traced):
        yield from primitives_in(inner)


def suits_wide_vectors(traced: Jaxpr) -> bool:
    return _NOT_ON_WIDE_VECTORS.isdisjoint(primitives_in(traced))
