"""`gradient_flow`: the ensemble of infinitely wide networks, trained on squared error."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg

from induced.core import limits
from induced.core.arrays import Array
from induced.core.checks import real_number
from induced.core.errors import warn
from induced.inference.data import as_data
from induced.inference.predictor import Predictor
from induced.inference.solve import resolution
from induced.model.network import Network, require_network
from induced.theory.kernels import kernel_values


@dataclass(frozen=True, eq=False, repr=False)
class GradientFlow(Predictor):
    """Made by `induced.gradient_flow`."""

    time: float
    _modes: Array  # the NTK's eigenvectors on the data, as columns
    _gains: Array  # (1 - exp(-eigenvalue time)) / eigenvalue
    _kernel: Array

    def __repr__(self) -> str:
        return f"GradientFlow({self.net!r}, rows={len(self.data.y)}, time={self.time:g})"

    def _update(self, x2: Array) -> tuple[Array, Array, Array]:
        def with_data(kind: str) -> Array:
            x = self.data.inputs.values
            return np.asarray(kernel_values(self.net.root, x2, x, False, kind)[0])

        # f(x2) = f0(x2) + A (y - f0(x)), where f0 is the network at its start.
        a = (with_data("ntk") @ self._modes * self._gains) @ self._modes.T
        return a @ self.data.columns, a, 2 * with_data("kernel") - a @ self._kernel

    def _recipe(self) -> dict[str, Any]:
        return {"method": "gradient_flow", "time": None if self.time == math.inf else self.time}


def gradient_flow(
    net: Network, x: Any, y: Any, time: float = math.inf, likelihood: str = "gaussian"
) -> GradientFlow:
    """Networks drawn from the prior, each trained by df/dt = -NTK (f - y) for that time.

    That is gradient descent on half the summed squared error, and `time` is the learning rate
    times the number of steps. `predict` gives the mean and variance over the networks, exactly at
    infinite width. y and `likelihood` are those of `gaussian_process`.
    """
    net, data = require_network(net), as_data(x, y, likelihood)
    time = math.inf if time == math.inf else real_number("time", time, least=0)
    x, rows = data.inputs.values, len(data.y)
    limits.require_memory(f"Gradient flow on {rows:,} rows", 20 * rows**2, "Use fewer rows.")
    rates, modes = linalg.eigh(
        kernel_values(net.root, x, None, False, "ntk")[0].T, overwrite_a=True, check_finite=False
    )
    # Modes with no rate never move: the difference between two equal rows, for one.
    least = resolution(rows) * rates[-1]
    moves = rates > least
    gains = np.zeros(rows)
    gains[moves] = -np.expm1(-rates[moves] * time) / rates[moves]
    # Without a clear gap above them, they may only be too slow to tell from rounding.
    is_slow = rates < 100 * least
    if (is_slow & moves).any() and time > 1e-3 / least:
        unsure = np.linalg.norm((modes.T @ data.columns)[is_slow])
        if unsure > 1e-3 * np.linalg.norm(data.columns):
            warn(
                "The NTK is so nearly singular that part of y is learnt too slowly to tell from "
                f"rounding, and may be missing. A time below {1e-3 / least:.0e} is safe."
            )
    kernel = kernel_values(net.root, x, None, False, "kernel")[0]
    return GradientFlow(net, data, time, modes, gains, kernel)
