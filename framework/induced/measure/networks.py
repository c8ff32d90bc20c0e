"""A network as a subject: measured at its taps, by theory where it has rules and else by draws."""

import functools
import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from induced.adapters.traced_network import TracedNetwork
from induced.core.arrays import Array
from induced.core.errors import InducedError
from induced.graph.batch import Batch
from induced.graph.paths import checked_only, is_inside
from induced.measure.examination import Examination
from induced.measure.loss import as_targets, first_loss, typical_loss
from induced.measure.profile import PARAMETER_COLUMNS, SIGNAL_COLUMNS, Advice, Loss, Profile, table
from induced.measure.sites import parameter_sites, share_between_taps
from induced.measure.standardising import standardising
from induced.measure.starts import ONE_ROW, ModuleSubject
from induced.model.inputs import Inputs, as_inputs, paired
from induced.model.layers import Residual
from induced.model.network import Network
from induced.model.node import descendants
from induced.montecarlo.memory import log_memory
from induced.montecarlo.signals import THEORY_ROWS, Measurements, measure_at_taps
from induced.montecarlo.survey import CHAINS, choose_rows
from induced.sampling.tree import describe

ROWS = 32
_LOSS_DRAWS = 200


@dataclass(frozen=True)
class NetworkAdvice(Advice):
    options: dict[str, Any]
    is_tunable: bool

    variable: str = field(default="net", kw_only=True)

    def tune(self) -> str:
        return super().tune() if self.is_tunable else "# change the scale of that layer's prior"

    def rescale(self, log_gain: float, layers: int, whose: str = "each hidden layer's") -> str:
        if self.is_tunable:
            return self.tune()
        if not np.isfinite(log_gain):
            return f"# in your model, {'raise' if log_gain < 0 else 'lower'} {whose} weight scale"
        factor = math.exp(-log_gain / max(layers - 1, 1) / 2)
        return f"scale *= {factor:.3g}  # {whose} weight standard deviation, in your model"

    def recentre(self) -> str:
        if self.is_tunable:
            return self.tune()
        return "# that is mostly a constant: narrow the prior on the bias, not on the weights"

    def restart(self) -> str:
        if self.is_tunable:
            return f'net = induced.tune(net, {self.arguments}, prior="auto")'
        return "# use fewer layers, or add skip connections"

    def soften(self) -> str:
        return self.tune() if self.is_tunable else "# lower the last layer's weight scale"

    def expose(self) -> str:
        return "# name each layer's output: numpyro.deterministic('z1', z)"

    def widen(self, factor: int) -> str:
        if self.options.get("widths"):
            *hidden, last = self.options["widths"]
            least = min(hidden, default=1) * factor
            return f"net = net.replace(widths={[*(max(n, least) for n in hidden), last]})"
        if "width" in self.options:
            return f"net = net.replace(width={self.options['width'] * factor})"
        return super().widen(factor)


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


def has_scales(net: Network) -> bool:
    return "cw" in net.options or "weight_std" in net.options


@dataclass(frozen=True)
class NetworkSubject:
    net: Network

    @property
    def description(self) -> str:
        return network_in_words(self.net)

    @property
    def advice(self) -> Advice:
        return NetworkAdvice(self.net.options, has_scales(self.net))

    def profile(self, examination: Examination) -> Profile:
        inputs = as_inputs(examination.x)
        rows = choose_rows(inputs, examination.rows or ROWS)
        unseen = share_between_taps(self.net.root, rows.values)
        if unseen and (traced := self._traced(inputs, rows, examination)):
            return traced
        measured = self.measurements(examination)
        profile = tap_profile(
            measured, self.advice, self.net.root.takes_integers, examination.only, unseen
        )
        x, drawn = choose_rows(rows, THEORY_ROWS).values, measured.survey
        # A sequence that one layer folds into a vector.
        if (
            list(drawn.ranks[:2]) == [3, 2]
            and len(drawn.taps) > 2
            and not self.net.root.takes_integers
        ):
            profile.signals.loc[0, "log_memory"] = log_memory(drawn.root, x, drawn.seed)
        loss = _loss(drawn.f, _targets(inputs, rows, examination), examination)
        # A network is tuned as a whole.
        arguments = replace(examination, only=None).arguments
        return replace(profile, loss=loss, advice=replace(profile.advice, arguments=arguments))

    @functools.cached_property
    def _measured(self) -> dict[int, tuple[Examination, Measurements]]:
        return {}  # each examination is kept alive, so that no other takes its id

    def measurements(self, examination: Examination) -> Measurements:
        if id(examination) not in self._measured:
            rows = choose_rows(as_inputs(examination.x), examination.rows or ROWS)
            each = None if examination.draws is None else math.ceil(examination.draws / CHAINS)
            measured = measure_at_taps(
                self.net.root, rows, each, examination.seed, examination.progress
            )
            self._measured[id(examination)] = examination, measured
        return self._measured[id(examination)][1]

    def _traced(self, inputs: Inputs, rows: Inputs, examination: Examination) -> Profile | None:
        """With layers found by the use of weights. None if the model reads x with NumPy."""
        try:
            traced = TracedNetwork(self.net, Batch.of(rows.values))
        except (InducedError, TypeError, IndexError):
            return None
        subject = ModuleSubject(self.description, traced.start, True, self.advice)
        profile = subject.profile(
            replace(examination, x=rows.values, y=_targets(inputs, rows, examination))
        )
        return profile if traced.arrays() else None


def _targets(inputs: Inputs, rows: Inputs, examination: Examination) -> Array | None:
    """Of the chosen rows."""
    if examination.y is None:
        return None
    numbered = Inputs(inputs.values, np.arange(len(inputs.values)))
    return as_targets(paired(inputs, examination.y))[choose_rows(numbered, len(rows.values)).labels]


def _loss(f: Array, y: Array | None, examination: Examination) -> Loss | None:
    draws = f.reshape(-1, *f.shape[2:])[:_LOSS_DRAWS]
    return typical_loss([first_loss(each, y, examination.likelihood) for each in draws])


def tap_profile(
    measured: Measurements,
    advice: Advice,
    reads_tokens: bool,
    only: Any = None,
    unseen: float = 0.0,
) -> Profile:
    drawn, signals = measured.survey, measured.signals
    x, paths = drawn.inputs.values, [site.removesuffix(".z") for site in drawn.taps]
    chosen = checked_only(only, paths)
    judged = [i for i, path in enumerate(paths) if chosen is None or is_inside(path, chosen)]
    has_skips = any(descendants(drawn.root, Residual))
    rows = [
        {
            "path": path,
            "site": drawn.taps[i],
            "layer": i + 1,
            "kind": "sum" if has_skips and 0 < i < len(paths) - 1 else "map",
            "fed_by": (i - 1,) if i else (),
            "log_variance": signals.log_variance[i],
            "log_distance": math.nan if signals.log_distance is None else signals.log_distance[i],
            "log_angle": math.nan if signals.log_angle is None else signals.log_angle[i],
            "log_gradient": signals.log_gradient[i] if i <= signals.reference_layer else math.nan,
            "log_first_gradient": signals.log_gradient[i],
            "fluctuation": measured.fluctuation[i],
            "dead": measured.dead[i],
            "is_judged": judged[0] <= i <= judged[-1],
        }
        for i, path in enumerate(paths)
    ]

    def list_parameters() -> pd.DataFrame:
        sites = parameter_sites(drawn.root, x)
        rows = [{"shape": s.shape, "std": math.sqrt(s.variance), "layer": s.layer} for s in sites]
        return table(rows, PARAMETER_COLUMNS, [site.name for site in sites])

    is_data = x.dtype.kind == "f" or not reads_tokens
    notes = [] if signals.log_distance is not None else [ONE_ROW]
    return Profile(
        table(rows, SIGNAL_COLUMNS),
        (tuple(range(max(judged[0] - 1, 0), judged[-1] + 1)),),
        list_parameters,
        has_values=False,
        draws=len(drawn.log_second),
        rows=len(x),
        averages_draws="draws" in signals.sources.values(),
        unseen_share=unseen,
        notes=tuple(notes),
        sources=signals.sources | {"fluctuation": "draws", "dead": "draws"},
        why_draws=signals.why_draws,
        advice=replace(advice, standardise=standardising(x) if is_data else ""),
    )
