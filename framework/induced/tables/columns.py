"""The wanted columns of a sheet or a frame, each as numbers or as text."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from induced.core.arrays import Array
from induced.core.errors import InducedError, unknown, warn
from induced.networks.inputs import with_plain_numbers
from induced.tables.layout import Layout, plain
from induced.tables.numbers import GAP, decimal_marks, is_missing, is_number, is_word, parse_column
from induced.tables.records import Columns, Reading
from induced.tables.totals import titled_as_totals, without_totals

_CELLS_SAMPLED = 50
_WHOLE = re.compile(r"(0|-?[1-9]\d{0,14})(\.0*)?")  # which a float gives back as it was written
_CODE = re.compile(r"0\d+")


def from_frame(frame: pd.DataFrame, how: Reading) -> Columns:
    notes: list[str] = []
    chosen = frame.iloc[:, _choose(dict(enumerate(frame.columns)), how)]
    typed = with_plain_numbers(chosen)
    for j in np.flatnonzero(chosen.isna().all()):
        typed.isetitem(j, np.nan)
    is_truth = pd.api.types.infer_dtype(chosen.iloc[:, -1]) == "boolean"
    if how.has_target and is_truth and how.likelihood != "gaussian":
        typed.isetitem(-1, chosen.iloc[:, -1].astype(object))
    titles = list(map(str, frame.index))
    if frame.dtypes.iloc[0].kind == "O" and frame.index.dtype.kind != "O":
        titles = list(map(str, frame.iloc[:, 0]))
    values = typed.select_dtypes(["integer", "floating"]).to_numpy(float, na_value=np.nan)
    titled = titled_as_totals(titles, how.like)
    rows = typed[
        without_totals(values, titles, titled, how.totals, lambda i: f"row {frame.index[i]}", notes)
    ]
    return Columns(
        rows,
        lambda i, j: f"row {rows.index[i]}, column {rows.columns[j]!r}: the cell is empty",
        notes,
    )


def from_layout(layout: Layout, how: Reading) -> Columns:
    body, names, notes = layout.body, layout.names, layout.notes
    chosen, filled = _choose(names, how), body.cells != ""
    blank = [j for j in chosen[: len(chosen) - how.has_target] if not filled[:, j].any()]
    if blank and not how.like:
        if len(blank) + how.has_target == len(chosen):
            raise InducedError("no feature has a value. Fill them in.")
        listed = ", ".join(names[j] for j in blank)
        warn(f"These columns have no values, and were left out: {listed}.")
        chosen = [j for j in chosen if j not in blank]

    def place(j: int) -> Callable[[int], str]:
        name = f" ({names[j]!r})" * layout.has_header
        hint = "" if layout.has_header else " (if that line is the header, use --header yes)"
        return lambda i: f"line {body.lines[i]}, column {j + 1}{name}{hint * (i == 0)}"

    starts = filled.argmax(axis=1)
    titles = body.cells[np.arange(len(starts)), starts].tolist()
    titled = titled_as_totals(titles, how.like)
    if how.like:
        kinds = [classes is not None for _, classes in how.like.features]
    else:
        kinds = [_holds_text(body.cells[:, j]) for j in chosen]
    if how.has_target:
        kinds[-1] = _holds_classes(body.cells[:, chosen[-1]], how.likelihood, place(chosen[-1]))
    parsed = {j: _words(body.cells[:, j]) for j, is_text in zip(chosen, kinds) if is_text}
    # What a spreadsheet holds as a number is never ambiguous, and says nothing of its text.
    known = np.broadcast_to(np.nan, filled.shape)
    if body.floats is not None:
        known = body.floats[body.lines - 1]
    cells = {j: body.cells[:, j] for j in chosen if j not in parsed}
    for j, column in cells.items():
        # The word Total, in a column of numbers, is no mistake.
        if (apart := ~np.isnan(known[:, j]) | (titled & (starts == j))).any():
            cells[j] = np.where(apart, "", column)
    marks = [how.decimal] * len(cells)
    if not how.decimal:
        wary = bool(how.like and how.like.decimal_commas)
        marks = decimal_marks(list(cells.values()), body.delimiter, wary)
    for (j, column), mark in zip(cells.items(), marks):
        way_out = "--drop the column"
        if how.has_target and j == chosen[-1]:
            way_out = "if the target holds classes, use --likelihood categorical"
        parsed[j] = np.fmax(parse_column(column, mark, place(j), way_out), known[:, j])
    values = np.reshape([parsed[j] for j in cells], (len(cells), len(titles))).T
    kept = without_totals(
        values, titles, titled, how.totals, lambda i: f"line {body.lines[i]}", notes
    )
    if not how.like:  # there, an empty row is one to be predicted
        kept &= filled.any(axis=1)

    def describe_gap(row: int, k: int) -> str:
        i = int(np.flatnonzero(kept)[row])
        cell = body.cells[i, chosen[k]]
        return f"{place(chosen[k])(i)}: the cell {f'holds {cell!r}' if cell else 'is empty'}"

    frame = pd.DataFrame({j: parsed[j] for j in chosen}, layout.labels)
    frame = frame.set_axis([names[j] for j in chosen], axis=1)
    return Columns(frame if kept.all() else frame[kept], describe_gap, notes, "," in marks)


def _holds_text(column: Array) -> bool:
    """A few words among numbers are mistakes, and no classes."""
    filled = np.flatnonzero(column)
    sample = column[filled[:: 1 + len(filled) // _CELLS_SAMPLED]].tolist()
    return sum(map(is_word, sample)) > sum(map(is_number, sample))


def _holds_classes(column: Array, likelihood: str | None, place: Callable[[int], str]) -> bool:
    """Whether the target is to be kept as it is written."""
    if likelihood == "gaussian":
        return False
    values = [cell for cell in dict.fromkeys(column.tolist()) if not GAP.fullmatch(cell)]
    if likelihood:
        return not all(_WHOLE.fullmatch(value) or is_missing(value) for value in values)
    if _holds_text(column) or all(value.lower() in ("true", "false") for value in values):
        return True
    if code := next(filter(_CODE.fullmatch, values), None):
        raise InducedError(
            f"{place(column.tolist().index(code))}: {code!r} may be a class or a number. Say which "
            "with --likelihood categorical or --likelihood gaussian."
        )
    return False


def _words(column: Array) -> Array:
    """With None for each gap. A dash is no gap where it stands against a plus."""
    cells = column.tolist()
    gaps = set(filter(GAP.fullmatch, set(cells)))
    if any(cell and not cell.strip("+") for cell in set(cells)):
        gaps = {gap for gap in gaps if not gap or gap.strip("-\u2013\u2014")}
    return np.array([None if cell in gaps else cell for cell in cells], object)


def _choose(names: dict[int, Any], how: Reading) -> list[int]:
    """The positions of the features, and last that of the target if there is one."""

    def find(wanted: Any) -> int:
        exact = [j for j, name in names.items() if str(name) == str(wanted)]
        found = exact or [j for j, name in names.items() if plain(name) == plain(wanted)]
        if not found:
            raise unknown("column", wanted, map(str, names.values()))
        if len(found) > 1:
            raise InducedError(f"{len(found)} columns are named {wanted!r}. Rename all but one.")
        return found[0]

    if how.like:
        count = len(how.like.features)
        # Columns with no header are known by their places, which the others may have shifted.
        if list(names.values()) == list(range(1, len(names) + 1)):
            if len(names) == count:
                return list(names)
            if len(names) != count + len(how.drop) + 1:
                raise InducedError(
                    f"it has {len(names)} columns and no header. Give it the {count} features "
                    "alone, or every column of the training table."
                )
        if len(set(chosen := [find(name) for name, _ in how.like.features])) < count:
            raise InducedError("two features of the training table have one name. Rename one.")
        return chosen
    last = [] if how.target is None else [find(how.target)]
    out = {*map(find, how.drop), *last}
    if not (kept := [j for j in names if j not in out]):
        raise InducedError("no column is left as a feature. Drop fewer.")
    return kept + last
