"""Where the table lies in a sheet: titles, the header, row labels and empty columns."""

import statistics
from dataclasses import dataclass
from typing import Any

import numpy as np

from induced.core.arrays import Array
from induced.core.errors import InducedError
from induced.files.numbers import MISSING, is_number, is_text
from induced.files.sheet import SAMPLE_ROWS, Sheet

_SAY_WHICH = "Say which with --header yes or --header no (header= in Python)."


@dataclass(frozen=True)
class Layout:
    body: Sheet
    names: dict[int, Any]  # by position in the sheet; without a header, numbers from 1
    labels: Array | None
    has_header: bool
    notes: list[str]  # what was passed over or taken as labels
    empty: tuple[str, ...] = ()  # columns that have a name and nothing else


def find_layout(sheet: Sheet, header: bool | None) -> Layout:
    head = sheet.cells[:SAMPLE_ROWS].tolist()
    data = [i for i, row in enumerate(head) if any(map(is_number, row))]
    if not data:
        raise InducedError("no row holds a number. Give a numeric table with one input a row.")
    data = [i for i in data if not head[i][0].startswith("#")] or data
    usual = [j for j in range(len(head[0])) if _most(bool(head[i][j]) for i in data)]
    numeric = [j for j in usual if _most(is_number(head[i][j]) for i in data)]
    clean = next((i for i in data if all(is_number(head[i][j]) for j in numeric)), data[0])
    shapes = _Shapes(usual, numeric, sheet.delimiter)

    at = None if header is False else _header_row(sheet, head, clean, shapes, header)
    if at is None:
        first = next(i for i in range(clean + 1) if i == clean or not shapes.is_title(head[i]))
    else:
        first = at + 1
    skipped = [int(line) for i, line in enumerate(sheet.lines[:first]) if i != at]
    body = sheet.take(slice(first, None))
    marked = np.flatnonzero(np.strings.startswith(body.cells[:, 0], "#"))
    if comments := [i for i in marked if shapes.is_title(body.cells[i].tolist())]:
        skipped += body.lines[comments].tolist()
        body = body.take(np.delete(np.arange(len(body.lines)), comments))
    if not len(body.lines):
        raise InducedError("it has a header but no rows. Give at least one input.")
    notes = [f"Passed over as title or comment: line {_listed(skipped)}."] if skipped else []

    filled = np.flatnonzero((body.cells != "").any(axis=0)).tolist()
    if at is None:
        _require_rectangular(body, max(usual) + 1)
        return Layout(body, {j: k for k, j in enumerate(filled, 1)}, None, False, notes)
    cells = shapes.header_cells(head[at], int(sheet.lengths[at]), body)
    _require_rectangular(body, max(*usual, *(j for j, name in enumerate(cells) if name)) + 1)
    if is_number(cells[max(usual)]):
        notes.append(f"Line {sheet.lines[at]} was taken as the header.")
    empty = tuple(name for j, name in enumerate(cells) if name and j not in filled)
    labels = None
    if len(filled) > 1 and cells[filled[0]] in ("", "Unnamed: 0"):
        labels = body.cells[:, filled.pop(0)]
        notes.append("The unnamed first column was taken as row labels.")
    names = {j: cells[j] or f"column {j + 1}" for j in filled}
    return Layout(body, names, labels, True, notes, empty)


@dataclass(frozen=True)
class _Shapes:
    """Tells rows apart by the columns that data rows usually fill, and fill with numbers."""

    usual: list[int]
    numeric: list[int]
    delimiter: str

    def is_title(self, row: list[str]) -> bool:
        cells = [cell for cell in row if cell]
        if not is_text(cells[0]):
            return False
        if not any(map(is_number, cells)):
            return True
        is_comment = cells[0].startswith("#") and is_text(cells[0].lstrip("# ") or "#")
        is_wordy = sum(map(is_text, cells)) > len(self.usual) - len(self.numeric)
        return is_wordy and (is_comment or len(cells) != len(self.usual))

    def is_header(self, row: list[str]) -> bool:
        """Names over the columns: mostly words, or words beside rising numbers such as years."""
        cells = self._uncommented(row)
        named = [cell for cell in cells if cell]
        if row[0].startswith("#") and len(named) != len(self.usual):
            return False
        if not named or 2 * len(named) < len(self.usual):
            return False
        over = [cells[j] for j in self.numeric if cells[j]] or named
        numbers = [cell for cell in over if is_number(cell)]
        if not numbers:
            return not all(MISSING.fullmatch(cell) for cell in over)
        words = sum(map(is_text, over))
        return words > len(numbers) or (words > 0 and _counts_up(numbers))

    def header_cells(self, row: list[str], length: int, body: Sheet) -> list[str]:
        cells = [" ".join(cell.split()) for cell in self._uncommented(row)]
        last = max(j for j, cell in enumerate(cells) if cell)
        width = max(self.usual) + 1
        if length == last + 1 == width - 1 and _look_like_labels(body.cells[:, 0]):
            return ["", *cells[:-1]]  # R's write.table has no cell above the row names
        if length < width:
            raise InducedError(
                f"the header has {length} names, but line {body.lines[0]} has {width} cells. "
                "Name every column, or use --header no if that line is a title."
            )
        return cells

    def _uncommented(self, row: list[str]) -> list[str]:
        """numpy.savetxt writes its header after a #."""
        if row[0] == "#" and self.delimiter == " ":
            return [*row[1:], ""]
        return [row[0].lstrip("# ") or row[0], *row[1:]]


def _header_row(
    sheet: Sheet, head: list[list[str]], clean: int, shapes: _Shapes, header: bool | None
) -> int | None:
    for i in reversed(range(clean)):
        lone_title = sheet.lengths[i] == 1 and len(shapes.usual) > 1
        if lone_title and not _look_like_labels(sheet.cells[i + 1 :, 0]):
            continue
        if shapes.is_header(head[i]):
            return i
    at = next(i for i in range(clean + 1) if i == clean or not shapes.is_title(head[i]))
    if header:
        return at
    # pandas writes 0,1,2,... over columns without names, after an empty cell if it has an index.
    row = [head[at][j] for j in shapes.usual]
    below = [cells[j] for cells in head[at + 1 :] for j in shapes.numeric]
    if row[0] == "" and row[1:] == [str(k) for k in range(len(row) - 1)]:
        return at
    names = [head[at][j] for j in shapes.numeric]
    if not below or not _counts_up(names, least=1) or (len(names) < 3 and names[0] != "0"):
        return None
    whole_below = all(cell.lstrip("-").isdigit() for cell in below)
    if whole_below and (len(names) < 3 or names[0] != "0"):
        return None
    if not whole_below and len(names) >= 3 and names[0] == "0":
        return at
    raise InducedError(
        f"line {sheet.lines[at]} ({', '.join(names[:4])}) may be a header or data. {_SAY_WHICH}"
    )


def _counts_up(cells: list[str], least: int = 2) -> bool:
    if len(cells) < least or not all(cell.isdecimal() for cell in cells):
        return False
    return all(int(b) - int(a) == 1 for a, b in zip(cells, cells[1:]))  # noqa: RUF007


def _look_like_labels(column: Array) -> bool:
    cells = column[:SAMPLE_ROWS].tolist()
    return all(map(is_text, cells)) or (cells[0] in ("0", "1") and _counts_up(cells, least=1))


def _require_rectangular(body: Sheet, width: int) -> None:
    usual = statistics.mode(body.lengths.tolist())
    needed = max(np.flatnonzero((body.cells[:, :width] != "").any(axis=0)), default=0) + 1
    wrong = (body.lengths < min(usual, needed)) | (body.cells[:, width:] != "").any(axis=1)
    if wrong.any():
        i = int(np.argmax(wrong))
        raise InducedError(
            f"line {body.lines[i]} has {body.lengths[i]} cells where the table has {width}, so it "
            f"goes wrong by column {min(body.lengths[i], width) + 1}. Correct or delete that line."
        )


def _most(flags: Any) -> bool:
    return statistics.fmean(flags) >= 0.5


def _listed(lines: list[int]) -> str:
    return ", ".join(map(str, lines[:8])) + (", ..." if len(lines) > 8 else "")
