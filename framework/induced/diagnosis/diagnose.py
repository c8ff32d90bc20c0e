"""`diagnose`: will this network pass signals and gradients through its depth?"""

import html
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from induced.core import limits
from induced.core.arrays import Array
from induced.core.checks import checked_seed, whole_number
from induced.diagnosis import findings as rules
from induced.diagnosis.findings import Finding
from induced.diagnosis.profile import THEORY_ROWS, Signals, dead_share, fluctuation, measure_signals
from induced.model.inputs import as_inputs
from induced.model.network import Network, require_network
from induced.montecarlo.survey import CHAINS, Survey, choose_rows, survey


def diagnose(
    net: Network,
    x: Any,
    draws: int | None = None,
    seed: int = 0,
    rows: int = 32,
    progress: bool | None = False,
) -> "Diagnosis":
    """Follow variance, distance between inputs, gradients and fluctuation through the layers.

    `draws` is the total, by default as many as take a few seconds, from 64 to 2,000.
    At most `rows` rows are used, always with those of smallest and largest norm.
    """
    net, inputs = require_network(net), as_inputs(x)
    chosen = choose_rows(inputs, whole_number("rows", rows, most=limits.REPORT_ROWS))
    each = None if draws is None else math.ceil(whole_number("draws", draws) / CHAINS)
    drawn = survey(net.root, chosen, each, checked_seed(seed), progress)
    signals = measure_signals(drawn, choose_rows(chosen, THEORY_ROWS).values)
    spread, dead = fluctuation(drawn), dead_share(drawn)
    found = (
        *rules.signal_findings(net, chosen.values, signals),
        *rules.width_findings(net, spread, dead),
        *rules.reliability_findings(signals, spread, len(drawn.log_second)),
    )
    return Diagnosis(found, net, inputs.values.shape, drawn, signals, spread, dead)


@dataclass(frozen=True, eq=False, repr=False)
class Diagnosis:
    findings: tuple[Finding, ...]
    net: Network
    shape: tuple[int, ...]  # of the whole x
    survey: Survey
    signals: Signals
    fluctuation: Array
    dead: Array

    @property
    def ok(self) -> bool:
        """No finding other than "unreliable"."""
        return all(finding.code == "unreliable" for finding in self.findings)

    @property
    def verdict(self) -> str:
        if self.ok:
            return "ok: signals and gradients pass through this network."
        return f"not ok: {', '.join(f.code for f in self.findings if f.code != 'unreliable')}."

    @property
    def sources(self) -> dict[str, str]:
        """For each quantity, "theory" or "draws"."""
        return self.signals.sources | {"fluctuation": "draws", "dead": "draws"}

    @property
    def method(self) -> str:
        """What the signal was followed by: "theory" or "draws"."""
        return self.sources["variance"]

    @property
    def method_in_words(self) -> str:
        by = {
            source: ", ".join(name for name, used in self.sources.items() if used == source)
            for source in ("theory", "draws")
        }
        theory = f"From infinite-width theory: {by['theory']}. " if by["theory"] else ""
        why = f" ({self.signals.why_draws.split('. ')[0]}.)" if self.signals.why_draws else ""
        return f"{theory}From {len(self.survey.log_second):,} draws: {by['draws']}.{why}"

    def to_dict(self) -> dict[str, Any]:
        """Plain values for JSON. A number that is not finite becomes None."""
        signals = self.signals
        logs = {
            "variance": signals.log_variance,
            "distance": signals.log_distance,
            "gradient": signals.log_gradient,
        }
        with np.errstate(over="ignore"):
            by_layer = {name: None if v is None else np.exp(v) for name, v in logs.items()}
        by_layer |= {"fluctuation": self.fluctuation, "dead": self.dead}
        return {
            "ok": self.ok,
            "findings": [plain(finding._asdict()) for finding in self.findings],
            "method": self.method,
            "sources": self.sources,
            "draws": len(self.survey.log_second),
            "rows": len(self.survey.inputs.values),
            "layers": {"site": list(self.survey.taps)} | plain(by_layer),
        }

    def to_html(self, path: str | Path | None = None) -> str:
        """The report as one self-contained page, also written to `path` if one is given."""
        from induced.report.page import render, write

        page = render(self)
        if path is not None:
            write(page, path)
        return page

    def __repr__(self) -> str:
        lines = [f"Verdict: {self.verdict}"]
        for finding in self.findings:
            lines += [f"  {finding.code}, from layer {finding.layer}: {finding.message}"]
            lines += [f"    fix: {finding.fix}"]
        return "\n".join([*lines, self.method_in_words])

    def _repr_html_(self) -> str:
        # In a frame, so that the page's styles and the notebook's leave each other alone.
        page = html.escape(self.to_html())
        return f'<iframe srcdoc="{page}" style="width:100%;height:48rem;border:0"></iframe>'


def plain(value: Any) -> Any:
    """Lists and dicts of Python values, with None for a number that JSON cannot hold."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
