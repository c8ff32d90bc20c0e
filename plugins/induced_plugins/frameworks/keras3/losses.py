"""Keras's losses, which take their targets first, as `loss(output, y)` and `step(model, batch)`."""

import inspect
from typing import Any, NamedTuple

import keras

from induced_plugins.frameworks.keras3.copying import copy_of


class Weighted(NamedTuple):
    """Targets, with their sample weights."""

    y: Any
    weights: Any


class Penalised(NamedTuple):
    """A result, with the sum of what regularisers and `add_loss` add to the loss."""

    output: Any
    penalty: Any


class CompiledLoss:
    def __init__(self, loss: Any) -> None:
        self._loss = loss

    def __call__(self, result: Any, y: Any) -> Any:
        output, penalty = result if isinstance(result, Penalised) else (result, 0.0)
        y, weights = y if isinstance(y, Weighted) else (y, None)
        return (
            copy_of(self._loss)(y, output, weights) + penalty
        )  # it builds itself, and keeps means


def as_loss(loss: Any) -> Any:
    """One that the user passes is `loss(output, y)`, unless it is Keras's own."""
    if isinstance(loss, keras.losses.Loss):
        return CompiledLoss(loss)
    is_keras = inspect.isfunction(loss) and loss.__module__.startswith("keras.")
    return CompiledLoss(lambda y, output, _: loss(y, output)) if is_keras else loss


def compiled_step(model: Any, batch: Any) -> Any:
    x, y, _ = keras.utils.unpack_x_y_sample_weight(batch)
    y, weights = y if isinstance(y, Weighted) else (y, None)
    return model.compute_loss(x, y, model(x, training=True), weights)
