"""A copy of a Keras object, attribute by attribute.

Keras's own copy saves and loads. That needs a `get_config` in every layer, loses what a lambda
closes over, and draws new seeds.
"""

import collections
import copy
import re
import sys
from typing import Any

import jax

from induced_plugins.frameworks.references import Copies, redirected

_CONTAINERS = (collections.OrderedDict, dict, list, set)
_COMPILED = ("train_function", "test_function", "predict_function")  # which run the original
_NODE_KEY = re.compile(r"^\d+(?=_ib-\d+$)")


def copy_of(root: Any, known: Copies | None = None) -> Any:
    """`known` has copies to use as they are."""
    copies, originals, waiting = dict(known or {}), list[Any](), [root]
    while waiting:  # without recursion, since a model's graph may be deep
        if id(value := waiting.pop()) in copies:
            continue
        if isinstance(value, tuple):
            waiting += value
        elif (new := _blank(value)) is not None:
            copies[id(value)] = new
            if not (_is_torch(value, "Tensor") or isinstance(value, jax.Array)):
                originals.append(value)
                waiting += getattr(value, "__dict__", {}).values()
                waiting += value if isinstance(value, _CONTAINERS) else ()
                waiting += value.values() if isinstance(value, dict) else ()
    ids = {own: id(new) for own, new in copies.items()}

    def copied(value: Any) -> Any:
        if type(value) is int:  # Keras keeps track of variables and layers by their ids
            return ids.get(value, value)
        if type(value) is str:
            return _NODE_KEY.sub(lambda found: str(copied(int(found[0]))), value)
        if isinstance(value, tuple):
            return tuple.__new__(type(value), map(copied, value)) if _is_plain(value) else value
        return redirected(value, copies)

    for own in originals:
        new = copies[id(own)]
        for name, value in getattr(own, "__dict__", {}).items():
            vars(new)[name] = None if name in _COMPILED else copied(value)
        # By the methods of the base, since Keras's own would track each item again.
        base: Any = next((kind for kind in _CONTAINERS if isinstance(own, kind)), None)
        for item in own if base else ():
            if isinstance(own, dict):
                base.__setitem__(new, copied(item), copied(own[item]))
            else:
                (list.append if base is list else set.add)(new, copied(item))
    return copied(root)


def _blank(value: Any) -> Any:
    """An empty object of its class, an array's copy, or None for what is shared."""
    if _is_torch(value, "Tensor"):
        return copy.deepcopy(value) if value.is_leaf else value.detach().clone()
    if isinstance(value, jax.Array):  # `fit` donates the buffers of the model that it trains
        return jax.device_put(value, may_alias=False)
    if isinstance(value, collections.defaultdict):
        return collections.defaultdict(value.default_factory)
    if base := next((kind for kind in _CONTAINERS if isinstance(value, kind)), None):
        return base.__new__(type(value))
    is_keras = any(kind.__module__.startswith("keras.") for kind in type(value).__mro__)
    return object.__new__(type(value)) if is_keras or _is_torch(value, "nn.Module") else None


def _is_plain(value: tuple[Any, ...]) -> bool:
    return type(value) is tuple or hasattr(value, "_fields")


def _is_torch(value: Any, name: str) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(
        value, torch.Tensor if name == "Tensor" else torch.nn.Module
    )
