"""Sentences that the page and the command line share. They need no plotting library."""

from collections.abc import Sequence
from typing import Any

from induced.montecarlo.survey import Survey
from induced.sampling.tree import describe
from induced.subject.finding import Finding
from induced.subject.paths import pattern
from induced.subject.remedy import Remedy

_LISTED = 4


def network_in_words(net: Any) -> str:
    def shown(value: Any) -> str:
        if isinstance(value, list):
            few = value if len(value) < 9 else [*value[:4], "...", value[-1]]
            return f"[{', '.join(map(shown, few))}]"
        return f"{value:.6g}" if isinstance(value, float) else str(value)

    options = describe(net.options)
    listed = ", ".join(
        f"{key} {shown(value)}" for key, value in options.items() if value is not None
    )
    return f"{net.architecture}: {listed}" if listed else net.architecture


def rows_in_words(drawn: Survey, total: int) -> str:
    chains, draws, used = drawn.f.shape[:3]
    rows = f"all {total} rows"
    if used < total:
        rows = f"{used} of the {total:,} rows, among them those of smallest and largest norm"
    return f"Drew {chains} chains of {draws:,} draws, in {drawn.dtype}, on {rows}."


def changes_in_words(remedies: Sequence[Remedy]) -> list[str]:
    """A line for each, but one for like changes to the same parameter of many blocks."""
    alike: dict[tuple[str, ...], list[Remedy]] = {}
    for remedy in remedies:
        alike.setdefault((pattern(remedy.path), remedy.action, remedy.reason), []).append(remedy)
    lines = []
    for group in alike.values():
        for remedy in group if len(group) <= _LISTED else group[:1]:
            more = f" So too {len(group) - 1} like it, up to {group[-1].path}." * (
                len(group) > _LISTED
            )
            lines += [f"  {remedy.path}: {remedy.in_words}, because {remedy.reason}.{more}"]
    return lines


def place_in_words(finding: Finding) -> str:
    if finding.where and finding.where != f"layer{finding.layer}":
        # A container's children may be named by numbers alone.
        return f", at {'module ' * finding.where.isdigit()}{finding.where}"
    return f", from layer {finding.layer}" if finding.where else ""
