"""Running a model as in training, but with dropout off."""

import functools
import types
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from induced_plugins.frameworks.pytorch import operations

_QUESTIONS = frozenset(
    ["shape", "size", "dim", "ndim", "dtype", "device", "numel", "is_nested", "is_cuda"]
)


@functools.cache
def opened(func: Any) -> Any:
    """A copy of one of PyTorch's Python functions whose inner calls a mode gets to see."""
    names = func.__globals__ | {"has_torch_function": lambda _: False}
    copy = types.FunctionType(
        func.__code__, names, func.__name__, func.__defaults__, func.__closure__
    )
    copy.__kwdefaults__ = func.__kwdefaults__
    return copy


class Quiet(TorchFunctionMode):
    """`dropout` is the largest share that the model would have dropped."""

    dropout = 0.0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        function, keywords = operations.describe(func), kwargs or {}
        name = function.name
        if name in _QUESTIONS:
            return func(*args, **keywords)
        if "dropout" in name and (p := keywords.get("p", args[1] if len(args) > 1 else 0.5)) < 1:
            self.dropout = max(self.dropout, p * keywords.get("training", True))
            return args[0] if args else keywords["input"]
        if name == "multi_head_attention_forward" or func is torch.autograd.backward:
            with self:
                return opened(func)(*args, **keywords)
        if name == "scaled_dot_product_attention":
            names = "query", "key", "value", "attn_mask", "dropout_p", "is_causal"
            args, keywords = (), dict(zip(names, args)) | keywords | {"dropout_p": 0.0}
        elif function.kind == "recurrent":
            args = [0.0 if isinstance(argument, float) else argument for argument in args]
        return self.call(func, function, args, keywords)

    def call(self, func: Any, function: operations.Function, args: Any, keywords: Any) -> Any:
        return func(*args, **keywords)
