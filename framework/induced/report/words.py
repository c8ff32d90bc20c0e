"""Sentences that the page and the command line share. They need no plotting library."""

from collections.abc import Sequence

from induced.adapters.remedy import Remedy
from induced.findings.finding import Finding
from induced.graph.paths import pattern
from induced.montecarlo.survey import Survey

_LISTED = 4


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
