"""`read_table`: a user's file as a numeric DataFrame, or the reason why not."""

import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from induced.core.arrays import Array
from induced.core.checks import one_of
from induced.core.errors import InducedError, unknown, warn
from induced.files.features import Columns, as_features, is_text
from induced.files.layout import Layout, find_layout
from induced.files.numbers import GAP, decimal_marks, is_number, is_word, parse_column
from induced.files.sheet import spreadsheet, text_sheet
from induced.model.inputs import as_inputs, with_plain_numbers

_CELLS_SAMPLED = 50
_SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".ods")


@dataclass(frozen=True)
class Table:
    x: Any  # a DataFrame; an array where a .npy file has more than two axes
    y: Array | None = None  # the target column: numbers, or the names of classes
    notes: list[str] = field(default_factory=list)
    holds_text: dict[Any, bool] = field(default_factory=dict)  # by feature, before it is encoded


def read_table(
    path: str | Path,
    drop: Iterable[Any] = (),
    *,
    header: bool | None = None,
    decimal: str | None = None,
    encode: bool = False,
    missing: str | None = None,
) -> pd.DataFrame:
    """Read delimited text, .npy, Parquet or Excel as a DataFrame of finite floats.

    `drop` names columns to leave out, whatever their case and padding. `header` and `decimal`
    ("." or ",") settle a file that is ambiguous. `encode` turns a column of text into one column
    of 0 and 1 for each of its values. `missing` is "drop", to leave out the rows that have a gap,
    or "mean", to fill a gap with its column's mean. `attrs["notes"]` lists what was done.
    """
    table = read_data(path, drop, None, header, decimal, encode, missing)
    if not isinstance(table.x, pd.DataFrame):
        raise InducedError(f"{path} has shape {table.x.shape}, so it is no table. Use numpy.load.")
    table.x.attrs["notes"] = table.notes
    return table.x


def read_data(
    path: str | Path,
    drop: Iterable[Any],
    target: Any,
    header: bool | None,
    decimal: str | None,
    encode: bool = False,
    missing: str | None = None,
    like: Table | None = None,
) -> Table:
    """With `like`, x has that table's features, encoded and filled in as they were there."""
    file = Path(path).expanduser()
    one_of("decimal mark", decimal, (None, ".", ","))
    one_of("value of missing", missing, (None, "drop", "mean"))
    drop = [drop] if isinstance(drop, str | int) else list(drop)
    if not file.exists():
        raise InducedError(f"The file {path} does not exist. Check its name and folder.")
    try:
        content = _open(file)
        if isinstance(content, np.ndarray):
            if content.ndim > 2 and (drop or target is not None or missing):
                raise InducedError(
                    f"it has shape {content.shape}, so it has no columns to work on."
                )
            return Table(as_inputs(content).values)
        if isinstance(content, pd.DataFrame):
            columns = _from_frame(content, drop, target, like)
        else:
            sheet = (
                spreadsheet(content) if isinstance(content, dict) else text_sheet(content, decimal)
            )
            columns = _from_layout(find_layout(sheet, header), drop, target, decimal, like)
        if like:
            columns.frame.columns = list(like.holds_text)
        has_target = target is not None and not like
        x, y = as_features(columns, has_target, encode, missing, like and like.x)
        features = columns.frame.iloc[:, : -1 if has_target else None]
        return Table(x, y, columns.notes, {name: is_text(c) for name, c in features.items()})
    except InducedError as error:
        raise InducedError(f"Cannot read {path}: {error}") from error


def standardize(x: Any, like: Any = None) -> Any:
    """Mean 0 and variance 1 for each feature, or scaled as `like` would be. A constant feature
    becomes 0."""
    values = np.asarray(x if like is None else like, float)
    axes = tuple(range(values.ndim - 1))
    # Tested on the values: the mean of a constant column may be off by a rounding error.
    constant = np.ptp(values, axis=axes) == 0
    spread = np.where(constant, np.inf, values.std(axes))
    scaled = (np.asarray(x, float) - values.mean(axes)) / spread + 0.0
    return pd.DataFrame(scaled, x.index, x.columns) if isinstance(x, pd.DataFrame) else scaled


def _open(file: Path) -> Any:
    """A DataFrame, an array that is no table, a workbook's sheets by name, or the bytes of text."""
    suffix = file.suffix.lower()
    try:
        if suffix in (".parquet", ".pq"):
            return pd.read_parquet(file)
        if suffix in _SPREADSHEETS:
            return pd.read_excel(file, None, header=None, dtype=object, keep_default_na=False)
        if suffix != ".npy":
            return file.read_bytes()
        with file.open("rb") as stream:
            array = np.lib.format.read_array(stream, allow_pickle=False)
        if array.dtype.names:
            return pd.DataFrame(array)
        return (
            pd.DataFrame(array, columns=range(1, array.shape[1] + 1)) if array.ndim == 2 else array
        )
    except Exception as error:  # a damaged file can make a library raise anything
        raise InducedError(f"{type(error).__name__}: {error}") from error


def _from_frame(frame: pd.DataFrame, drop: list[Any], target: Any, like: Table | None) -> Columns:
    chosen = with_plain_numbers(
        frame.iloc[:, _choose(dict(enumerate(frame.columns)), drop, target, like)]
    )
    return Columns(
        chosen,
        lambda i, j: f"row {frame.index[i]}, column {chosen.columns[j]!r}: the cell is empty",
    )


def _from_layout(
    layout: Layout, drop: list[Any], target: Any, decimal: str | None, like: Table | None
) -> Columns:
    body, names, floats = layout.body, layout.names, layout.body.floats
    empty = {_plain(name): name for name in layout.empty}
    chosen = _choose(
        names, [name for name in drop if empty.pop(_plain(name), None) is None], target, like
    )
    if empty and not like:
        warn(f"These columns have no values, and were left out: {', '.join(empty.values())}.")

    def place(j: int) -> Callable[[int], str]:
        name = f" ({names[j]!r})" * layout.has_header
        hint = "" if layout.has_header else " (if that line is the header, use --header yes)"
        return lambda i: f"line {body.lines[i]}, column {j + 1}{name}{hint * (i == 0)}"

    def describe_gap(i: int, k: int) -> str:
        cell = body.cells[i, chosen[k]]
        return f"{place(chosen[k])(i)}: the cell {f'holds {cell!r}' if cell else 'is empty'}"

    parsed: dict[int, Any] = {}
    kinds = like.holds_text.values() if like else (_holds_text(body.cells[:, j]) for j in chosen)
    for j in itertools.compress(chosen, kinds):
        parsed[j] = np.array([None if GAP.fullmatch(c) else c for c in body.cells[:, j]], object)
    numeric = [j for j in chosen if j not in parsed]
    # What a spreadsheet holds as a number is never ambiguous, and says nothing of its text.
    known = np.full(body.cells.shape[1], np.nan)[None] if floats is None else floats[body.lines - 1]
    cells = [body.cells[:, j] for j in numeric]
    if floats is not None:
        cells = [np.where(np.isnan(known[:, j]), body.cells[:, j], "") for j in numeric]
    marks = [decimal] * len(cells) if decimal else decimal_marks(cells, body.delimiter)
    for j, column, mark in zip(numeric, cells, marks):
        parsed[j] = np.fmax(parse_column(column, mark, place(j)), known[:, j])
    if _ends_in_total([parsed[j] for j in numeric if target is None or like or j != chosen[-1]]):
        warn(f"Line {body.lines[-1]} is the sum of the others. If it is a total, delete it.")
    frame = pd.DataFrame({j: parsed[j] for j in chosen}, layout.labels)
    return Columns(frame.set_axis([names[j] for j in chosen], axis=1), describe_gap, layout.notes)


def _holds_text(column: Array) -> bool:
    """A few words among numbers are mistakes, and no classes."""
    filled = np.flatnonzero(column)
    sample = column[filled[:: 1 + len(filled) // _CELLS_SAMPLED]].tolist()
    return sum(map(is_word, sample)) > sum(map(is_number, sample))


def _ends_in_total(columns: list[Array]) -> bool:
    ends = [(c[-1], np.nansum(c[:-1])) for c in columns if len(c) > 3 and np.isfinite(c[-1])]
    return len(ends) > 1 and all(np.isclose(last, total, 1e-4, 0) for last, total in ends)


def _plain(name: Any) -> str:
    return " ".join(str(name).split()).casefold()


def _choose(names: dict[int, Any], drop: list[Any], target: Any, like: Table | None) -> list[int]:
    """The positions of the features, and last that of the target if there is one."""

    def find(wanted: Any) -> int:
        exact = [j for j, name in names.items() if str(name) == str(wanted)]
        found = exact or [j for j, name in names.items() if _plain(name) == _plain(wanted)]
        if not found:
            raise unknown("column", wanted, map(str, names.values()))
        if len(found) > 1:
            raise InducedError(f"{len(found)} columns are named {wanted!r}. Rename all but one.")
        return found[0]

    if like:
        count = len(like.holds_text)
        # Columns with no header are known by their places, which the others may have shifted.
        if list(names.values()) == list(range(1, len(names) + 1)):
            if len(names) == count:
                return list(names)
            if len(names) != count + len(drop) + 1:
                raise InducedError(
                    f"it has {len(names)} columns and no header. Give it the {count} features "
                    "alone, or every column of the training table."
                )
        return list(map(find, like.holds_text))
    last = [] if target is None else [find(target)]
    out = {*map(find, drop), *last}
    if not (kept := [j for j in names if j not in out]):
        raise InducedError("no column is left as a feature. Drop fewer.")
    return kept + last
