"""Layers are followed in a call of the whole module, which a `training_step` often goes round.

It may call `self.forward`, or `self.model`, or an encoder and then a decoder. On the borrowed
module, those become one call of the module itself.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from torch import nn

Step = Callable[[Any, Any], Any]


class _Call(NamedTuple):
    module: nn.Module
    arguments: list[Any]
    result: Any


def with_one_call(module: nn.Module, step: Step, tried: Callable[[Step], float]) -> Step:
    """`tried(step)` gives its loss on one batch, and leaves no trace."""
    calls: list[_Call] = []
    loss = tried(functools.partial(_watched, step, calls))
    if any(call.module is module for call in calls):
        return step
    calls.clear()
    through_forward = functools.partial(_through_forward, step)
    tried(functools.partial(_watched, through_forward, calls))
    if any(call.module is module for call in calls):
        return through_forward
    parts = [call.module for call in calls]
    is_chain = all(
        len(later.arguments) == 1 and later.arguments[0] is earlier.result
        for earlier, later in zip(calls, calls[1:])  # noqa: RUF007
    )
    if parts and is_chain and len(set(parts)) == len(parts):
        chained = functools.partial(_chained, step, parts)
        own = vars(module).copy()
        vars(module)["forward"] = _forward_of(parts)
        try:  # the loss may also read what passes between the parts
            is_same = math.isclose(tried(chained), loss, rel_tol=1e-6) or len(parts) == 1
        except Exception:
            is_same = False
        if is_same:
            return chained
        vars(module).pop("forward")
        vars(module).update(own)
    return step


def _watched(step: Step, calls: list[_Call], module: nn.Module, batch: Any) -> Any:
    """Notes the outermost calls of modules that can learn."""
    entered: list[nn.Module] = []

    def leave(part: nn.Module, arguments: Any, keywords: Any, result: Any) -> None:
        entered.pop()
        if not entered:
            calls.append(_Call(part, [*arguments, *keywords.values()], result))

    for part in module.modules():
        if next(part.parameters(), None) is not None:
            part.register_forward_pre_hook(lambda part, _: entered.append(part))
            part.register_forward_hook(leave, with_kwargs=True)
    return step(module, batch)


def _through_forward(step: Step, module: nn.Module, batch: Any) -> Any:
    own = module.forward

    def forward(*arguments: Any, **keywords: Any) -> Any:
        vars(module)["forward"] = own
        try:
            return module(*arguments, **keywords)
        finally:
            vars(module)["forward"] = forward

    vars(module)["forward"] = forward
    try:
        return step(module, batch)
    finally:
        vars(module)["forward"] = own


def _forward_of(parts: list[nn.Module]) -> Callable[..., Any]:
    @functools.wraps(parts[0].forward, updated=())  # whose names tell masks from other inputs
    def forward(*arguments: Any, **keywords: Any) -> Any:
        result = parts[0]._call_impl(*arguments, **keywords)
        for part in parts[1:]:
            result = part._call_impl(result)
        return result

    return forward


def _chained(step: Step, parts: list[nn.Module], module: nn.Module, batch: Any) -> Any:
    """A call of the first part runs them all, and the others pass its result on."""
    for part in parts:
        vars(part)["_compiled_call_impl"] = module.__call__ if part is parts[0] else lambda z: z
    try:
        return step(module, batch)
    finally:
        for part in parts:
            del vars(part)["_compiled_call_impl"]
