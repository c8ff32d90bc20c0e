"""A user's batches: read from a loader, or cut from arrays."""

import contextlib
import itertools
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from induced.adapters.factory import without_a_trace
from induced.adapters.learner import Item
from induced.adapters.origin import adapters_in_use
from induced.core.arrays import Array
from induced.core.errors import InducedError
from induced.graph.batch import Batch, arrays_in, is_array, is_record, to_numpy

ORDERED = 0.1  # of the changes of class that shuffled rows would have
_TELLING = 20  # changes expected; a tenth of so many comes by chance once in a million
_MOST_READ = 256  # batches, in search of a change of class
_ROWS_A_STEP = 64


class Labels(NamedTuple):
    """The order in which a loader gives its classes."""

    rows: int
    classes: int
    changes: int  # from one row to the next
    expected: float  # were the same rows shuffled
    is_whole: bool  # the loader was read to its end

    @property
    def is_sorted(self) -> bool:
        return self.expected >= _TELLING and self.changes < ORDERED * self.expected


class Feed(NamedTuple):
    items: tuple[Item, ...]
    labels: Labels | None
    rows_first: bool  # the loader has stacked its rows along the first axis


def is_loader(x: Any) -> bool:
    if isinstance(x, list):  # of batches, as against one argument or a nest of numbers
        return bool(x) and all(_is_batch(item) for item in x)
    is_batch = is_array(x) or is_record(x) or isinstance(x, Mapping | tuple | str | Batch)
    return isinstance(x, Iterable) and not is_batch and not hasattr(x, "columns")


def _is_batch(item: Any) -> bool:
    if type(item) is list and all(isinstance(part, np.ndarray) for part in item):
        return len({part.shape for part in item}) > 1  # rows of one length are a nest of numbers
    is_nest = isinstance(item, tuple | list | Mapping) or is_record(item)
    return is_nest and any(array.shape for array in arrays_in(item))


def read_loader(loader: Iterable[Any], count: int, seed: int) -> Feed:
    """The first batches. Further labels are read for as long as they might yet prove sorted."""
    items, classes = list[Item](), list[Array]()
    with without_a_trace(seed), contextlib.ExitStack() as restoring:
        for adapter in adapters_in_use():
            restoring.enter_context(adapter.reading(loader))
        is_whole = True
        for number, given in enumerate(loader, 1):
            item = as_item(given)
            items += [item] * (number <= count)
            own = _classes_of(item)
            classes += [] if own is None else [own]
            order = _order(classes, False)
            is_open = order and order.expected < _TELLING and number < _MOST_READ
            if number >= count and not is_open:
                is_whole = False
                break
    if not items:
        raise InducedError("The loader gives no batch. If it is a generator, it may be used up.")
    rows_first = getattr(loader, "batch_size", None) == items[0].x.rows
    return Feed(tuple(items), _order(classes, is_whole), rows_first)


def as_item(given: Any) -> Item:
    """(x, y), or (x1, x2, ..., y), or a batch that holds its own labels or has none."""
    if not isinstance(given, tuple | list):
        return Item(Batch.of(given), labels_in(given), given)
    if len(given) == 1:
        return Item(Batch.of(given[0]), labels_in(given[0]), given)
    return Item(Batch.of(given[0] if len(given) == 2 else tuple(given[:-1])), given[-1], given)


def labels_in(x: Any) -> Any:
    labels = x.get("labels") if isinstance(x, Mapping) else is_record(x) and getattr(x, "y", None)
    return labels if is_array(labels) else None


def minibatches(item: Item, count: int, seed: int) -> tuple[Item, ...]:
    """Of a whole data set, since a step is seldom taken on all of it."""
    rng = np.random.default_rng(seed)
    orders = (rng.permutation(item.x.rows) for _ in itertools.count())
    rows = np.fromiter(itertools.chain.from_iterable(orders), int, count * _ROWS_A_STEP)
    return tuple(rows_of(item, own) for own in rows.reshape(count, -1))


def rows_of(item: Item, rows: Array) -> Item:
    x, y = item.x.take(rows), None if item.y is None else item.y[rows]
    return Item(x, y, x.first if y is None else (x.first, y))


def _classes_of(item: Item) -> Array | None:
    """One whole number for each row, or None."""
    if not is_array(item.y) or tuple(item.y.shape) not in ((item.x.rows,), (item.x.rows, 1)):
        return None
    y = to_numpy(item.y).ravel()
    return (
        y if y.dtype.kind in "biu" or (y.dtype.kind == "f" and np.isin(y, (0, 1)).all()) else None
    )


def _order(classes: list[Array], is_whole: bool) -> Labels | None:
    if not classes:
        return None
    y = np.concatenate(classes)
    shares = np.unique(y, return_counts=True)[1] / len(y)
    expected = (len(y) - 1) * (1 - float(shares @ shares))
    return Labels(len(y), len(shares), int((y[1:] != y[:-1]).sum()), expected, is_whole)
