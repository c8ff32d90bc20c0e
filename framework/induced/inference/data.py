"""Rows with their targets, and new rows to predict on."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from induced.core.arrays import Array
from induced.core.checks import one_of
from induced.core.errors import InducedError
from induced.estimates.predictive import LIKELIHOODS, class_numbers
from induced.networks.inputs import Inputs, as_inputs, as_numbers, paired
from induced.theory.kernels import require_same_features


@dataclass(frozen=True)
class Data:
    inputs: Inputs
    likelihood: str
    y: Array  # numbers, as (input,) or (input, neuron); or (input,) indices into `classes`
    classes: Array | None = None

    @property
    def columns(self) -> Array:
        """What a regression fits, as (input, neuron): y, or one-hot labels less their mean."""
        if self.classes is None:
            return self.y.reshape(len(self.y), -1)
        if self.likelihood == "bernoulli":
            return self.y[:, None] - 0.5
        return np.asarray(np.eye(len(self.classes))[self.y] - 1 / len(self.classes))

    def labels(self, f: Array) -> Array:
        """The class that each row of a regression on `columns` stands for."""
        assert self.classes is not None
        chosen = f[:, 0] > 0 if self.likelihood == "bernoulli" else f.argmax(axis=1)
        return np.asarray(self.classes[np.minimum(chosen, len(self.classes) - 1)])

    def new_inputs(self, x2: Any) -> Inputs:
        """x2, with its columns in the order of x's where both name them."""
        new = as_inputs(x2, "x2")
        require_same_features(self.inputs.values, new.values)
        if new.features is None or self.inputs.features is None:
            return new
        own, wanted = pd.Index(new.features), pd.Index(self.inputs.features)
        if own.equals(wanted):
            return new
        if not (own.is_unique and wanted.is_unique and wanted.isin(own).all()):
            raise InducedError(
                f"x has the columns {wanted.tolist()}, and x2 has {own.tolist()}. Give them the "
                "same names, or pass x2.to_numpy() to pair them by position."
            )
        order = own.get_indexer(wanted)
        return replace(new, values=new.values[:, order], features=self.inputs.features)


def as_data(x: Any, y: Any, likelihood: str) -> Data:
    inputs, likelihood = as_inputs(x), one_of("likelihood", likelihood, LIKELIHOODS)
    y = paired(inputs, y)
    # Copies, so that the caller's later edits do not reach a fitted model.
    inputs = replace(inputs, values=inputs.values.copy())
    if likelihood != "gaussian":
        return Data(inputs, likelihood, *class_numbers(np.asarray(y), likelihood))
    try:
        values = as_numbers(y, "y").astype(float)
    except InducedError as error:
        raise InducedError(f"{error}. For classes, use likelihood='categorical'.") from error
    if values.ndim > 2:
        raise InducedError(f"y has shape {values.shape}. It must be (input,) or (input, neuron).")
    as_inputs(values.reshape(len(values), -1), "y")  # refuses what is missing
    return Data(inputs, likelihood, values)
