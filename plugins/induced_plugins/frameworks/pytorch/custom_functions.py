"""What runs inside an `autograd.Function`, such as a reentrant checkpoint or a quantiser.

Autograd is off in there, and yet gradients pass, by the function's own backward. A checkpoint's
backward calls the same operations on the same operands again, which is how they are recognised.
"""

from collections import defaultdict, deque
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

Call = tuple[Any, ...]  # an operation's name, and the nodes of its operands


def is_inside_function() -> bool:
    """`no_grad` leaves forward-mode autograd on, and a function's forward does not."""
    return not (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())


class FunctionWatch(TorchFunctionMode):
    has_met_one = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.has_met_one |= is_inside_function()
        return func(*args, **(kwargs or {}))


class CustomFunctions:
    def __init__(self) -> None:
        self.nodes: set[Any] = set()
        self._calls: dict[Call, deque[list[Any]]] = defaultdict(deque)

    def note(self, call: Call, results: list[Any]) -> None:
        self.nodes.update(results)
        self._calls[call].append(results)

    def recall(self, call: Call) -> list[Any]:
        """The nodes that this call gave the first time, if it was made."""
        if earlier := self._calls.get(call):
            earlier.rotate(-1)  # a checkpoint within another makes its calls a third time
            return earlier[-1]
        is_handed_in = call[0] in ("detach", "requires_grad", "view_as")
        return list(call[1:2]) if is_handed_in else []
