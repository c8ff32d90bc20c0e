"""What `fit` would train a compiled model with."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

import keras

from induced_plugins.frameworks.keras3.backend import ADAPTER, Refusal
from induced_plugins.frameworks.keras3.losses import CompiledLoss, Weighted, compiled_step


def setup(model: Any, given: dict[str, Any]) -> contextlib.AbstractContextManager[Any] | None:
    if not ADAPTER.accepts(model) or ADAPTER is Refusal:
        return None
    x, has_targets = given["x"], given["y"] is not None
    if isinstance(x, list) and len(getattr(model, "inputs", None) or ()) != 1 and _are_arrays(x):
        x = tuple(x)  # several inputs
    elif given["is_loader"] or isinstance(x, keras.utils.PyDataset):
        x, has_targets = x if given["step"] else _Batches(x), True
    brought = {"x": x}
    if not getattr(model, "compiled", False):
        return contextlib.nullcontext(brought)
    if _overrides(model, "train_step"):
        note = "The model's own train_step was not run. To try its loss, pass step=."
        return contextlib.nullcontext(brought | {"notes": [note] * (not given["step"])})
    if _overrides(model, "compute_loss") or model._compile_loss is None:
        brought["step"] = compiled_step
    elif has_targets:
        brought["loss"] = CompiledLoss(model._compile_loss)
    if model.optimizer is not None and (len(brought) > 1 or given["loss"] or given["step"]):
        brought["optimizer"] = model.optimizer
    return contextlib.nullcontext(brought)


def _are_arrays(x: list[Any]) -> bool:
    return all(len(getattr(part, "shape", ())) > 0 for part in x) and len(set(map(len, x))) == 1


def _overrides(model: Any, method: str) -> bool:
    return getattr(type(model), method) is not getattr(keras.Model, method)


class _Batches:
    """A loader's items as Keras reads them: x, (x,), (x, y) or (x, y, sample weights)."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        if name in ("batch_size", "generator", "sampler"):
            return getattr(self._loader, name)
        raise AttributeError(name)

    def __iter__(self) -> Iterator[Any]:
        items = self._loader
        if isinstance(items, keras.utils.PyDataset):
            count = items.num_batches
            items = map(items.__getitem__, itertools.count() if count is None else range(count))
        for item in items:
            x, y, weights = keras.utils.unpack_x_y_sample_weight(item)
            x = tuple(x) if isinstance(x, list) else x
            yield (x,) if y is None else (x, y if weights is None else Weighted(y, weights))
