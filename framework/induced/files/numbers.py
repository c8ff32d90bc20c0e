"""Numbers as people write them: decimal points or commas, grouped thousands, TRUE and FALSE."""

import re
from collections.abc import Callable

import numpy as np

from induced.core.arrays import Array
from induced.core.errors import InducedError

MISSING = re.compile(
    r"|[-–—?.]+|na|n/a|n\.a\.|<na>|[-+]?(nan|inf|infinity)|null|none|missing"  # noqa: RUF001
    r"|#(n/a|div/0!|value!|ref!|num!|name\?)",
    re.IGNORECASE,
)
_TRUTH = {"true": 1.0, "false": 0.0}
_SPACERS = " '\u00a0\u202f\u2009\u2019"


def _pattern(decimal: str, grouper: str) -> re.Pattern[str]:
    groups = "|".join(rf"[1-9]\d{{0,2}}(?:[{mark}]\d{{3}})+" for mark in (grouper, _SPACERS))
    mantissa = rf"(?:\d+|{groups})(?:[{decimal}]\d*)?|[{decimal}]\d+"
    return re.compile(rf"[-+]?(?:{mantissa})(?:[eE][-+]?\d+)?")


_FORMS = {
    decimal: (_pattern(decimal, grouper), str.maketrans(decimal, ".", grouper + _SPACERS))
    for decimal, grouper in (".,", ",.")
}


def readings(cell: str) -> dict[str, float]:
    """The cell's value under each decimal mark that can read it."""
    if cell.lower() in _TRUTH:
        return dict.fromkeys(_FORMS, _TRUTH[cell.lower()])
    cell = cell.replace("\u2212", "-")
    return {
        decimal: float(cell.translate(plain))
        for decimal, (pattern, plain) in _FORMS.items()
        if pattern.fullmatch(cell)
    }


def is_number(cell: str) -> bool:
    return bool(readings(cell))


def is_text(cell: str) -> bool:
    return not is_number(cell) and not MISSING.fullmatch(cell)


def parse_columns(
    columns: list[Array], delimiter: str, decimal: str | None, place: Callable[[int, int], str]
) -> Array:
    """The columns as a matrix of floats. `place(row, column)` words a cell's position.

    1,234 and 1.234 are settled by the other numbers of their column, then of the file.
    """
    marks = [{decimal} if decimal else _certain_mark(column) for column in columns]
    in_file = set().union(*marks)
    values = np.empty((len(columns[0]), len(columns)))
    for j, (column, own) in enumerate(zip(columns, marks)):
        settled = own or (in_file if len(in_file) == 1 else set())
        if not settled and _point_is_plain(column, delimiter):
            settled = {"."}
        mark = next(iter(settled), None)
        if mark == "." and (plain := _plain_floats(column)) is not None:
            values[:, j] = plain
            continue
        for i, cell in enumerate(column.tolist()):
            try:
                values[i, j] = _parse(cell, mark)
            except InducedError as error:
                raise InducedError(f"{place(i, j)}: {error}") from None
    return values


def _certain_mark(column: Array) -> set[str]:
    """The decimal mark of the column's first number that only one mark can read."""
    marked = (np.strings.find(column, ".") >= 0) | (np.strings.find(column, ",") >= 0)
    return next((set(r) for r in map(readings, column[marked]) if len(r) == 1), set())


def _point_is_plain(column: Array, delimiter: str) -> bool:
    """With no other evidence, whether 1.234 in this column is safely a decimal."""
    if (np.strings.find(column, ",") >= 0).any():
        return False
    pointed = np.strings.find(column, ".") >= 0
    return bool(delimiter == "," or not pointed.any() or (pointed.all() and delimiter != ";"))


def _plain_floats(column: Array) -> Array | None:
    try:
        values = column.astype(float)
    except ValueError:
        return None
    # float() also takes nan, inf and 1_000.
    return (
        values if np.isfinite(values).all() and (np.strings.find(column, "_") < 0).all() else None
    )


def _parse(cell: str, mark: str | None) -> float:
    found = readings(cell)
    if MISSING.fullmatch(cell):
        shown = f"holds {cell!r}" if cell else "is empty"
        raise InducedError(f"the cell {shown}. Fill it in, delete the row, or --drop the column.")
    if not found:
        raise InducedError(f"{cell!r} is not a number. Correct it, or --drop the column.")
    if mark is None and found["."] != found[","]:
        raise InducedError(
            f"{cell!r} is ambiguous: it may be {found['.']:g} or {found[',']:g}. Name the decimal "
            "mark with --decimal . or --decimal , (decimal= in Python)."
        )
    if mark is not None and mark not in found:
        raise InducedError(
            f"{cell!r} does not fit the decimal mark {mark!r} of the other numbers. Use one mark."
        )
    if not np.isfinite(value := found[mark or "."]):
        raise InducedError(f"{cell!r} is too large for a float. Rescale the column.")
    return value
