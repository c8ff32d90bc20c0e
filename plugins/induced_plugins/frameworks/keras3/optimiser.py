"""A Keras optimiser, made ready to be stepped at a rate that is set from outside."""

from typing import Any

import keras

from induced_plugins.frameworks.keras3.copying import copy_of
from induced_plugins.frameworks.references import Copies

_COUNTS = sorted({0, *(round(2 ** (i / 4)) for i in range(80))})  # at which a schedule is read


def rates_of(optimizer: Any) -> tuple[float, float]:
    """The rate now, and the peak of its schedule."""
    optimizer = getattr(optimizer, "inner_optimizer", optimizer)
    now, schedule = _number(optimizer.learning_rate), optimizer._learning_rate
    if not isinstance(schedule, keras.optimizers.schedules.LearningRateSchedule):
        return now, now
    ends = [getattr(schedule, "warmup_steps", 0)]  # where the peak is, if it has one
    rates = (_number(schedule(keras.ops.convert_to_tensor(n))) for n in _COUNTS + ends)
    return now, max(now, *rates)


def twin_of(optimizer: Any, weights: list[Any], known: Copies, rate: Any) -> tuple[Any, list[Any]]:
    """Copies of the optimiser and of the weights that it steps. `rate()` gives its rate."""
    twin, weights = copy_of((getattr(optimizer, "inner_optimizer", optimizer), weights), known)
    twin.learning_rate, twin.gradient_accumulation_steps = rate, None
    if not twin.built:
        twin.build(weights)
    return twin, weights


def _number(value: Any) -> float:
    return float(f"{float(keras.ops.convert_to_numpy(value)):.6g}")  # without float32's rounding
