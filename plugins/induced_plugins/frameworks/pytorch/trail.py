"""What a tensor was made from, where no call was seen: in TorchScript, an extension or `vmap`.

Autograd sees those calls all the same, so its graph leads back to tensors that have nodes.
"""

from collections.abc import Callable
from typing import Any

import torch


class Trail:
    def __init__(self) -> None:
        self._key = object()  # a tensor that the model caches may bear the marks of another pass

    def mark(self, tensor: torch.Tensor, node: Any) -> None:
        """On autograd's own record of the call, which outlives the tensor."""
        if tensor.requires_grad and (step := tensor.grad_fn) is not None:
            step.metadata[self._key, tensor.output_nr] = node  # type: ignore[index]

    def origins(self, tensor: torch.Tensor, node_of_leaf: Callable[[Any], Any]) -> list[Any]:
        """The nearest nodes behind a tensor that is no leaf, the oldest first."""
        step: Any = tensor.grad_fn
        waiting, seen, found = list(step.next_functions), set(), set()
        while waiting:
            step, output = edge = waiting.pop()
            if step is None or edge in seen:
                continue
            seen.add(edge)
            if hasattr(step, "variable"):
                found.add(node_of_leaf(step.variable))
            elif node := step.metadata.get((self._key, output)):
                found.add(node)
            else:
                waiting += step.next_functions
        return sorted(found - {None}, key=lambda node: node.index)
