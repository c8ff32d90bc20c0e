"""Flax NNX and Linen modules. Kernels are stored as (..., in, out)."""

import math
from typing import Any

import jax
import numpy as np
from flax import linen, nnx, traverse_util

from induced.adapters.library import BATCH_AXIS, Parameter, Tapper, dotted, tapping, with_biases


class NNX:
    axis_name = BATCH_AXIS

    def __init__(self, module: Any, batched: bool) -> None:
        self.batched = batched
        self.owners = {dotted(path): owner for path, owner in nnx.iter_modules(module)}
        parts: Any = nnx.split(module, nnx.Param, ...)
        self.structure, params, rest = parts
        # Plain arrays: NNX variables belong to the trace that made them, and to the user.
        self.leaves, self.states = jax.tree.flatten((params, rest))
        self.values = {dotted(path): v.get_value() for path, v in nnx.to_flat_state(params)}

    def parameters(self, key: jax.Array, example: Any) -> dict[str, Parameter]:
        return _classified({p: v for p, v in self.values.items() if v is not None}, self.owners)

    def with_values(self, values: dict[str, Any], key: Any = None, example: Any = None) -> Any:
        params, rest = jax.tree.unflatten(self.states, self.leaves)
        for path, variable in nnx.to_flat_state(params):
            variable.set_value(values.get(dotted(path)))
        return nnx.merge(self.structure, params, rest)

    def call(self, values: dict[str, Any], x: Any, key: jax.Array | None, tap: Tapper) -> Any:
        module = self.with_values(values)
        inner = {dotted(path): owner for path, owner in nnx.iter_modules(module) if path}
        for owner in inner.values():
            if isinstance(owner, nnx.BatchNorm) and not self.batched:
                owner.axis_name = BATCH_AXIS
            if isinstance(owner, nnx.Dropout) and key is None:
                owner.deterministic = True
        streams = [node for _, node in nnx.iter_graph(module) if isinstance(node, nnx.RngKey)]
        if key is not None:
            for i, stream in enumerate(streams):
                stream.set_value(jax.random.fold_in(key, i))
        with tapping(inner, tap):
            return module(x)


class Linen:
    axis_name = BATCH_AXIS

    def __init__(self, module: Any, batched: bool, variables: Any = None) -> None:
        if module.scope is not None:
            module, variables = module.unbind()
        self.module, self.batched, self.variables = module, batched, variables

    def parameters(self, key: jax.Array, example: Any) -> dict[str, Parameter]:
        variables, owners = self._initialised(key, example)
        return _classified(traverse_util.flatten_dict(variables.get("params", {}), sep="."), owners)

    def with_values(self, values: dict[str, Any], key: jax.Array, example: Any) -> Any:
        params = traverse_util.unflatten_dict(values, sep=".")
        return self._initialised(key, example)[0] | {"params": params}

    def call(self, values: dict[str, Any], x: Any, key: jax.Array | None, tap: Tapper) -> Any:
        def intercept(method: Any, arguments: Any, keywords: Any, context: Any) -> Any:
            owner = context.module
            if context.method_name != "__call__":
                return method(*arguments, **keywords)
            if isinstance(owner, linen.Dropout) and key is None:
                return arguments[0]
            if isinstance(owner, linen.BatchNorm) and not self.batched:
                object.__setattr__(owner, "axis_name", BATCH_AXIS)
            output = method(*arguments, **keywords)
            return tap(dotted(owner.path), output) if owner.path else output

        variables = self.with_values(values, jax.random.key(0), x)
        rngs = {} if key is None else {"dropout": key}
        with linen.intercept_methods(intercept):
            return self.module.apply(variables, x, rngs=rngs, mutable=True)[0]

    def _initialised(self, key: jax.Array, example: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        owners = {}

        def note(method: Any, arguments: Any, keywords: Any, context: Any) -> Any:
            if context.module.scope is not None:
                owners[dotted(context.module.path)] = context.module
            return method(*arguments, **keywords)

        with linen.intercept_methods(note):
            variables = self.module.init({"params": key, "dropout": key}, example)
        return dict(linen.unbox(self.variables or variables)), owners


def _classified(values: dict[str, Any], owners: dict[str, Any]) -> dict[str, Parameter]:
    found = {}
    for path, value in values.items():
        owner, _, name = path.rpartition(".")
        fan_in = _fan_in(owners.get(owner), name, value.shape)
        found[path] = Parameter(value, "weight" if fan_in else "kept", fan_in)
    return with_biases(found)


def _fan_in(owner: Any, name: str, shape: tuple[int, ...]) -> int:
    """0 for what is not a weight, or whose input axes cannot be told."""
    if name == "embedding":
        return 1
    if name != "kernel" or len(shape) < 2:
        return 0
    if isinstance(owner, nnx.LinearGeneral):
        return math.prod(owner.in_features)
    if isinstance(owner, linen.DenseGeneral):
        outputs = np.size(owner.features)
        return math.prod(shape[-outputs - np.size(owner.axis) : -outputs])
    if hasattr(owner, "kernel_size") and not isinstance(owner, linen.ConvLocal):
        channels = shape[-1] if getattr(owner, "transpose_kernel", False) else shape[-2]
        return int(np.prod(owner.kernel_size)) * channels
    is_dense = isinstance(owner, nnx.Linear | linen.Dense | linen.ConvLocal)
    return shape[-2] if is_dense or len(shape) == 2 else 0
