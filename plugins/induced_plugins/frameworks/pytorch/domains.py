"""Checks the arguments of the functions that assert their domain, before they run.

On a GPU a failed assertion ends all use of the card by the process, and the user's model is lost
with it. We try rates that overflow and outputs that the model never gave, so we must look first.
"""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode


class Domains(TorchFunctionMode):
    """Raises the kinds of error that the CPU does."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # Under `vmap` and its like, tensors have no values that could be read.
        if func in _CHECKS and not torch._C._are_functorch_transforms_active():
            given = _SIGNATURES[func].bind(*args, **kwargs or {}).arguments
            if (result := _CHECKS[func](**given)) is not None:
                return result
        return func(*args, **kwargs or {})


def _chances(input: Any, target: Any, reduction: str = "mean", **_: Any) -> Any:
    """NaN gives NaN, as in any other loss, so that an overflow can be named."""
    if input.isnan().any():
        return functional.mse_loss(input, target, reduction=reduction)
    for name, tensor in ("outputs", input), ("targets", target):
        if not ((tensor >= 0) & (tensor <= 1)).all():
            raise RuntimeError(
                f"binary cross entropy takes {name} between 0 and 1, but these run from "
                f"{tensor.min().item():.3g} to {tensor.max().item():.3g}"
            )
    return None


def _classes(input: Any, target: Any, ignore_index: int = -100, **_: Any) -> None:
    if input.ndim and not target.is_floating_point():
        counted = target.long()[target.long() != ignore_index]
        _require_below(input.shape[input.ndim > 1], counted, "the targets hold the class")


def _rows(input: Any, weight: Any, **_: Any) -> None:
    if not (input.is_floating_point() or input.is_nested):
        _require_below(len(weight), input, "an embedding is asked for the row")


def _require_below(count: int, indices: Any, words: str) -> None:
    if (is_outside := (indices < 0) | (indices >= count)).any():
        raise IndexError(
            f"{words} {indices[is_outside][0].item()}, but there are only {count}, counted from 0"
        )


_CHECKS: dict[Any, Callable[..., Any]] = {
    functional.binary_cross_entropy: _chances,
    functional.cross_entropy: _classes,
    functional.nll_loss: _classes,
    functional.embedding: _rows,
}
_SIGNATURES = {func: inspect.signature(func) for func in _CHECKS}
