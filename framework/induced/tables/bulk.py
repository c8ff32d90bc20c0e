"""A long and regular text file: the layout from its first lines, and its body from pandas."""

import itertools
import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from induced.core.arrays import Array
from induced.tables.layout import Layout, as_labels, choose, find_layout
from induced.tables.numbers import certain_mark, is_number
from induced.tables.records import Reading
from induced.tables.sheet import SAMPLE_ROWS, as_cells, decoded, text_sheet

_FIRST_LINES = 2 * SAMPLE_ROWS + 20
_NO_MARK = "\x1e"
_GAPS = ["NA", "N/A", "NaN", "nan", "?"]
_PANDAS = tuple(map(int, pd.__version__.split(".")[:2]))
_TO_THE_LAST_BIT = {"float_precision": "round_trip"} if _PANDAS < (3, 1) else {}


def read_in_bulk(file: Path, how: Reading) -> Layout | None:
    """None for a file that must be read cell by cell, which also finds what is wrong with it."""
    with file.open("rb") as stream:
        top = b"".join(itertools.islice(stream, _FIRST_LINES))
        if not stream.peek(1) or top.count(b'"') % 2 or "utf-8" not in json.detect_encoding(top):
            return None
        try:
            text, encoding = decoded(top)
            sheet = text_sheet(text, how.decimal)
            layout = find_layout(sheet, how)
            if len(sheet.lines) <= SAMPLE_ROWS or len(layout.names) < 2:
                return None
            mark, numbers = _plain_columns(layout, how)
            if any(b"\0" in part for part in iter(lambda: stream.read(2**20), b"")):
                return None  # where pandas would end the cell
            # An empty cell at either end may belong to a title, or to a short row.
            inner = range(min(layout.names) + 1, max(layout.names))
            gaps = {j: _GAPS + [""] * (j in inner) for j in numbers} if how.missing else {}
            stream.seek(sum(map(len, top.splitlines(keepends=True)[: layout.line(0) - 1])))
            frame = pd.read_csv(
                stream,
                sep=r"\s+" if sheet.delimiter == " " else sheet.delimiter,
                header=None,
                dtype=dict.fromkeys(layout.columns, object) | numbers,
                decimal=mark,
                encoding=encoding,
                na_values=gaps,
                keep_default_na=False,
                skipinitialspace=True,
                **_TO_THE_LAST_BIT,
            )
        except (ValueError, OverflowError):  # ours, pandas' and the decoder's
            return None
    columns = {
        j: own.to_numpy() if j in numbers else as_cells(own.tolist()) for j, own in frame.items()
    }
    if not _is_regular(columns, layout, bool(gaps)):
        return None

    def line(row: int) -> int:  # only for messages, and pandas does not count blank lines
        return find_layout(text_sheet(decoded(file.read_bytes())[0], how.decimal), how).line(row)

    return replace(layout, columns=columns, line=line, examples=layout.columns)


def _plain_columns(layout: Layout, how: Reading) -> tuple[str, dict[int, type]]:
    """The decimal mark, and the type of each feature or label that begins with bare numbers."""
    chosen = {j: layout.columns[j] for j in choose(layout.names, how)}
    for j, (_, classes) in zip(list(chosen), how.like.features if how.like else ()):
        if classes is not None:
            del chosen[j]
    marks = {how.decimal or certain_mark(own) for own in chosen.values() if is_number(own[0])}
    marks -= {None}
    if not marks and layout.delimiter == "," and not (how.like and how.like.decimal_commas):
        marks = {"."}
    # While the mark is in doubt, only whole numbers may pass.
    mark = str(marks.pop()) if len(marks) == 1 else _NO_MARK
    bare = re.compile(rf"[-+\deE{mark}]*\d")
    features = list(chosen)[: len(chosen) - how.has_target]
    types: dict[int, type] = {
        j: float for j in features if all(map(bare.fullmatch, chosen[j].tolist()))
    }
    if layout.labels is not None and as_labels(layout.columns[layout.labels]).dtype.kind == "i":
        types[layout.labels] = int
    return mark, types


def _is_regular(columns: dict[int, Array], layout: Layout, has_gaps: bool) -> bool:
    """No row is short or a comment, no quote runs on, and no column appears further down."""
    last = max(layout.names)
    for j, column in columns.items():
        if column.dtype.kind in "if":
            is_odd = np.isinf(column) if has_gaps else ~np.isfinite(column)
        elif j in layout.names or j == layout.labels:
            is_odd = (np.strings.find(column, "\n") >= 0) | ((j == last) & (column == ""))
            is_odd |= (j == 0) & np.strings.startswith(column, "#")
        else:
            is_odd = column != ""
        if is_odd.any():
            return False
    return last in columns
