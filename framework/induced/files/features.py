"""From columns with words and gaps to a table of numbers."""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from induced.core import limits
from induced.core.arrays import Array
from induced.core.errors import InducedError, warn
from induced.model.inputs import as_inputs, as_numbers

_FEW_CLASSES = 10
_AMOUNT = re.compile(r"[$€£(]? ?[-+]?[\d.,]+( ?[%$€£)]| \w+)?")


@dataclass(frozen=True)
class Columns:
    frame: pd.DataFrame  # numbers or text, with gaps
    describe_gap: Callable[[int, int], str]  # by row and column
    notes: list[str] = field(default_factory=list)


def as_features(
    columns: Columns,
    last_is_target: bool,
    encode: bool,
    missing: str | None,
    like: pd.DataFrame | None = None,
) -> tuple[pd.DataFrame, Array | None]:
    """x and y. What was done goes in the notes. `like` is an x whose columns and means to use."""
    frame, notes, count = columns.frame, columns.notes, columns.frame.shape[1] - last_is_target
    for name, column in frame.iloc[:, :count].items():
        if is_text(column) and not encode:
            raise InducedError(
                f"column {name!r} holds text, such as {column.dropna().iloc[0]!r}. Leave it out "
                f"with --drop {str(name)!r}, or make it one-hot with --encode (in Python, drop= or "
                "encode=True)."
            )
    gaps = frame.isna().to_numpy()
    if gaps.any() and not missing:
        row, position = np.argwhere(gaps)[0].tolist()
        raise InducedError(
            f"{columns.describe_gap(row, position)}. Fill it in, --drop the column, or use "
            "--missing drop or --missing mean (missing= in Python)."
        )
    # A target is never made up.
    if (lost := gaps[:, 0 if missing == "drop" else count :].any(axis=1)).any():
        if lost.all():
            raise InducedError("every row has a gap. --drop the columns that have most.")
        notes.append(f"Rows left out for a gap: {lost.sum():,} of {len(lost):,}.")
        frame, gaps = frame[~lost], gaps[~lost]
    x = frame.iloc[:, :count]
    if like is not None:
        return _as_in(like, x, notes), None
    if (blank := gaps.all(axis=0)).any() and len(x):
        raise InducedError(f"column {x.columns[blank.argmax()]!r} has only gaps. --drop it.")
    if encode:
        x = pd.concat([_one_hot(c, notes) if is_text(c) else c for _, c in x.items()], axis=1)
    if gaps.any():
        notes.append(f"Gaps filled with their column's mean: {gaps.sum():,}.")
        x = x.apply(
            lambda c: (
                c.astype(float).fillna(c.astype(float).mean()) if c.dtype.kind in "biuf" else c
            )
        )
    y = frame.iloc[:, -1].infer_objects().to_numpy() if last_is_target else None
    return pd.DataFrame(as_inputs(x).values.astype(float), x.index, x.columns), y


def _as_in(like: pd.DataFrame, x: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    """Each column of x stands for the next one of `like`, or if that is one-hot, the next few."""
    parts: list[Array] = []
    for name, column in x.items():
        ahead, prefix = like.columns[len(parts) :], f"{name}="
        own = [c for c in ahead if str(c).startswith(prefix)]
        if ahead[0] == name:
            parts.append(as_numbers(column, f"Column {name!r}").astype(float))
            continue
        values = column.map(_tidy, "ignore").astype(object)
        known = [c.removeprefix(prefix) for c in own]
        if len(unseen := values[values.notna() & ~values.isin(known)]):
            warn(
                f"Column {name!r} has values that the training table lacks, such as "
                f"{unseen.iloc[0]!r}. Their {len(unseen):,} rows count as none of its classes."
            )
        parts += [np.where(values.isna(), np.nan, values == value) for value in known]
    frame = pd.DataFrame(np.transpose(parts), x.index, like.columns)
    if gaps := int(x.isna().sum().sum()):
        notes.append(f"Gaps filled with the training column's mean: {gaps:,}.")
    return frame.mask(frame.isna(), np.broadcast_to(like.mean(), frame.shape))


def is_text(column: pd.Series) -> bool:
    return bool(column.dtype.kind in "OSU" and column.notna().any())


def _one_hot(column: pd.Series, notes: list[str]) -> pd.DataFrame:
    """A column `name=value` for each value. A gap is a gap in all of them."""
    codes, values = pd.factorize(column.map(_tidy, "ignore").astype(object), sort=True)
    name, way_out = repr(column.name), f"Leave it out with --drop {str(column.name)!r}"
    limits.require_memory(f"Encoding {name}", 32 * len(codes) * len(values), f"{way_out}.")
    if len(values) > max(_FEW_CLASSES, len(codes) / 2) or all(map(_AMOUNT.fullmatch, values)):
        warn(
            f"Column {name} has {len(values):,} different values, such as {values[0]!r}, in "
            f"{len(codes):,} rows. {way_out} if they are names, dates or numbers with units."
        )
    loose = pd.Index([unicodedata.normalize("NFKC", v).casefold().rstrip(".") for v in values])
    if loose.has_duplicates:
        alike = " and ".join(map(repr, values[loose == loose[loose.duplicated()][0]]))
        warn(f"Column {name} has {alike}, which were taken for different values.")
    notes.append(f"Column {name} was encoded as {len(values)} columns of 0 and 1.")
    ones = np.where(codes[:, None] < 0, np.nan, codes[:, None] == np.arange(len(values)))
    return pd.DataFrame(ones, column.index, [f"{column.name}={value}" for value in values])


def _tidy(value: object) -> str:
    """Without the differences that cannot be seen."""
    return unicodedata.normalize("NFC", " ".join(str(value).split()))
