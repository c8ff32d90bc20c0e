"""Outputs that are sure of wrong answers."""

import math
from collections.abc import Iterator
from typing import Any

from induced import Finding, Profile, Remedy, Rule, Trial
from induced_plugins.rules.shared.overruling import unless_overruled
from induced_plugins.rules.shared.rescaling import (
    input_tables,
    outliers_rescaled,
)
from induced_plugins.rules.shared.wording import (
    at_signal,
    is_offset,
)

EXPLANATION = """
The first loss is more than 3 above that of a constant guess, or a squared error is 20 times that of
guessing 0. Training spends its first steps shrinking the outputs, with very large gradients.

The usual causes are a head with large weights, and a head that is tied to an N(0, 1) embedding.
`tune` shrinks the head. A tied one takes the table of positions with it, and where it cannot, the
gain before it shrinks.

Ignore it for a trained classifier that was given no y, since it was then scored against random
classes.
"""

# A loss this far above chance gives the right answer a twentieth of the probability that a
# constant guess does. He's scale on a head costs up to 2.
EXCESS_LOSS = 3.0
_MENDED_LOSS = EXCESS_LOSS / 100  # a head that must shrink may as well start at chance


def find(profile: Profile) -> Iterator[Finding]:
    loss, route = profile.loss, profile.routes[0]
    if loss and route and loss.excess > EXCESS_LOSS:
        what = "mean squared error" if loss.likelihood == "gaussian" else "loss"
        beside = f", where a constant guess has {loss.constant:.3g}" * (loss.constant >= 0)
        message = (
            f"The first {what} is {loss.first:.3g}{beside}, measured on {loss.targets}. The "
            "outputs are too large, and training will begin by shrinking them."
        )
        weights = profile.columns["weights"]
        readout = weights[route[-1]][:1]
        if readout and sum(own[:1] == readout for own in weights) > 1:
            message += f" The last layer shares its weight, {readout[0]}, with an earlier one."
        fix = (
            profile.advice.recentre() if is_offset(profile, route[-1]) else profile.advice.soften()
        )
        yield at_signal(profile, route[-1], "overconfident", message, loss.first, fix)


def remedies(trial: Trial, finding: Finding) -> Iterator[Trial]:
    """The last layer is scaled down. If it is tied to the first, the tables that are added to
    that go with it; and where they cannot, the gain of the normalisation before it."""
    yield outliers_rescaled(trial)
    route, reason = trial.profile.routes[0], "the first outputs were overconfident"
    readout = trial.signals[route[-1]]
    terms = [trial.signals[at] for at in readout.fed_by]
    own = [
        path
        for s in (terms if readout.kind == "sum" else [readout])
        for path in trial.scalers(s)[:1]
    ]
    tables, before = (
        input_tables(trial),
        [p for term in terms for p in trial.having(term, "gain", "shift")],
    )
    biases = [p for p in trial.having(readout, "bias") if trial.mean_square(p) > 0.1]
    if biases:
        trial = trial.after(Remedy(path, "fill", 0.0, reason) for path in biases)
        yield trial
    if len(route) > 1 and set(own) & set(tables):
        has_fixed_code = any(
            trial.signals[at].kind == "position" and not trial.signals[at].weights for at in route
        )
        is_whole = all(map(trial.may_change, tables)) and not has_fixed_code
        candidates = [tables, before] if is_whole else [before, tables]
    else:
        candidates = [own, before]

    def shrunk(paths: list[str], factors: int) -> Trial:
        """`factors` of these parameters multiply each other in the output."""

        def step(trial: Trial) -> list[Remedy]:
            excess = _excess_loss(trial)
            if not excess > _MENDED_LOSS:
                return []
            factor = max(math.sqrt(_MENDED_LOSS / 2 / excess), 1e-3) ** (1 / factors)
            return [Remedy(path, "scale", factor, reason, group=paths[0]) for path in paths]

        return trial.repeating(step, 3 * factors)

    yield from (shrunk(paths, 1) for paths in candidates)
    if not readout.weights:  # such as the product of two embeddings
        yield shrunk(_last_weights(trial, readout), 2)


def _last_weights(trial: Trial, signal: Any) -> list[str]:
    if signal.weights:
        return trial.scalers(signal)[:1]
    return [path for at in signal.fed_by for path in _last_weights(trial, trial.signals[at])]


def _excess_loss(trial: Trial) -> float:
    """Over a constant guess. For small outputs it goes as their variance."""
    loss = trial.profile.loss
    if loss is None:
        return 0.0
    return math.expm1(min(loss.excess, 700)) if loss.likelihood == "gaussian" else loss.excess


RULE = Rule(
    unless_overruled(find),
    needs=("loss", "variance"),
    unless=("symmetric", "not_finite", "exploding"),
    explanation=EXPLANATION,
    remedies=remedies,
)
