"""`read_table`: a user's file as a numeric DataFrame, or the reason why not."""

import io
import zipfile
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from induced.core.arrays import Array
from induced.core.checks import one_of
from induced.core.errors import InducedError, unknown, warn
from induced.files.layout import Layout, find_layout
from induced.files.numbers import MISSING, is_number, is_text, parse_columns
from induced.files.sheet import ONE_COLUMN, SAMPLE_ROWS, decode, find_delimiter, make_sheet, split
from induced.model.inputs import as_inputs

_LARGE = 5_000_000  # characters
_SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".ods")


@dataclass(frozen=True)
class Table:
    x: Any  # a DataFrame; an array where a .npy file has more than two axes
    y: Array | None = None  # the target column: numbers, or the names of classes
    notes: list[str] = field(default_factory=list)


def read_table(
    path: str | Path,
    drop: Iterable[Any] = (),
    *,
    header: bool | None = None,
    decimal: str | None = None,
) -> pd.DataFrame:
    """Read delimited text, .npy, Parquet or Excel as a DataFrame of finite floats.

    `drop` names columns to leave out, whatever their case and padding. `header` and `decimal`
    ("." or ",") settle a file that is ambiguous. `attrs["notes"]` lists what was passed over.
    """
    table = read_data(path, drop, None, header, decimal)
    if not isinstance(table.x, pd.DataFrame):
        raise InducedError(f"{path} has shape {table.x.shape}, so it is no table. Use numpy.load.")
    table.x.attrs["notes"] = table.notes
    return table.x


def read_data(
    path: str | Path, drop: Iterable[Any], target: Any, header: bool | None, decimal: str | None
) -> Table:
    file = Path(path).expanduser()
    one_of("decimal mark", decimal, (None, ".", ","))
    drop = [drop] if isinstance(drop, str | int) else list(drop)
    suffix = file.suffix.lower()
    if not file.exists():
        raise InducedError(f"The file {path} does not exist. Check its name and folder.")
    try:
        if suffix == ".npy":
            return _from_npy(file, drop, target)
        if suffix in (".parquet", ".pq"):
            return _from_frame(pd.read_parquet(file), drop, target)
        if suffix in _SPREADSHEETS:
            return _from_layout(_spreadsheet_layout(file, header), drop, target, decimal)
        text = decode(file.read_bytes())
        quick = _from_plain_csv(text, drop, target, header) if decimal != "," else None
        return quick or _from_layout(_text_layout(text, header, decimal), drop, target, decimal)
    except (OSError, ValueError, EOFError, ImportError, zipfile.BadZipFile) as error:
        raise InducedError(f"Cannot read {path}: {error}") from error


def standardize(x: Any) -> Any:
    """Mean 0 and variance 1 for each feature. A constant feature becomes 0."""
    values = np.asarray(x, float)
    axes = tuple(range(values.ndim - 1))
    # Tested on the values: the mean of a constant column may be off by a rounding error.
    constant = np.ptp(values, axis=axes) == 0
    scaled = (values - values.mean(axes)) / np.where(constant, np.inf, values.std(axes)) + 0.0
    return pd.DataFrame(scaled, x.index, x.columns) if isinstance(x, pd.DataFrame) else scaled


def _from_plain_csv(text: str, drop: list[Any], target: Any, header: bool | None) -> Table | None:
    """A large file that is all numbers and commas, through NumPy's far quicker parser.

    None for any other, which is then read cell by cell and has its faults named.
    """
    if len(text) < _LARGE or find_delimiter(text) != ",":
        return None
    try:
        layout = find_layout(make_sheet(islice(split(text, ","), SAMPLE_ROWS), ","), header)
        lines = islice(io.StringIO(text, newline=None), layout.body.lines[0] - 1, None)
        values = np.loadtxt(lines, delimiter=",", comments=None, ndmin=2)
    except ValueError:
        return None
    # Every column must be a named one; and two columns may be one with decimal commas.
    is_plain = list(layout.names) == list(range(values.shape[1])) and values.shape[1] > 2
    if not is_plain or layout.empty or not np.isfinite(values).all():
        return None
    table = _from_frame(pd.DataFrame(values, columns=list(layout.names.values())), drop, target)
    return None if _ends_in_total(table.x.to_numpy()) else Table(table.x, table.y, layout.notes)


def _ends_in_total(values: Array) -> bool:
    sums = values[:-1].sum(axis=0)
    return len(values) > 3 and values.shape[1] > 1 and np.allclose(values[-1], sums, 1e-4, 0)


def _text_layout(text: str, header: bool | None, decimal: str | None) -> Layout:
    delimiter = find_delimiter(text)
    sheet = make_sheet(split(text, delimiter), delimiter)
    if delimiter != "," or decimal == "." or sheet.lengths[-SAMPLE_ROWS:].max() > 2:
        return find_layout(sheet, header)
    # Lines such as 1,5 are two whole numbers, or one number with a decimal comma.
    single = make_sheet(split(text, ONE_COLUMN), ONE_COLUMN)
    lines = single.cells[:, 0].tolist()
    words = [line for line in lines if not is_number(line)]
    numbers = lines[len(words) :]
    if not all(is_number(n) and "." not in n for n in numbers) or (words and "," in words[-1]):
        return find_layout(sheet, header)
    if words or decimal == "," or any(len(n.partition(",0")[2]) > 0 for n in numbers):
        return find_layout(single, header)
    warn("Lines such as 1,5 were read as two columns. For decimal commas, use --decimal ,")
    return find_layout(sheet, header)


def _spreadsheet_layout(file: Path, header: bool | None) -> Layout:
    def text(cell: Any) -> str:
        # With an exponent, a cell that the sheet knows to be a number is never ambiguous.
        return f"{cell:.17e}" if isinstance(cell, float) else str(cell)

    book = pd.read_excel(file, sheet_name=None, header=None, dtype=object, keep_default_na=False)
    names = [
        name for name, frame in book.items() if any(map(is_number, map(text, frame.values.flat)))
    ]
    names = names or list(book)
    if len(names) > 1:
        warn(
            f"{file} has {len(names)} sheets with numbers. Only the first, {names[0]!r}, was read."
        )
    rows = ([text(cell) for cell in row] for row in book[names[0]].to_numpy())
    return find_layout(make_sheet(enumerate(rows, 1), ";"), header)


def _from_layout(layout: Layout, drop: list[Any], target: Any, decimal: str | None) -> Table:
    body, names = layout.body, layout.names
    kept, target_at = _choose_columns(names, drop, target, ignored=layout.empty)
    dropped = set(map(_plain, drop))
    if empty := [name for name in layout.empty if _plain(name) not in dropped]:
        warn(f"These columns have no values, and were left out: {', '.join(empty)}.")
    y = None
    if target_at is not None:
        cells = body.cells[:, target_at].tolist()
        if all(map(is_text, cells)):
            y = np.array(cells, dtype=object)
    parsed = kept + ([target_at] if target_at is not None and y is None else [])
    for j in kept:
        sample = [c for c in body.cells[:SAMPLE_ROWS, j].tolist() if not MISSING.fullmatch(c)]
        if sample and not any(map(is_number, sample)):
            raise InducedError(
                f"column {names[j]!r} holds text, such as {sample[0]!r} near line {body.lines[0]}. "
                f"Leave it out with --drop {str(names[j])!r} (drop= in Python)."
            )

    def place(row: int, column: int) -> str:
        j = parsed[column]
        return f"line {body.lines[row]}, column {j + 1}" + f" ({names[j]!r})" * layout.has_header

    values = parse_columns([body.cells[:, j] for j in parsed], body.delimiter, decimal, place)
    if len(parsed) > len(kept):
        values, y = values[:, :-1], values[:, -1]
    if _ends_in_total(values):
        warn(f"Line {body.lines[-1]} is the sum of the others. If it is a total, delete it.")
    frame = pd.DataFrame(values, _row_labels(layout.labels), [names[j] for j in kept])
    return Table(frame, y, layout.notes)


def _row_labels(cells: Array | None) -> list[Any] | None:
    if cells is None:
        return None
    labels: list[str] = cells.tolist()
    whole = all(label.isdecimal() and str(int(label)) == label for label in labels)
    return list(map(int, labels)) if whole else labels


def _from_npy(file: Path, drop: list[Any], target: Any) -> Table:
    with file.open("rb") as stream:
        array = np.lib.format.read_array(stream, allow_pickle=False)
    if array.dtype.names:
        return _from_frame(pd.DataFrame(array), drop, target)
    if array.ndim == 2:
        return _from_frame(pd.DataFrame(array, columns=range(1, array.shape[1] + 1)), drop, target)
    if array.ndim > 2 and (drop or target is not None):
        raise InducedError(f"it has shape {array.shape}, so it has no columns to drop or predict.")
    return Table(as_inputs(array).values)


def _from_frame(frame: pd.DataFrame, drop: list[Any], target: Any) -> Table:
    kept, target_at = _choose_columns(dict(enumerate(frame.columns)), drop, target)
    x = frame.iloc[:, kept]
    y = None if target_at is None else frame.iloc[:, target_at].to_numpy()
    return Table(pd.DataFrame(as_inputs(x).values.astype(float), x.index, x.columns), y)


def _plain(name: Any) -> str:
    return " ".join(str(name).split()).casefold()


def _choose_columns(
    names: dict[int, Any], drop: list[Any], target: Any, ignored: Iterable[str] = ()
) -> tuple[list[int], int | None]:
    def find(wanted: Any) -> list[int]:
        exact = [j for j, name in names.items() if str(name) == str(wanted)]
        found = exact or [j for j, name in names.items() if _plain(name) == _plain(wanted)]
        if not found:
            raise unknown("column", wanted, map(str, names.values()))
        if len(found) > 1:
            raise InducedError(f"{len(found)} columns are named {wanted!r}. Rename all but one.")
        return found

    already_out = set(map(_plain, ignored))
    out = {j for wanted in drop if _plain(wanted) not in already_out for j in find(wanted)}
    target_at = None if target is None else find(target)[0]
    kept = [j for j in names if j not in out and j != target_at]
    if not kept:
        raise InducedError("no column is left as a feature. Drop fewer.")
    return kept, target_at
