"""Leave-one-out densities, as the installed ArviZ takes them."""

import importlib.metadata
import math
from typing import Any

import numpy as np
import xarray as xr

from induced.core.arrays import Array

_GOOD_K = 0.7


def as_elpd(left_out: Array, fitted: Array, labels: Array) -> Any:
    """From each row's log density, without and with that row in the fit."""
    by_row = xr.DataArray(left_out, {"input": labels}, "input")
    total, error = float(left_out.sum()), math.sqrt(len(left_out) * np.var(left_out))
    effective = float(fitted.sum()) - total
    # Nothing was drawn and reweighted, so there are no draws to count and no Pareto shapes.
    shared = {"n_samples": 0, "n_data_points": len(left_out), "warning": False}
    if importlib.metadata.version("arviz").startswith("0."):
        from arviz import ELPDData

        head = {"elpd_loo": total, "se": error, "p_loo": effective}
        fields = (
            head | shared | {"loo_i": by_row.rename("loo_i"), "scale": "log", "good_k": _GOOD_K}
        )
        return ELPDData(data=list(fields.values()), index=list(fields))
    from arviz_stats.utils import ELPDData as Elpd

    return Elpd(
        "loo", total, error, effective, **shared, scale="log", good_k=_GOOD_K, elpd_i=by_row
    )
