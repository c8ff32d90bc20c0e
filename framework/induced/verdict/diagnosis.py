"""The result of `diagnose`, as text, as plain data and as a page."""

import functools
import html
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from induced.core.arrays import Array
from induced.findings.finding import REMARKS, Finding
from induced.graph.batch import Batch
from induced.measure.examination import Examination, Subject
from induced.measure.networks import NetworkSubject
from induced.measure.profile import Profile
from induced.model.host import HostLayer
from induced.model.network import Network
from induced.montecarlo.signals import Measurements, Signals
from induced.montecarlo.survey import Survey
from induced.report.words import place_in_words


@dataclass(frozen=True, eq=False, repr=False)
class Diagnosis:
    """A verdict and its evidence, from `diagnose`. Print it, or let a notebook show its page.

    `findings` is a tuple of `Finding`, causes first, and `profile` is all that was measured.
    """

    findings: tuple[Finding, ...]
    profile: Profile
    net: Any  # the model, as it was given
    subject: Subject
    examination: Examination

    @property
    def ok(self) -> bool:
        """No finding other than "slow" and "unreliable"."""
        return all(finding.code in REMARKS for finding in self.findings)

    @property
    def verdict(self) -> str:
        """One line: ok, or the codes that were found."""
        codes = dict.fromkeys(finding.code for finding in self.findings)
        if not self.ok:
            return f"not ok: {', '.join(code for code in codes if code not in REMARKS)}."
        if "slow" in codes:
            return "ok, but slow: another start would train faster."
        return "ok: signals and gradients pass through this network."

    @property
    def layers(self) -> pd.DataFrame:
        """By path: the `variance` (mean square) of each layer's output, the relative squared
        `distance` between inputs there, the squared norm of its `gradient`, and more."""
        return self.profile.layers

    @property
    def parameters(self) -> pd.DataFrame:
        """By path: `shape`, `std`, `gradient` (its root mean square), `trainable`, and more."""
        return self.profile.parameters

    @property
    def notes(self) -> tuple[str, ...]:
        """What was not seen or not checked."""
        return self.profile.notes

    @property
    def sources(self) -> dict[str, str]:
        """For each quantity: "theory", "draws", or "values" for a module as it stands."""
        return dict(self.profile.sources)

    @property
    def method(self) -> str:
        """What the signal was followed by."""
        return self.sources["variance"]

    @property
    def method_in_words(self) -> str:
        """Where the figures come from, as a sentence."""
        profile = self.profile
        if self.method == "values":
            return f"Measured on {profile.rows:,} rows, with the values that the model has."
        by = {
            source: ", ".join(name for name, used in self.sources.items() if used == source)
            for source in ("theory", "draws")
        }
        theory = f"From infinite-width theory: {by['theory']}. " if by["theory"] else ""
        why = f" ({profile.why_draws.split('. ')[0]}.)" if profile.why_draws else ""
        return f"{theory}From {profile.draws:,} draws: {by['draws']}.{why}"

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the whole x."""
        return tuple(Batch.of(self.examination.x).first.shape)

    @property
    def fluctuation(self) -> Array:
        """By layer, the standard deviation of log variance from one draw to the next."""
        return np.asarray(self.layers["fluctuation"])

    @property
    def dead(self) -> Array:
        """By layer, the share of draws in which the input is lost there or before."""
        return np.asarray(self.layers["dead"])

    @functools.cached_property
    def measurements(self) -> Measurements | None:
        """Draws reduced at the taps, where the model is a JAX network on one array."""
        if isinstance(self.subject, NetworkSubject):
            return self.subject.measurements(self.examination)
        is_traced = isinstance(self.net, Network) and not isinstance(self.net.root, HostLayer)
        if is_traced and len(Batch.of(self.examination.x).arrays) == 1:
            return NetworkSubject(self.net).measurements(self.examination)
        return None

    @property
    def survey(self) -> Survey | None:
        """The draws behind a JAX network's page, or None."""
        return self.measurements.survey if self.measurements else None

    @property
    def signals(self) -> Signals | None:
        """A JAX network's logarithms at its taps, or None."""
        return self.measurements.signals if self.measurements else None

    def to_dict(self) -> dict[str, Any]:
        """Plain values for JSON. A number that is not finite becomes None."""
        profile, layers = self.profile, self.layers
        by_layer = {name: layers[name].to_numpy() for name in _LAYER_FIGURES}
        if layers["distance"].isna().all():
            by_layer["distance"] = None
        sites = profile.signals["site"][profile.signals["is_listed"].astype(bool)]
        document = {
            "ok": self.ok,
            "findings": [finding._asdict() for finding in self.findings],
            "method": self.method,
            "sources": self.sources,
            "draws": profile.draws,
            "rows": profile.rows,
            "notes": self.notes,
            "loss": profile.loss and profile.loss._asdict(),
            "layers": {"site": list(sites), "path": list(layers.index)} | by_layer,
        }
        if profile.has_values:
            document["parameters"] = self.parameters.reset_index().to_dict("list")
        return plain(document)  # type: ignore[no-any-return]

    def to_html(self, path: str | Path | None = None) -> str:
        """The report as one self-contained page, also written to `path` if one is given."""
        from induced.report.page import write
        from induced.verdict.reporting import page_of  # Matplotlib is slow to import

        page = page_of(self)
        if path is not None:
            write(page, path)
        return page

    def __repr__(self) -> str:
        lines = [f"Verdict: {self.verdict}"]
        for finding in self.findings:
            lines += [f"  {finding.code}{place_in_words(finding)}: {finding.message}"]
            lines += [f"    fix: {finding.fix}"]
        if (loss := self.profile.loss) and not any(f.value is loss.first for f in self.findings):
            lines += [loss.in_words] * math.isfinite(loss.first)
        return "\n".join([*lines, self.method_in_words, *self.notes])

    def _repr_html_(self) -> str:
        # In a frame, so that the page's styles and the notebook's leave each other alone.
        page = html.escape(self.to_html())
        return f'<iframe srcdoc="{page}" style="width:100%;height:48rem;border:0"></iframe>'


_LAYER_FIGURES = "variance", "distance", "gradient", "fluctuation", "dead"


def plain(value: Any) -> Any:
    """Lists and dicts of Python values, with None for a number that JSON cannot hold."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
