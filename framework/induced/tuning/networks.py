"""`tune` for a network of layers and priors: scales that keep signals and gradients alive."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from induced.core.errors import InducedError, NoTheory, warn
from induced.findings.finding import Finding
from induced.findings.rules import run_checks
from induced.measure.examination import Examination
from induced.measure.networks import NetworkSubject, tap_profile
from induced.measure.variances import TRIAL_ROWS, Scales, affine_maps, scales_of
from induced.model.curves import Curves
from induced.model.inputs import Inputs, as_inputs
from induced.model.layers import Product, Residual
from induced.model.network import Builder, Network, require_network
from induced.model.node import descendants, evolve, node_classes
from induced.model.prior import Prior
from induced.model.repeat import Repeat
from induced.montecarlo.signals import measure_at_taps
from induced.montecarlo.survey import choose_rows
from induced.theory.criticality import critical, edge_at_variance, resolve
from induced.theory.stages import stages_of
from induced.theory.variance_map import averages
from induced.tuning.auto_prior import Setting, linear_setting, suited_prior
from induced.tuning.gates import gated_scales
from induced.tuning.trial import SCALE_CODES
from induced.verdict.diagnose import diagnose

_SMALL_VARIANCE = 0.1
_DRAWS_EACH_CHAIN = 8
_GATED_DRAWS = 1000
_LEVEL = np.log(10)  # gains within this factor end the search
_SEARCH_STEPS = 6
# (variance, the bias's share of it) at which common activations have their edge of chaos.
_STARTS = ((1.0, 0.0), (0.1, 0.01), (2.0, 0.055), (1.0, 0.15), (12.0, 0.04), (1.0, 0.4))


class _Trial(NamedTuple):
    net: Network
    gains: tuple[float, float]  # logarithms, through the depth: of variance and squared gradient
    findings: list[Finding]

    @property
    def badness(self) -> tuple[bool, float]:
        return bool(self.findings), float(np.abs(self.gains).max())


def tune_network(net: Network, asked: Examination, prior: Any) -> Network:
    if asked.only is not None:
        raise InducedError(
            "only= is for modules. To set some layers of a network, use net.replace(cw=[...])."
        )
    net, inputs = _with_scaled_residuals(require_network(net)), as_inputs(asked.x)
    scales, activation = scales_of(net, inputs, asked.seed), net.options.get("activation")
    # A loop over time is as deep as the sequence is long.
    depth = max(len(scales.cw), inputs.values.shape[1] if inputs.values.ndim == 3 else 0)
    start = None if activation is None else _critical_setting(activation)
    is_gated = activation is not None and Product in node_classes(net.root)
    is_auto = isinstance(prior, str) and prior == "auto"
    if is_auto:
        # Skip connections already keep a network near the identity.
        is_chain = activation is not None and not _count_residuals(net.root) and not is_gated
        prior = suited_prior(resolve(activation), depth, start is not None) if is_chain else None
    if prior is not None:
        net = net.replace(prior=prior)
        scales = scales_of(net, inputs, asked.seed)
    kind = next(descendants(net.root, Prior), None)
    is_shifted = kind is not None and kind.unit_bias(1) is not None
    if (
        activation is not None
        and kind
        and (kind.pairs_neurons or (is_auto and not kind.is_gaussian))
    ):
        start = linear_setting(resolve(activation), depth, kind.pairs_neurons, is_shifted)
    search = _Search(
        scales, scales.first_layer_gain(), choose_rows(inputs, TRIAL_ROWS), asked.seed, is_shifted
    )
    tuned = _gated(search, net, inputs) if is_gated else None
    # Where the formulas cover the network, they need no trial.
    with contextlib.suppress(NoTheory):
        if activation is not None and stages_of(net, inputs.values.shape, any_prior=True):
            tuned = search.network(start) if start else _without_critical_point(search, activation)
    return _for_targets(tuned or _by_search(search, start), asked)


def _for_targets(net: Network, asked: Examination) -> Network:
    """With a last layer that is not overconfident about y."""
    if asked.y is None and asked.likelihood is None:
        return net
    found = diagnose(net, asked.x, asked.y, likelihood=asked.likelihood, draws=64, seed=asked.seed)
    loss = found.profile.loss
    if loss is None or all(finding.code != "overconfident" for finding in found.findings):
        return net
    wanted = loss.first / np.exp(loss.excess) if loss.likelihood == "gaussian" else 1.0
    factor = wanted / found.layers["variance"].iloc[-1]
    return net.replace(
        **{key: [*net.options[key][:-1], factor * net.options[key][-1]] for key in ("cw", "cb")}
    )


def _by_search(search: "_Search", start: Setting | None) -> Network:
    trials = []
    for trial in search.trials(start):
        trials.append(trial)
        if trial.badness < (False, _LEVEL):
            break
    best = min(trials, key=lambda trial: trial.badness)
    if best.findings:
        raise InducedError(
            f"No setting of cw and cb works for this network. At the best of {len(trials)} tried: "
            f"{_reasons(best)} Make it shallower, or add skip connections."
        )
    return best.net


def _gated(search: "_Search", net: Network, inputs: Inputs) -> Network | None:
    """The first setting for gated layers that is healthy, or else, of those with no fault of
    scale, the one whose signal depends least on the draw."""
    scales, curves = search.scales, resolve(net.options["activation"])
    layers = np.array([weight.layer for weight, _ in affine_maps(net, inputs.values)])
    layers = layers if len(layers) == len(scales.cw) else np.unique(layers)
    usable = []
    for cw, cb in gated_scales(curves, scales, layers, inputs.values):
        each = scales.applied(cw, cb)
        # Near the critical point a few draws run away, which a trial's would not show.
        found = diagnose(each, search.rows.values, draws=_GATED_DRAWS, seed=search.seed)
        spread = found.profile.signals["fluctuation"].max()
        # With a margin, since such rare draws make the spread differ from one seed to the next.
        if found.ok and spread < 2 / 3 * found.profile.HEALTHY_FLUCTUATION:
            return each
        if not any(finding.code in SCALE_CODES for finding in found.findings):
            usable.append((spread, each))
    return min(usable, key=lambda pair: pair[0])[1] if usable else None


def _critical_setting(activation: Any) -> Setting | None:
    points = {point.kind: point for point in reversed(critical(activation))}
    if point := points.get("scale_invariant"):
        # Every variance is fixed; this one gives standardised data the hidden layers' own cw.
        return Setting(point.cw, point.cw, 0.0)
    if point := points.get("half_stable"):
        return Setting(point.k or 0.0, point.cw, point.cb)
    if point := points.get("k_star_zero"):
        # At variance 0 the signal fades as 1 / depth, so step along the edge of chaos.
        cw, cb = edge_at_variance(resolve(activation), _SMALL_VARIANCE)
        return Setting(_SMALL_VARIANCE, *((cw, cb) if cb >= 0 else (point.cw, 0.0)))
    return None


def _without_critical_point(search: "_Search", activation: Any) -> Network:
    curves = resolve(activation)
    why = f"{curves.value.name} has no stable critical point: {_why_not_critical(curves)}."
    square = float(averages(curves, 1.0).g)
    trial = search.trial(Setting(1.0, 1 / square if square else 1.0, 0.0))
    if trial.findings:
        raise InducedError(
            f"{why} With the variance held level: {_reasons(trial)} "
            "Choose another activation, or fewer layers."
        )
    warn(f"{why} The variance was held at 1. That will do at this depth, but not at a greater one.")
    return trial.net


def _why_not_critical(curves: Curves) -> str:
    if curves.has_jump(1.0):
        return "it jumps, so a tiny change of the input can grow without bound"
    return "no cw and cb keep both the signal and the gradient level through any depth"


def _reasons(trial: _Trial) -> str:
    return " ".join(finding.message for finding in trial.findings)


@dataclass(frozen=True)
class _Search:
    scales: Scales
    first_gain: float
    rows: Inputs
    seed: int
    is_shifted: bool  # the hidden layers' biases are a constant, which the output does not need

    def network(self, setting: Setting, readout: float | None = None) -> Network:
        cw, cb = np.full_like(self.scales.cw, setting.cw), np.full_like(self.scales.cw, setting.cb)
        cw[-1] = readout or setting.cw
        if self.is_shifted:
            cb[-1] = 0.0
        cw[0] = (setting.k - setting.cb * self.scales.has_bias[0]) / self.first_gain
        return self.scales.applied(cw, cb)

    def trial(self, setting: Setting, readout: float | None = None) -> _Trial:
        """Every trial uses the same random numbers, so the gains are smooth in the setting."""
        net = self.network(setting, readout)
        measured = measure_at_taps(
            net.root, self.rows, _DRAWS_EACH_CHAIN, self.seed, gradient_seconds=0.2
        )
        signals, profile = (
            measured.signals,
            tap_profile(measured, NetworkSubject(net).advice, False),
        )
        with np.errstate(invalid="ignore"):
            gains = np.nan_to_num(
                [
                    signals.log_variance[signals.reference_layer] - signals.log_variance[0],
                    signals.log_gradient[0] - signals.log_gradient[signals.reference_layer],
                ],
                nan=700,
            ).clip(-700, 700)
        return _Trial(net, tuple(gains), [f for f in run_checks(profile) if f.code in SCALE_CODES])

    def trials(self, start: Setting | None) -> Iterator[_Trial]:
        """From each start, move cw until the two gains balance, by the secant method."""
        cw = start.cw if start else 1.5
        starts = [Setting(k, cw, share * k) for k, share in _STARTS]
        for setting in [start, *starts] if start else starts:
            log_cw, slope = np.log(setting.cw), 2.0 * len(self.scales.cw)
            before = None
            for _ in range(_SEARCH_STEPS):
                trial = self.trial(setting._replace(cw=float(np.exp(log_cw))), readout=cw)
                yield trial
                excess = sum(trial.gains)
                if abs(excess) < 1:
                    break
                if before and (secant := (excess - before[1]) / (log_cw - before[0])) > 0:
                    slope = secant
                before = log_cw, excess
                log_cw -= np.clip(excess / slope, -1.5, 1.5)


def _with_scaled_residuals(net: Network) -> Network:
    """A branch adds variance in proportion to its square, so these add a bounded amount."""
    count = _count_residuals(net.root)
    if not count or net.builder is None or isinstance(net.builder, _ScaledResiduals):
        return net
    if "branch" in net.options:
        return net.replace(branch=count**-0.5)
    return _ScaledResiduals(net.builder)(vars(net.given), {})


def _count_residuals(tree: Any) -> int:
    nodes: Iterator[Any] = descendants(tree, (Repeat, Residual))
    counts = [(node, _count_residuals(node.body)) for node in nodes]
    return int(
        sum(n.times * inside if isinstance(n, Repeat) else 1 + inside for n, inside in counts)
    )


@dataclass(frozen=True)
class _ScaledResiduals:
    """For an architecture with no option `branch`: keeps the scaling through `replace`."""

    inner: Builder

    @property
    def name(self) -> str:
        return f"{self.inner.name} with scaled residuals"

    def __call__(self, given: dict[str, Any], changes: dict[str, Any]) -> Network:
        net = self.inner(given, changes)
        branch = max(_count_residuals(net.root), 1) ** -0.5

        def scaled(tree: Any) -> Any:
            return jax.tree.map(
                lambda node: (
                    evolve(node, body=scaled(node.body), branch=branch)
                    if isinstance(node, Residual)
                    else node
                ),
                tree,
                is_leaf=lambda node: isinstance(node, Residual),
            )

        return evolve(net, root=scaled(net.root), builder=self)

    def complete(self, given: dict[str, Any]) -> dict[str, Any]:
        return self.inner.complete(given)
