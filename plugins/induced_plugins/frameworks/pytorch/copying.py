"""A copy of a model that can be trained in its place."""

import copy
from collections.abc import Iterable
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from induced import InducedError
from induced_plugins.frameworks.pytorch.borrowing import EXCLUSIVE
from induced_plugins.frameworks.pytorch.observer import tensors_in
from induced_plugins.frameworks.references import Copies, redirect_functions

_WAY_OUT = "Pass inplace=True, which mends the model itself."


def copy_of(model: nn.Module) -> nn.Module:
    """A deep copy, with what `copy.deepcopy` drops, shares or refuses."""
    with EXCLUSIVE:
        copies = _refused_by_deepcopy(model)
        try:
            # With autograd on, TorchScript's copies would pass their gradients on to the originals.
            with torch.no_grad():
                copied = copy.deepcopy(model, copies)
        except (TypeError, RuntimeError, copy.Error) as error:
            raise InducedError(f"The model cannot be copied: {error}. {_WAY_OUT}") from error
        for own, new in zip(model.modules(), copied.modules()):
            if compiled := vars(own).get("_compiled_call_impl"):
                new._compiled_call_impl = compiled
        pairs = list(zip(model.parameters(), copied.parameters()))
        for own_parameter, parameter in pairs:
            parameter.requires_grad = own_parameter.requires_grad
            parameter.__dict__ = vars(own_parameter) | vars(parameter)
        # Under its own id the memo holds the originals, so that nothing else takes their ids.
        for made in [made for key, made in copies.items() if key != id(copies)]:
            holder = made if isinstance(made, dict | list) else getattr(made, "__dict__", None)
            if isinstance(holder, dict | list):
                redirect_functions(holder, copies)
        for pair in pairs:
            _copy_hooks(*pair, copies)
    return copied


def _refused_by_deepcopy(model: nn.Module) -> Copies:
    """Computed tensors, such as `weight_norm` leaves, and lazy buffers."""
    copies: Copies = {
        id(value): value.detach().clone()
        for module in model.modules()
        for value in tensors_in(vars(module))
        if not value.is_leaf
    }
    for buffer in filter(nn.parameter.is_lazy, model.buffers()):
        copies[id(buffer)] = nn.UninitializedBuffer(device=buffer.device, dtype=buffer.dtype)  # type: ignore[call-arg]
    return copies


def _copy_hooks(own: Any, new: Any, copies: Copies) -> None:
    if nn.parameter.is_lazy(own):
        return
    new.requires_grad = own.is_floating_point() or own.is_complex()  # a hook needs that
    for given, register in (
        (own._backward_hooks, new.register_hook),
        (own._post_accumulate_grad_hooks, new.register_post_accumulate_grad_hook),
    ):
        hooks = list((given or {}).values())
        redirect_functions(hooks, copies)
        for hook in hooks:
            register(hook)
    new.requires_grad = own.requires_grad


class Refusing(TorchFunctionMode):
    """Stops a copy before it uses one of these tensors of the original, given with their paths."""

    def __init__(self, originals: Iterable[tuple[str, torch.Tensor]]) -> None:
        super().__init__()
        self._paths = {id(tensor): path for path, tensor in originals}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        for tensor in tensors_in([args, kwargs or {}]):
            if path := self._paths.get(id(tensor)):
                raise InducedError(
                    f"A copy of the model would still use the original's {path}, which its code "
                    f"reaches from outside the model. {_WAY_OUT}"
                )
        return func(*args, **(kwargs or {}))
