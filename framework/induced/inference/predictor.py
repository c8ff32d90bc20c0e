"""What the Gaussian process and gradient flow share: a Gaussian law of f on any new rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from induced.core import limits
from induced.core.arrays import Array
from induced.core.checks import checked_seed, whole_number
from induced.inference.data import Data
from induced.inference.runs import as_run
from induced.inference.solve import pivoted_cholesky
from induced.model.inputs import Inputs
from induced.model.network import Network
from induced.theory.kernels import kernel_values, variances_of

_ENTRIES_AT_ONCE = 2**22  # pairs of a new row and a row of the data


@dataclass(frozen=True, eq=False, repr=False)
class Predictor:
    net: Network
    data: Data

    def predict(self, x2: Any, covariance: bool = False) -> xr.Dataset:
        """The law of f on new rows, without the noise of y. It is exact at infinite width.

        `f_mean` is (input, neuron). `f_variance` is (input,), as all neurons share it, and
        `covariance=True` adds `f_covariance`, (input, input2). For classes, `label` is (input,).
        """
        new = self.data.new_inputs(x2)
        if covariance:
            mean, joint = self._joint(new.values)
            result = self._labelled(new, mean, np.diag(joint).copy())
            result["f_covariance"] = ("input", "input2"), joint
            return result.assign_coords(input2=new.labels)
        step = max(1, _ENTRIES_AT_ONCE // len(self.data.y))
        means, variances = [], variances_of(self.net.root, new.values)
        for start in range(0, len(variances), step):
            mean, left, right = self._update(new.values[start : start + step])
            variances[start : start + step] -= np.einsum("ij,ij->i", left, right)
            means.append(mean)
        return self._labelled(new, np.concatenate(means), variances)

    def sample(self, x2: Any, draws: int = 1000, seed: int = 0) -> xr.DataTree:
        """Independent draws from that law: a run whose group "predictions" holds f, with
        dimensions (chain, draw, input, neuron)."""
        new, seed = self.data.new_inputs(x2), checked_seed(seed)
        draws = whole_number("draws", draws, most=limits.DRAWS_IN_MEMORY)
        entries = draws * len(new.values) * self.data.columns.shape[1]
        limits.require_memory(f"Holding {draws:,} draws", 24 * entries, "Ask for fewer.")
        mean, joint = self._joint(new.values)
        # What is left of a variance is known only to the rounding of the prior's.
        lower, order = pivoted_cholesky(joint, variances_of(self.net.root, new.values))
        normals = np.random.default_rng(seed).normal(size=(draws, mean.shape[1], lower.shape[1]))
        f = mean + np.tensordot(normals, lower[np.argsort(order)], (2, 1)).mT
        recipe = self._recipe() | {"seed": seed, "draws": draws, "chains": 1}
        return as_run({"predictions": {"f": f[None]}}, self.net, self.data, new, recipe)

    def _update(self, x2: Array) -> tuple[Array, Array, Array]:
        """The mean, and A and B such that the data take (A B^T + B A^T) / 2 from the covariance."""
        raise NotImplementedError

    def _recipe(self) -> dict[str, Any]:
        raise NotImplementedError

    def _joint(self, x2: Array) -> tuple[Array, Array]:
        limits.require_memory(
            f"The covariance of {len(x2):,} rows",
            8 * len(x2) * (3 * len(x2) + 4 * len(self.data.y)),
            "Use fewer rows, or predict without the covariance.",
        )
        mean, left, right = self._update(x2)
        joint = kernel_values(self.net.root, x2, None, False, "kernel")[0]
        joint -= left @ right.T
        joint += joint.T
        joint /= 2
        np.fill_diagonal(joint, np.maximum(np.diag(joint), 0))
        return mean, joint

    def _labelled(self, rows: Inputs, mean: Array, variance: Array) -> xr.Dataset:
        # A variance below 0 is the rounding of one that is 0.
        result = xr.Dataset(
            {"f_mean": (("input", "neuron"), mean), "f_variance": ("input", variance.clip(0))},
            {"input": rows.labels, "neuron": np.arange(mean.shape[1])},
        )
        if self.data.classes is not None:
            result["label"] = "input", self.data.labels(mean)
        return result
