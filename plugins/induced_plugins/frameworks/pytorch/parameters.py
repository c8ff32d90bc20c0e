"""Where a PyTorch model keeps its parameters, and what its own layers say of them."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

from induced import Parameter, WeightUse

ACCESS_CODE = """\
import torch

parameters = dict(model.named_parameters(remove_duplicate=False))
shapes = {path: tuple(parameter.shape) for path, parameter in parameters.items()}


def read(path):
    value = parameters[path].detach().cpu()
    return value.to(torch.promote_types(value.dtype, torch.float32)).numpy()


def write(path, array):
    with torch.no_grad():
        parameters[path].copy_(torch.as_tensor(array))
"""


def tensors_held(path: str, value: Any) -> Iterator[tuple[str, torch.Tensor]]:
    if isinstance(value, torch.Tensor):
        yield path, value
    elif isinstance(value, nn.Module):
        yield from value.named_parameters(path)
    elif isinstance(value, list | tuple | dict):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from tensors_held(f"{path}.{key}", item)


def described(model: nn.Module) -> dict[str, Parameter]:
    """Each real or complex parameter once, under the first of its paths."""
    paths: dict[nn.Parameter, list[str]] = {}
    for path, parameter in model.named_parameters(remove_duplicate=False):
        if parameter.is_floating_point() or parameter.is_complex():
            paths.setdefault(parameter, []).append(path)
    modules, found = dict(model.named_modules(remove_duplicate=False)), {}
    for parameter, (path, *ties) in paths.items():
        owner, _, name = path.rpartition(".")
        shape = () if nn.parameter.is_lazy(parameter) else tuple(parameter.shape)
        use = _declared_use(modules[owner], name, shape)
        found[path] = Parameter(
            shape, parameter.requires_grad, tuple(ties), use, parameter.is_complex()
        )
    return found


def _declared_use(module: Any, name: str, shape: tuple[int, ...]) -> WeightUse | None:
    """The use of a parameter of one of torch.nn's own layers."""
    if isinstance(module, nn.Embedding | nn.EmbeddingBag):
        return WeightUse("weight", 1) if name == "weight" else None
    layers = (
        nn.Linear,
        nn.Bilinear,
        nn.modules.conv._ConvNd,
        nn.RNNBase,
        nn.RNNCellBase,
        nn.MultiheadAttention,
    )
    if not issubclass(type(module), layers):
        return None
    if "weight" in name and len(shape) > 1:
        is_transposed = getattr(module, "transposed", False)
        channels = shape[0] // module.groups if is_transposed else shape[1]
        return WeightUse("weight", channels * math.prod(shape[2:]))
    return WeightUse("bias") if "bias" in name and len(shape) == 1 else None
