"""Sentences that the page and the command line share. They need no plotting library."""

from typing import Any

from induced.diagnosis.diagnose import Diagnosis
from induced.sampling.tree import describe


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


def rows_in_words(diagnosis: Diagnosis) -> str:
    chains, draws, used = diagnosis.survey.f.shape[:3]
    total = diagnosis.shape[0]
    rows = f"all {total} rows"
    if used < total:
        rows = f"{used} of the {total:,} rows, among them those of smallest and largest norm"
    return f"Drew {chains} chains of {draws:,} draws, in {diagnosis.survey.dtype}, on {rows}."
