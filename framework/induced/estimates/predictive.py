"""The prior predictive check: what drawn functions say about y, before any training."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from induced.core.arrays import Array
from induced.core.checks import one_of
from induced.core.errors import InducedError
from induced.estimates.survey import affordable_draws, draw_in_range
from induced.networks.inputs import Inputs, as_inputs, paired
from induced.networks.network import Network
from induced.sampling.sampler import Request, plan_of

LIKELIHOODS = ("gaussian", "bernoulli", "categorical")
ROWS = 512


@dataclass(frozen=True)
class Problem:
    """Rows with their targets: (input, output) numbers, or (input,) class numbers."""

    inputs: Inputs
    y: Array
    likelihood: str
    classes: int
    all_y: Array  # of every row, where `y` is of those drawn on

    def require_outputs(self, net: Network) -> None:
        shape = plan_of(net.root, self.inputs.values, Request()).shapes["output", "f"].shape[1:]
        if shape != (self.outputs,):
            raise InducedError(
                f"A {self.likelihood} likelihood for this y needs {self.outputs} outputs, and the "
                f"network has {' x '.join(map(str, shape))}. Use outputs={self.outputs}."
            )

    @property
    def outputs(self) -> int:
        return {"gaussian": int(self.y.shape[-1]), "bernoulli": 1}.get(
            self.likelihood, self.classes
        )

    def draw(self, net: Network, seed: int) -> Any:
        """f as (draw, input, neuron)."""
        x = self.inputs.values
        draws = affordable_draws(net.root, x, Request(), 3.0, range(200, 2000))
        return draw_in_range(net.root, x, Request(), draws, 1, seed)[0]["output", "f"][0].astype(
            float
        )


def make_problem(x: Any, y: Any, likelihood: str, seed: int) -> Problem:
    inputs, likelihood = as_inputs(x), one_of("likelihood", likelihood, LIKELIHOODS)
    count, values, classes = len(inputs.values), np.asarray(paired(inputs, y)), 0
    if likelihood == "gaussian":
        values = as_inputs(values.reshape(count, -1), "y").values.astype(float)
    else:
        values, names = class_numbers(values, likelihood)
        classes = len(names)
    if count < 2 or not np.ptp(values, axis=0).any():
        raise InducedError("y is the same in every row, so it gives no scale to aim at.")
    rows = np.sort(np.random.default_rng(seed).permutation(count)[:ROWS])
    return Problem(inputs.take(rows), values[rows], likelihood, classes, values)


def class_numbers(values: Array, likelihood: str) -> tuple[Array, Array]:
    """Each row's place among the sorted classes, and those classes."""
    if values.size != len(values):
        raise InducedError(f"y has shape {values.shape}. Give one class a row, not one-hot rows.")
    numbers, names = pd.factorize(values.ravel(), sort=True)
    if (numbers < 0).any():
        raise InducedError(f"y is missing in row {np.argmin(numbers)}. Fill it in or drop the row.")
    fractional = values.dtype.kind == "f" and (values % 1).any()
    if fractional or (likelihood == "bernoulli" and len(names) > 2):
        raise InducedError(
            f"y has {len(names)} different values, such as {names[-1]}, which are not the classes "
            f"of a {likelihood} likelihood. Choose another likelihood."
        )
    return numbers, names


def variation(f: Array) -> Array:
    """For each draw, the variance over the inputs, averaged over the outputs."""
    return np.asarray(f.var(axis=-2).mean(axis=-1))


def band(f: Array) -> Array:
    return np.quantile(f, [0.025, 0.975], axis=0)


def coverage(f: Array, y: Array) -> float:
    low, high = band(f)
    return float(np.mean((low <= y) & (y <= high)))


def _logits(f: Array) -> Array:
    return np.concatenate([np.zeros_like(f), f], axis=-1) if f.shape[-1] == 1 else f


def confidence(f: Array) -> Array:
    """For each draw, the probability of the favoured class, averaged over the rows."""
    return np.asarray(special.softmax(_logits(f), axis=-1).max(axis=-1).mean(axis=-1))


def largest_share(f: Array) -> Array:
    """For each draw, the share of the rows in the class that gets most."""
    logits = _logits(f)
    chosen = logits.argmax(axis=-1)[..., None] == np.arange(logits.shape[-1])
    return np.asarray(chosen.mean(axis=1).max(axis=-1))


def summarise(f: Array, problem: Problem) -> dict[str, float]:
    with np.errstate(all="ignore"):
        if problem.likelihood == "gaussian":
            return {
                "output_std": float(f.std()),
                "variation_ratio": float(np.median(variation(f)) / variation(problem.all_y)),
                "coverage": coverage(f, problem.y),
            }
        return {
            "confidence": float(np.median(confidence(f))),
            "largest_share": float(np.median(largest_share(f))),
        }
