"""The report as one page that needs nothing else."""

import importlib.metadata
import importlib.resources
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2

from induced.diagnosis.diagnose import Diagnosis
from induced.files.output import output_path, replacing
from induced.report.evidence import Evidence, gather
from induced.report.plots import network_plots
from induced.report.target import WORDS, TargetCheck
from induced.report.words import network_in_words, rows_in_words


def render(
    diagnosis: Diagnosis,
    evidence: Evidence | None = None,
    *,
    data: Sequence[str] = (),
    command: str | None = None,
    target: TargetCheck | None = None,
) -> str:
    """`data` are sentences on where x came from."""
    evidence = evidence or gather(diagnosis)
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters["figure"] = _figure
    template = importlib.resources.files(__package__).joinpath("page.jinja").read_text("utf-8")
    drawn = diagnosis.survey
    in_python = f"induced.diagnose(net, x, draws={len(drawn.log_second)}, seed={drawn.seed}, "
    return environment.from_string(template).render(
        diagnosis=diagnosis,
        network=network_in_words(diagnosis.net),
        data=[*data, rows_in_words(diagnosis)],
        evidence=evidence,
        plots=list(network_plots(diagnosis, evidence)),
        moments=zip(drawn.inputs.labels, *(zip(*found) for found in evidence.output)),
        target=target,
        target_words=WORDS,
        calibrated=target and target.calibrated and _replacement(target.calibrated),
        command=command or f"{in_python}rows={len(drawn.inputs.values)}).to_html('report.html')",
        version=importlib.metadata.version("induced"),
    )


def write(page: str, path: str | Path) -> None:
    with replacing(output_path(path)) as new:
        new.write_text(page, encoding="utf-8", errors="replace")


def _replacement(net: Any) -> str:
    cw, cb = (", ".join(f"{v:.6g}" for v in net.options[key]) for key in ("cw", "cb"))
    return f"net = net.replace(cw=[{cw}], cb=[{cb}])"


def _figure(value: float) -> str:
    if not math.isfinite(value):
        return "n/a" if math.isnan(value) else "overflow"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e6 else f"{value:.3g}"
