"""A module, a factory or a prior on a module as a subject: starts that are measured one by one."""

import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import special

from induced.adapters.remedy import Remedy
from induced.adapters.start import Start
from induced.core.arrays import Array
from induced.core.progress import bar_if_slow
from induced.graph.batch import Batch, is_floating, to_numpy
from induced.graph.calling import ModelRaised, draw_seed
from induced.graph.paths import checked_only, owner, pattern
from induced.measure.examination import Examination
from induced.measure.loss import as_targets, typical_loss
from induced.measure.one_start import Measured, inputs_differ, measure
from induced.measure.profile import (
    LEARNING,
    PARAMETER_COLUMNS,
    SIGNAL_COLUMNS,
    Advice,
    Profile,
    table,
)
from induced.measure.signals import Row
from induced.measure.standardising import standardising
from induced.model.inputs import paired

_MOST_ROWS = 512
_DRAWS = range(3, 16)
_ENTRIES_DRAWN = 5e7  # parameters times draws, which takes a few seconds
_TYPICAL = (
    "log_variance", "log_distance", "log_angle", "log_gradient", "log_first_gradient",
    "flat", "flat_at_both_ends", "one_hot", "copies",
)  # fmt: skip


@dataclass(frozen=True)
class ModuleSubject:
    """`draw(batch, seed)` gives a start. Unless `is_random`, it is always the same one."""

    description: str
    draw: Callable[[Batch, int], Start]
    is_random: bool
    advice: Advice = field(default_factory=Advice)
    remedies: tuple[Remedy, ...] = ()
    site_suffix: str = ""

    def start(self, batch: Batch, seed: int, number: int = 0) -> Start:
        own = draw_seed(seed, number) if self.is_random else seed
        return self.draw(batch, own).mended(self.remedies, own)

    def profile(self, examination: Examination) -> Profile:
        return self.measure(examination)[0]

    def measure(self, examination: Examination) -> tuple[Profile, Measured]:
        """The profile, and what was measured of the first draw."""
        errors = []
        for batch, y, notes in _attempts(examination):
            try:
                draws = self._measure_draws(batch, y, examination)
            except ModelRaised as error:
                errors.append(error)
            else:
                advice = replace(self.advice, arguments=examination.arguments)
                return self._profile(draws, batch, notes, advice), draws[0]
        raise errors[0]

    def _measure_draws(self, batch: Batch, y: Array | None, asked: Examination) -> list[Measured]:
        start = self.start(batch, asked.seed)
        parameters = start.adapter.parameters()
        only = checked_only(asked.only, [p for k, v in parameters.items() for p in (k, *v.ties)])
        size = sum(math.prod(parameter.shape) for parameter in parameters.values())
        count = asked.draws or int(
            np.clip(_ENTRIES_DRAWN // max(size, 1), _DRAWS.start, _DRAWS.stop)
        )
        is_shown = self.is_random and asked.progress is not False
        numbers = (
            bar_if_slow("starts", iterable=range(count))
            if is_shown
            else range(count if self.is_random else 1)
        )
        return [
            measure(
                self.start(batch, asked.seed, number) if number else start,
                batch, y, asked.likelihood, only, asked.seed,
            )
            for number in numbers
        ]  # fmt: skip

    def _profile(
        self, draws: list[Measured], batch: Batch, notes: list[str], advice: Advice
    ) -> Profile:
        first = draws[0]
        signals = [
            _over_draws([d.signals[key] for d in draws if key in d.signals])
            for key in first.signals
        ]
        for row in signals:
            row["site"] = row["path"] + self.site_suffix
        rows = [
            _parameter_over_draws([d.parameters.get(p, row) for d in draws])
            for p, row in first.parameters.items()
        ]
        parameters = dict(zip(first.parameters, rows))
        loss = typical_loss([d.loss for d in draws])
        main = first.routes[0]
        reads_tokens = bool(main) and signals[main[0]]["kind"] == "lookup"
        if not reads_tokens:
            line = standardising(
                to_numpy(batch.first), len(batch.arrays) == 1 > len(batch.keywords)
            )
            advice = replace(advice, standardise=line)
        return Profile(
            table(signals, SIGNAL_COLUMNS),
            tuple(first.routes),
            lambda: table(rows, PARAMETER_COLUMNS, list(parameters)),
            has_values=True,
            draws=len(draws),
            rows=batch.rows,
            loss=loss,
            unseen_share=_unseen_share(parameters, first),
            notes=(*notes, *_notes(parameters, first, batch, loss is not None)),
            sources=dict.fromkeys(
                ("variance", "distance", "gradient", *("fluctuation", "dead") * self.is_random),
                "draws" if self.is_random else "values",
            ),
            advice=advice,
        )


def _attempts(examination: Examination) -> Iterator[tuple[Batch, Array | None, list[str]]]:
    """The batch, and others to try should the model refuse it; each with its y and notes."""
    whole, y = Batch.of(examination.x), examination.y
    if hasattr(examination.x, "columns") and y is not None:
        y = paired(examination.x, y)
    y = whole.keywords.get("labels") if y is None else y
    y = None if y is None else as_targets(y)
    attempts = [(whole, y, list[str]())]
    # Only a lone array is known to have its inputs along the first axis.
    most = examination.rows or (_MOST_ROWS if len(whole.arrays) == 1 else whole.rows)
    if whole.rows > most and (y is None or y.shape[:1] == (whole.rows,)):
        rows = np.linspace(0, whole.rows - 1, most).round().astype(int)
        note = f"Of the {whole.rows:,} rows, {most} were used, evenly spread."
        attempts.insert(0, (whole.take(rows), None if y is None else y[rows], [note]))
    for batch, targets, notes in attempts:
        yield batch, targets, notes
        if not is_floating(batch.first):
            floats = to_numpy(batch.first).astype(np.float32)
            yield batch.with_first(floats), targets, notes


def _over_draws(rows: Sequence[Row]) -> Row:
    """The typical draw: a mean would be carried by the rare large ones."""
    if len(rows) == 1:
        return rows[0]
    values = np.sort(
        [[row.get(name, SIGNAL_COLUMNS[name]) for name in _TYPICAL] for row in rows], axis=0
    )
    known = (~np.isnan(values)).sum(axis=0)
    typical = dict(zip(_TYPICAL, values[np.maximum(known - 1, 0) // 2, range(len(_TYPICAL))]))
    variances = np.array([row["log_variance"] for row in rows])
    finite = variances[np.isfinite(variances)]
    noise = special.polygamma(1, max(rows[0]["neurons"], 1) / 2)  # of a mean over Gaussian neurons
    spread = math.sqrt(max(finite.var(ddof=1) - noise, 0)) if len(finite) > 2 else math.nan
    return rows[0] | typical | {
        "fluctuation": spread,
        "dead": float(np.mean([row.get("dead", 0.0) for row in rows])),
        "is_finite": all(row["is_finite"] for row in rows),
        "gradient_is_finite": all(row["gradient_is_finite"] for row in rows),
    }  # fmt: skip


def _parameter_over_draws(rows: Sequence[Row]) -> Row:
    if len(rows) == 1 or "std" not in rows[0]:
        return rows[0]
    order = list(LEARNING)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        means = np.array([row["mean"] for row in rows])
        return rows[0] | {
            "mean": float(means.mean()),
            "std": float(np.sqrt(np.mean([np.square(row["std"]) for row in rows]) + means.var())),
            "gradient": float(np.median([row.get("gradient", math.nan) for row in rows])),
            "not_finite": max(row.get("not_finite", 0) for row in rows),
            "learning": min((row["learning"] for row in rows), key=order.index),
        }


def _is_hidden(path: str, row: Row, measured: Measured) -> bool:
    """Inside code that could not be followed, or before it."""
    is_unexplained = row["learning"] in ("now", "after a step", "frozen")
    return (is_unexplained and path in measured.topology.stranded) or path in measured.graph.hidden


def _is_unseen(path: str, row: Row, measured: Measured) -> bool:
    is_opened = path in measured.graph.used and not _is_hidden(path, row, measured)
    return not is_opened or row["learning"] in ("not reached", "other output")


def _unseen_share(parameters: dict[str, Row], measured: Measured) -> float:
    """By entries or by matrices, whichever is more, so that one large table hides nothing."""
    judged = {path: row for path, row in parameters.items() if row["judged"]}
    unseen = {path for path, row in judged.items() if _is_unseen(path, row, measured)}
    if measured.graph.is_routed:
        # An expert that the batch does not reach is like one that it does.
        seen = {pattern(path) for path in judged.keys() - unseen}
        unseen = {path for path in unseen if pattern(path) not in seen}
    sizes = {path: math.prod(row["shape"]) for path, row in judged.items()}
    matrices = {path for path, row in judged.items() if len(row["shape"]) > 1}
    if not any(row["kind"] != "module" for row in measured.signals.values()):
        return 1.0
    by_entries = sum(sizes[path] for path in unseen) / max(sum(sizes.values()), 1)
    return max(by_entries, len(unseen & matrices) / max(len(matrices), 1))


def _notes(
    parameters: dict[str, Row], measured: Measured, batch: Batch, has_loss: bool
) -> Iterator[str]:
    groups: dict[str, list[str]] = {}
    for path, row in parameters.items():
        if (
            row["judged"]
            and row.get("role") not in ("bias", "shift")
            and _is_unseen(path, row, measured)
        ):
            reason = {
                "other output": "Only another output than f gives them a gradient",
                "not reached": "This batch gives them no gradient",
                "frozen": "They are frozen, and this batch does not reach them",
                "now": "The way from x through them to f could not be followed",
            }.get("now" if _is_hidden(path, row, measured) else row["learning"])
            if reason:
                groups.setdefault(reason, []).append(owner(path) or path)
    for reason, paths in groups.items():
        yield f"Not judged: {listed(paths)}. {reason}."
    if outside := [path for path, row in parameters.items() if not row["judged"]]:
        yield f"Not judged: the {len(outside):,} parameters outside `only`."
    learning = {path for path, row in parameters.items() if row["learning"] == "now"}
    if unmeasured := [
        row["path"]
        for row in measured.signals.values()
        if math.isnan(row["log_gradient"]) and row["is_finite"] and row["gradient_is_finite"]
        if learning.intersection(row["weights"])
    ]:
        yield f"Not checked: the gradients at {listed(unmeasured)}, which autograd does not show."
    if before := [row["path"] for row in measured.signals.values() if row.get("feeds_unopened")]:
        yield f"Not checked: the code after {listed(before)}, whose operations could not be seen."
    if not any(inputs_differ(batch)):
        yield ONE_ROW
    if not has_loss:
        yield NO_LOSS


ONE_ROW = "Not checked: whether inputs stay distinct. That needs two rows that differ."
NO_LOSS = "Not checked: the first loss. Give y, or likelihood= if the outputs are logits."


def listed(paths: Sequence[Any], most: int = 3) -> str:
    names = list(dict.fromkeys(paths))
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
