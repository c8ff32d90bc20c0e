"""From the bytes of a text file to a grid of cells."""

import csv
import io
import itertools
import re
import statistics
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import charset_normalizer
import numpy as np

from induced.core.arrays import Array
from induced.core.errors import InducedError
from induced.files.numbers import is_number

ONE_COLUMN = "\x1f"  # a delimiter that no table holds
SAMPLE_ROWS = 200
_DELIMITERS = (";", ",", "\t", "|", " ")
_ROWS_AT_ONCE = 2000
# A table has too few letters to tell all code pages apart. In any other, numbers still read right.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252", "latin_1"]
_PADDING = " \t\r\n\u00a0\u2003\u200b\ufeff\x1a"

Row = tuple[int, list[str]]  # the line that it starts on, and its cells


@dataclass(frozen=True)
class Sheet:
    cells: Array  # strings without their padding; short rows are filled up with ""
    lines: Array
    lengths: Array  # how many cells each row had
    delimiter: str

    def take(self, rows: Array | slice) -> "Sheet":
        return Sheet(self.cells[rows], self.lines[rows], self.lengths[rows], self.delimiter)


def decode(data: bytes) -> str:
    best = charset_normalizer.from_bytes(
        data, steps=1, chunk_size=4096, threshold=1, cp_isolation=_ENCODINGS
    ).best()
    if best is None:
        raise InducedError("it is not text. Save it as CSV, .npy, .parquet or .xlsx.")
    return str(best).removeprefix("\ufeff")


def split(text: str, delimiter: str) -> Iterator[Row]:
    lines: Iterable[str] = io.StringIO(text, newline=None)
    if delimiter == " ":
        lines = (line.replace("\t", " ").strip(" \n") + "\n" for line in lines)
    # A lone "" is how a missing value fills a line, which is not the same as an empty line.
    lines = ("NA\n" if line.rstrip("\n") == '""' else line for line in lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            if reader.line_num > line and any(_swallowed_a_row(c, delimiter, cells) for c in cells):
                raise csv.Error("a quote opens here and swallows the next line")
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InducedError(f"line {line}: {error}. Close or remove the quote.") from error


def _swallowed_a_row(cell: str, delimiter: str, row: list[str]) -> bool:
    parts = [part for line in cell.split("\n")[1:] for part in line.split(delimiter)]
    return sum(is_number(part.strip()) for part in parts) >= max(1, len(row) - 1)


def find_delimiter(text: str) -> str:
    """The delimiter under which most digits fall into cells that are numbers."""
    head = "\n".join(re.split(r"\r\n?|\n", text[:2_000_000])[:SAMPLE_ROWS])

    def digits_read(delimiter: str) -> int:
        try:
            rows = [[cell.strip(_PADDING) for cell in row] for _, row in split(head, delimiter)]
        except InducedError:
            rows = [line.split(delimiter) for line in head.split("\n")]
        numeric = [row for row in rows if any(map(is_number, row))]
        if not numeric or max(statistics.multimode(map(len, numeric))) < 2:
            return 0
        return sum(sum(map(str.isdigit, c)) for row in numeric for c in row if is_number(c))

    scores = {delimiter: digits_read(delimiter) for delimiter in _DELIMITERS if delimiter in head}
    return max(scores, key=scores.__getitem__) if any(scores.values()) else ONE_COLUMN


def make_sheet(rows: Iterable[Row], delimiter: str) -> Sheet:
    """Empty rows are left out."""
    rows = ((line, cells) for line, cells in rows if any(c.strip(_PADDING) for c in cells))
    lines, lengths, blocks = [], [], []
    while block := list(itertools.islice(rows, _ROWS_AT_ONCE)):
        lines += [line for line, _ in block]
        lengths += [len(cells) for _, cells in block]
        width = max(lengths[-len(block) :])
        filled = [cells + [""] * (width - len(cells)) for _, cells in block]
        blocks.append(np.strings.strip(np.array(filled, np.dtypes.StringDType()), _PADDING))
    if not blocks:
        raise InducedError("it is empty. Give a table with one input a row.")
    cells = np.zeros((len(lines), max(lengths)), np.dtypes.StringDType())
    for start, part in zip(range(0, len(lines), _ROWS_AT_ONCE), blocks):
        cells[start : start + len(part), : part.shape[1]] = part
    return Sheet(cells, np.array(lines), np.array(lengths), delimiter)
