"""Whatever a user passes as x, checked and turned into an array with labels."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from induced.core.arrays import Array
from induced.core.errors import InducedError, warn

_SMALLEST_ROW = 1e-150  # whose square is still a float once it is divided by the fan-in


@dataclass(frozen=True)
class Inputs:
    values: Array  # (input, ..., feature)
    labels: Array
    features: Array | None = None
    index: pd.Index | None = None  # the caller's own labels, where x came with any

    def take(self, rows: Any) -> "Inputs":
        index = None if self.index is None else self.index[rows]
        return Inputs(self.values[rows], self.labels[rows], self.features, index)


def as_inputs(x: Any, name: str = "x", squared: bool = True) -> Inputs:
    """Check x: numeric, finite, not empty, and one input a row.

    `squared` is for a caller that may square x, as every formula does.
    """
    if isinstance(x, Inputs):
        return x
    labels = features = index = None
    if isinstance(x, pd.DataFrame):
        labels, features, index = _storable(x.index), _storable(x.columns), x.index
    values = as_numbers(x, name)
    if values.size == 0:
        raise InducedError(
            f"{name} is empty: its shape is {values.shape}. Give at least one row and one feature."
        )
    require_rows(values, name)
    inputs = Inputs(values, np.arange(len(values)) if labels is None else labels, features, index)
    _require_finite(inputs, name)
    if squared and values.dtype == np.float64:
        _warn_of_vanishing_squares(inputs, name)
    return inputs


def paired(x: Any, y: Any, name: str = "y") -> Any:
    """y, with its rows in the order of x's: by label where both have labels, else as it is.

    x is an `Inputs`, or anything that has one input a row. y keeps its type.
    """
    rows = len(x.values if isinstance(x, Inputs) else x)
    shape = y.shape if hasattr(y, "shape") else np.asarray(y, object).shape
    if tuple(shape[:1]) != (rows,):
        raise InducedError(
            f"{name} has shape {tuple(shape)}, but x has {rows} rows. Give one {name} a row."
        )
    own, wanted = _row_labels(y), _row_labels(x)
    if own is None or wanted is None or own.equals(wanted):
        return y
    by_position = f"To pair them by position, pass {name}.to_numpy()."
    if len(unmatched := wanted[~wanted.isin(own)]) == 0:
        if not (own.is_unique and wanted.is_unique):
            raise InducedError(
                f"x and {name} list their rows in different orders, and labels repeat, so they "
                f"cannot be paired by label. {by_position}"
            )
        order = own.get_indexer(wanted)
        return y.iloc[order] if hasattr(y, "iloc") else y[order]
    mismatch = f"x has a row labelled {unmatched.tolist()[0]!r}, and {name} has none"
    # 0, 1, 2, ... is what pandas gives a table that has no labels.
    if not any(labels.equals(pd.RangeIndex(rows)) for labels in (own, wanted)):
        raise InducedError(f"{mismatch}. Give them the same labels. {by_position}")
    warn(f"{mismatch}, so they were paired by position. Pass {name}.to_numpy() if that is meant.")
    return y


def _row_labels(table: Any) -> pd.Index | None:
    if isinstance(table, Inputs | pd.Series | pd.DataFrame):
        return table.index
    return table.indexes.get(table.dims[0]) if hasattr(table, "dims") else None  # of xarray


def require_rows(values: Any, name: str = "x") -> None:
    if values.ndim < 2:
        raise InducedError(
            f"{name} has shape {values.shape}, which is ambiguous. Use {name}.reshape(-1, 1) for "
            f"{values.size} inputs of one feature, or {name}.reshape(1, -1) for one input of "
            f"{values.size} features."
        )


def as_numbers(x: Any, name: str) -> Array:
    """An array of integers or floats; what is missing or masked becomes NaN."""
    if isinstance(x, pd.DataFrame):
        return _frame_values(x, name)
    if isinstance(x, np.ma.MaskedArray):
        x = np.ma.filled(x.astype(float), np.nan)
    try:
        values = np.asarray(x)
        if values.dtype.kind in "cmMSU":
            raise TypeError(f"it holds {values.dtype.name} values, such as {values.flat[0]!s}")
        return values if values.dtype.kind in "iuf" else values.astype(float)
    except (TypeError, ValueError) as error:
        raise InducedError(
            f"{name} must be a rectangular array of real numbers, one input a row: {error}"
        ) from error


def with_plain_numbers(frame: pd.DataFrame) -> pd.DataFrame:
    """Columns that hold numbers as Python objects, such as Decimals, as columns of numbers."""
    frame = frame.infer_objects()
    for j in np.flatnonzero([dtype.kind == "O" for dtype in frame.dtypes]):
        if pd.api.types.infer_dtype(frame.iloc[:, j].dropna()) in ("decimal", "boolean"):
            frame.isetitem(j, frame.iloc[:, j].to_numpy(float, na_value=np.nan))
    return frame


def _frame_values(frame: pd.DataFrame, name: str) -> Array:
    frame = with_plain_numbers(frame)
    for column, dtype in frame.dtypes.items():
        if dtype.kind not in "biuf" and len(frame):
            raise InducedError(
                f"Column {column!r} of {name} holds text or other {dtype} values, not numbers. "
                f"Leave it out: {name}.drop(columns=[{column!r}]), or --drop on the command line."
            )
    whole = all(dtype.kind in "iu" for dtype in frame.dtypes) and not frame.isna().any(axis=None)
    # A uint64 past the range of int64 would wrap around.
    if whole and not (frame >= 2**63).any(axis=None):
        return np.asarray(frame.to_numpy(int))
    return np.asarray(frame.astype(float).to_numpy())


def _require_finite(inputs: Inputs, name: str) -> None:
    finite = np.isfinite(inputs.values)
    if finite.all():
        return
    where = np.unravel_index(np.argmin(finite), finite.shape)
    value = inputs.values[where]
    column = where[-1] if inputs.features is None else inputs.features[where[-1]]
    raise InducedError(
        f"{name} has {'NaN' if np.isnan(value) else value} at row {inputs.labels[where[0]]}, "
        f"column {column} (values that are not finite: {finite.size - finite.sum()}). "
        "Fill them in or drop those rows."
    )


def _warn_of_vanishing_squares(inputs: Inputs, name: str) -> None:
    others = tuple(range(1, inputs.values.ndim))
    sizes = np.maximum(inputs.values.max(axis=others), -inputs.values.min(axis=others))
    if len(small := np.flatnonzero((sizes > 0) & (sizes < _SMALLEST_ROW))):
        warn(
            f"Row {inputs.labels[small[0]]} of {name} is as small as {sizes[small[0]]:.3g}. Its "
            f"square underflows float64, so formulas may take it for 0. Rescale {name}."
        )


def _storable(index: pd.Index) -> Array:
    """Labels that netCDF and zarr both give back unchanged: numbers, dates or strings."""
    if isinstance(index.dtype, np.dtype) and index.dtype.kind in "iufM":
        return np.asarray(index)
    return np.array([str(label) for label in index], dtype=object)
