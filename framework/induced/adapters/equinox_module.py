"""Equinox modules. Weights are stored as (out, in, ...)."""

import inspect
import math
from collections.abc import Iterator
from typing import Any

import equinox as eqx
import jax

from induced.adapters.library import BATCH_AXIS, Parameter, Tapper, tapping, with_biases


class Equinox:
    def __init__(self, module: Any, state: Any = None) -> None:
        self.module, self.state = module, state
        owners = dict(_submodules(module)).values()
        if state is None and any(isinstance(owner, eqx.nn.StateIndex) for owner in owners):
            self.state = eqx.nn.State(module)
        names = (owner.axis_name for owner in owners if isinstance(owner, eqx.nn.BatchNorm))
        self.axis_name = next(names, BATCH_AXIS)

    def parameters(self, key: jax.Array, example: Any) -> dict[str, Parameter]:
        owners = {"": self.module} | dict(_submodules(self.module))
        found = {}
        for path, value in jax.tree.leaves_with_path(self.module, _is_state):
            if eqx.is_inexact_array(value):
                owner, _, name = _dotted(path).rpartition(".")
                fan_in = _fan_in(owners.get(owner), name, value.shape)
                found[_dotted(path)] = Parameter(value, "weight" if fan_in else "kept", fan_in)
        return with_biases(found)

    def with_values(self, values: dict[str, Any], key: Any = None, example: Any = None) -> Any:
        return jax.tree.map_with_path(
            lambda path, leaf: values.get(_dotted(path), leaf), self.module, is_leaf=_is_state
        )

    def call(self, values: dict[str, Any], x: Any, key: jax.Array | None, tap: Tapper) -> Any:
        module = self.with_values(values)
        if key is None:
            module = jax.tree.map(
                lambda node: eqx.nn.inference_mode(node) if _is_dropout(node) else node,
                module,
                is_leaf=_is_dropout,
            )
        accepted = inspect.signature(type(module).__call__).parameters
        keywords = {"key": jax.random.key(0) if key is None else key} if "key" in accepted else {}
        arguments = [x] if self.state is None else [x, jax.tree.map(lambda v: v, self.state)]
        with tapping(dict(_submodules(module)), tap):
            output = module(*arguments, **keywords)
        return output if self.state is None else output[0]


def _fan_in(owner: Any, name: str, shape: tuple[int, ...]) -> int:
    """0 for what is not a weight."""
    if not name.startswith("weight") or len(shape) < 2 or "Norm" in type(owner).__name__:
        return 0
    if isinstance(owner, eqx.nn.Embedding):
        return 1
    if isinstance(owner, eqx.nn.Conv | eqx.nn.ConvTranspose):
        return math.prod(shape[-owner.num_spatial_dims - 1 :])
    return shape[-1] if isinstance(owner, eqx.nn.Linear) else math.prod(shape[1:])


def _submodules(module: Any, prefix: tuple[Any, ...] = ()) -> Iterator[tuple[str, Any]]:
    def is_inner(node: Any) -> bool:
        return isinstance(node, eqx.Module) and node is not module

    for path, node in jax.tree.leaves_with_path(module, is_inner):
        if is_inner(node):
            yield _dotted(prefix + path), node
            yield from _submodules(node, prefix + path)


def _dotted(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def _is_state(node: Any) -> bool:
    return isinstance(node, eqx.nn.StateIndex)


def _is_dropout(node: Any) -> bool:
    return isinstance(node, eqx.nn.Dropout)
