"""Running a user's model without leaving a trace on it."""

import contextlib
import copy
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import nn


def _devices(model: nn.Module) -> list[torch.device]:
    tensors = itertools.chain(model.parameters(), model.buffers())
    return list({tensor.device for tensor in tensors if tensor.device.type != "cpu"})


@contextlib.contextmanager
def seeded(seed: int, devices: list[torch.device]) -> Iterator[None]:
    """Seeds the generators of the CPU and of these devices, and restores them afterwards."""
    kind = devices[0].type if devices else "cpu"
    with torch.random.fork_rng(devices, device_type=kind):
        torch.default_generator.manual_seed(seed)
        if devices:
            state = torch.Generator(devices[0]).manual_seed(seed).get_state()
            for device in devices:
                torch.get_device_module(kind).set_rng_state(state, device)
        yield


@contextlib.contextmanager
def borrowed(
    model: nn.Module, stand_ins: Mapping[nn.Parameter, nn.Parameter], seed: int
) -> Iterator[Callable[[torch.Tensor], None]]:
    """Meanwhile the model has these stand-ins for its parameters, and copies of its buffers, hooks
    and other containers. Afterwards each module has exactly the attributes that it had.

    A stand-in may share the memory of its parameter. Yields a function to call with any tensor
    that is about to be written to, so that such memory can be put back.
    """
    saved = [(module, dict(vars(module))) for module in model.modules()]
    buffers = {buffer: buffer.detach().clone() for buffer in model.buffers()}
    shared = {p.untyped_storage().data_ptr(): p for p in stand_ins if not p.is_sparse}
    backups: dict[nn.Parameter, torch.Tensor] = {}

    def protect(tensor: torch.Tensor) -> None:
        if tensor.is_sparse or torch._C._functorch.is_functorch_wrapped_tensor(tensor):
            return  # it has no memory to ask about
        parameter = shared.get(tensor.untyped_storage().data_ptr())
        if parameter is not None and parameter not in backups:
            backups[parameter] = parameter.detach().clone()

    try:
        for module, _ in saved:
            own = vars(module)
            for name, value in own.items():
                if isinstance(value, dict | list | set) and type(value).__module__ in (
                    "builtins",
                    "collections",
                ):
                    own[name] = value.copy()
            if isinstance(own["_parameters"], dict):  # TorchScript keeps its own out of reach
                own["_parameters"] |= {
                    k: stand_ins[p] for k, p in own["_parameters"].items() if p is not None
                }
                own["_buffers"] |= {
                    k: buffers[b] for k, b in own["_buffers"].items() if b is not None
                }
        with seeded(seed, _devices(model)):
            yield protect
    finally:
        for module, attributes in saved:
            vars(module).clear()
            vars(module).update(attributes)
        for parameter, backup in backups.items():
            parameter.data.copy_(backup)


def copy_of(model: nn.Module) -> nn.Module:
    """A deep copy, also of what refuses one: a computed tensor such as `weight_norm` leaves, and
    a lazy buffer."""
    ready: dict[int, Any] = {
        id(value): value.detach().clone()
        for module in model.modules()
        for value in vars(module).values()
        if isinstance(value, torch.Tensor) and not value.is_leaf
    }
    for buffer in filter(nn.parameter.is_lazy, model.buffers()):
        ready[id(buffer)] = nn.UninitializedBuffer(device=buffer.device, dtype=buffer.dtype)  # type: ignore[call-arg]
    # With autograd on, TorchScript's copies would pass their gradients on to the originals.
    with torch.no_grad():
        copied = copy.deepcopy(model, ready)
    for own, new in zip(model.parameters(), copied.parameters()):
        new.requires_grad = own.requires_grad
    return copied
