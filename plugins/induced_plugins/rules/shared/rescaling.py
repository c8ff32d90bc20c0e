"""Mending signals and gradients that fade or blow up, by the smallest change that will do."""

import itertools
import math
import statistics
from collections.abc import Iterator
from typing import Any

from induced import Aim, Finding, Remedy, Trial, levelled, linear_starts

_OUTLIER = 30.0  # of cw; no usual initialiser is this far from keeping the variance
_STEEP = math.log(1.5)  # of the squared gradient in one layer; less may be chance


def rescalings(trial: Trial, finding: Finding) -> Iterator[Trial]:
    """Small changes before large ones."""
    yield outliers_rescaled(trial)
    yield _loops_rescaled(trial)
    yield from linear_starts(trial, trial.DEEP)
    yield from _all_rescaled(trial)
    yield _gradients_levelled(trial)
    yield from linear_starts(trial, 3)


def closing_layers(trial: Trial) -> dict[int, tuple[int, ...]]:
    """The last layer of each branch, with the route that it adds to, if that is a judged one."""
    route_of = {at: route for route in trial.profile.routes for at in route}
    return {
        at: route_of.get(signal.Index, ())
        for signal in trial.signals
        if signal.kind == "sum"
        for at in signal.fed_by
        if at not in route_of or at == route_of[at][-1]
    }


def layers_behind(trial: Trial, at: int) -> list[int]:
    """A route's step, or for a join the parallel layers that it gathers."""
    if trial.signals[at].kind != "join":
        return [at]
    on_routes = {at for route in trial.profile.routes for at in route}
    found, waiting = set[int](), [at]
    while waiting:
        before = set(trial.signals[waiting.pop()].fed_by) - on_routes - found
        found |= before
        waiting += before
    return sorted(found)


def input_tables(trial: Trial) -> list[str]:
    """The weight of the main route's first layer, and the tables that are added to its output."""
    paths: list[str] = []
    for i, signal in enumerate(trial.signals[at] for at in trial.profile.routes[0]):
        terms = [trial.signals[at] for at in signal.fed_by] if signal.kind == "sum" else [signal]
        if i and any(term.kind not in ("lookup", "position", "sum") for term in terms):
            break
        paths += [path for term in terms for path in term.weights[:1]]
    return list(dict.fromkeys(paths))


def outliers_rescaled(trial: Trial) -> Trial:
    """A few layers whose weights and signal both say that they alone are out of scale."""
    scalers = {
        s.Index: paths[0]
        for s in trial.signals
        if s.kind in ("map", "norm") and (paths := trial.scalers(s))
    }
    hidden = {at for route in trial.profile.routes for at in route[:-1]}

    def is_outlier(signal: Any) -> bool:
        gain = trial.gain(scalers[signal.Index])
        before = max((trial.signals[at].log_variance for at in signal.fed_by), default=0.0)
        step, limit = signal.log_variance - before * (signal.kind == "map"), math.log(_OUTLIER) / 2
        may_be_small = signal.Index not in hidden or (signal.feeds_norm and signal.kind == "map")
        is_small = 0 < gain < 1 / _OUTLIER and not may_be_small and not step > -limit
        return is_small or (gain > _OUTLIER and not step < limit)

    def is_alike(a: str, b: str) -> bool:
        return (
            trial.pattern(a) == trial.pattern(b)
            and trial.parameters[a].role == trial.parameters[b].role
        )

    outliers = {path for at, path in scalers.items() if is_outlier(trial.signals[at])}
    others = set(scalers.values()) - outliers
    remedies = []
    for path in sorted(outliers) if len(outliers) <= len(others) else ():
        alike = [trial.gain(p) for p in others if is_alike(p, path) and trial.gain(p)]
        factor = math.sqrt((statistics.median(alike) if alike else 1.0) / trial.gain(path))
        remedies.append(
            Remedy(path, "scale", factor, "it was far out of scale with the other layers")
        )
    return trial.after(remedies)


def _loops_rescaled(trial: Trial) -> Trial:
    """A recurrent matrix with a gain above 1 makes gradients grow with every step."""
    loops = (s for s in trial.signals if s.kind == "recurrent")
    large = [
        path
        for signal in loops
        for path in trial.having(signal, "weight")
        if trial.gain(path) > 1.5
    ]
    return trial.after(
        Remedy(p, "scale", trial.gain(p) ** -0.5, "its gain through time was above 1")
        for p in large
    )


def _gradients_levelled(trial: Trial) -> Trial:
    """An activation such as sin(30 z) keeps the variance at any scale, but not the gradient."""

    def step(trial: Trial) -> Iterator[Remedy]:
        hidden = [trial.signals[at] for at in trial.profile.routes[0][:-1]]
        for before, signal in itertools.pairwise(hidden):
            rise = before.log_gradient - signal.log_gradient
            if signal.kind == "map" and not signal.feeds_norm and _STEEP < rise < math.inf:
                reason = "the gradient grew through the layers"
                for path in trial.scalers(signal)[:1]:
                    yield Remedy(path, "scale", math.exp(-rise / 2), reason, group=reason)

    return trial.repeating(step, 4)


def _all_rescaled(trial: Trial) -> Iterator[Trial]:
    """Variance 1 along every route, and branches that together add no more than that."""
    grows = bool(trial.codes & {"exploding", "exploding_gradients", "chaotic", "not_finite"})

    def aims(trial: Trial) -> dict[int, Aim]:
        signals = trial.signals
        # With no norm between, a branch trains worse if its last layer alone takes the change.
        has_norm, main = any(s.kind == "norm" for s in signals), trial.profile.routes[0][:1]
        found = {
            s.Index: Aim(
                1.0, most=3.0, group=trial.pattern(s.path) if has_norm else f"route {main}"
            )
            for s in signals
            if grows and s.kind in ("map", "gain", "norm")
        }
        for at, route in closing_layers(trial).items() if grows else ():
            share = 1 / max(sum(signals[i].kind == "sum" for i in route), 1)
            found[at] = Aim(share / 2, most=share, group=f"route {route[:1]}")
        for route in trial.profile.routes:
            for signal in (signals[at] for step in route[:-1] for at in layers_behind(trial, step)):
                if signal.kind in ("map", "gain", "norm"):
                    limits = (1e-3, 1e3) if signal.feeds_norm else (0.6, 1.7)
                    found[signal.Index] = Aim(1.0, *limits, f"route {route[:1]}")
        for readout in (signals[at] for at in trial.profile.routes[0][-1:]):
            # One that is tiny by its own weights was meant to be.
            if any(trial.gain(path) > 1 / _OUTLIER for path in trial.having(readout, "weight")):
                found[readout.Index] = Aim(0.5, 0.05, 3.0, f"route {trial.profile.routes[0][:1]}")
        return {at: aim for at, aim in found.items() if signals[at].is_judged}

    reason = (
        "the signal grew through the layers" if grows else "the signal faded through the layers"
    )
    yield levelled(trial, aims, reason)
    biases = [
        Remedy(path, "fill", 0.0, "it drowned the signal", group=f"route {route[:1]}")
        for route in trial.profile.routes
        for step in route[:-1]
        for at in layers_behind(trial, step)
        for path in trial.having(trial.signals[at], "bias", "shift")
        if trial.mean_square(path)
    ]
    if biases:
        yield levelled(trial.after(biases), aims, reason)
