"""What XLA is told about code that runs on a thread for each core. Other devices ignore it."""

from typing import Any

from jax.extend.core import Jaxpr, subjaxprs

# jaxlib 0.10.2 calls its 512-bit arctangent with the wrong convention, and gets whatever lay in
# memory. The other inverse trigonometric functions are lowered to the same operation.
_NOT_ON_WIDE_VECTORS = {"atan", "atan2", "asin", "acos"}


def on_one_core(wide_vectors: bool, is_brief: bool = False) -> dict[str, Any]:
    """Splitting single operations over cores would only add waiting. Unless told, XLA also leaves
    half of a 512-bit vector unused."""
    options: dict[str, Any] = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}
    if is_brief:  # it compiles a fifth sooner, and runs a twentieth slower at most
        options["xla_backend_optimization_level"] = 1
    return options | {"xla_cpu_prefer_vector_width": 512} if wide_vectors else options


def suits_wide_vectors(traced: Jaxpr) -> bool:
    is_clear = all(step.primitive.name not in _NOT_ON_WIDE_VECTORS for step in traced.eqns)
    return is_clear and all(map(suits_wide_vectors, subjaxprs(traced)))
