"""How variance, distance and gradients change along one route, in logarithms.

Three kinds of step are no fault of the depth, and are taken out: pooling shrinks all three once;
a readout may be as small as it likes; and a normalisation forgets the scale of what feeds it.
"""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from induced import Profile

FIRST_VARIANCE = (1e-3, 100.0)  # activations bend at a scale of about 1


@dataclass(frozen=True)
class Along:
    profile: Profile
    positions: Any  # in profile.signals

    def __getitem__(self, column: str) -> Any:
        return self.profile.columns[column][self.positions]

    def __len__(self) -> int:
        return len(self.positions)

    @functools.cached_property
    def _first_layers(self) -> list[int]:
        """The route's first step, or where that joins layers that read the input, those.

        Beside values, queries and keys are left to the check of their softmax.
        """
        fed_by, one_hot = (self.profile.columns[name] for name in ("fed_by", "one_hot"))
        joined = list(self["fed_by"][0])
        is_join = self["kind"][0] == "join" and len(self) > 1
        are_first = is_join and joined and not any(fed_by[at] for at in joined)
        values = [at for at in joined if np.isnan(one_hot[at])]
        return (values or joined) if are_first else [self.positions[0]]

    @property
    def first_variance(self) -> float:
        return float(self.profile.columns["log_variance"][self._first_layers].max())

    @functools.cached_property
    def starts_off_scale(self) -> bool:
        variance, (least, most) = self.first_variance, np.log(FIRST_VARIANCE)
        is_first = (
            self["is_judged"][0] and not self.profile.columns["fed_by"][self._first_layers[0]]
        )
        if not is_first or self["feeds_norm"][0] or not self["is_finite"][0]:
            return False
        if len(self) == 1:  # a model's only layer is its readout, so just x can be at fault
            return bool(self.profile.advice.standardise) and variance > most
        return not least <= variance <= most

    @functools.cached_property
    def past_input(self) -> "Along":
        """What the first activation does to a signal that is off scale is no fault of the depth."""
        return Along(self.profile, self.positions[int(self.starts_off_scale and len(self) > 1) :])

    def variance_gains(self) -> tuple[Any, Any]:
        """By layer, as they bear on fading and on blowing up."""
        variance, kinds = self["log_variance"], self["kind"]
        is_rescaled = np.logical_or.accumulate((kinds == "norm") | (kinds == "recurrent"))
        is_rescaled |= self["feeds_norm"][0]
        pooled = np.cumsum(np.where(kinds == "pool", np.minimum(_steps(variance), 0), 0))
        first = self.first_variance
        low = variance - np.nan_to_num(pooled) - np.where(is_rescaled, min(first, 0), first)
        high = variance - np.where(is_rescaled, max(first, 0), first)
        return np.where(self["feeds_norm"], 0, _sparing_readout(low)), high

    def squeeze(self, column: str = "log_distance") -> Any:
        """By layer, the gain of the relative distance between inputs, or of their angle."""
        steps = _steps(self[column])
        gains = _sparing_readout(
            np.cumsum(np.where(self["after_pooling"], np.maximum(steps, 0), steps))
        )
        # Batch norm takes away what the inputs have in common, and so parts them again.
        return np.where(
            self["feeds_norm"], np.maximum(gains, np.append(gains[1:], gains[-1])), gains
        )

    @functools.cached_property
    def with_gradients(self) -> "Along":
        return Along(self.profile, self.positions[~np.isnan(self["log_gradient"])])

    def gradient_gains(self) -> Any:
        """By layer, of the squared gradient on its way back from the last one."""
        steps = -_steps(self["log_gradient"]) - self._excused
        steps = np.where(self["after_pooling"], np.maximum(steps, 0), steps)
        if np.isfinite(steps[:-1]).all():
            steps = _steps(_sparing_readout(np.cumsum(steps)))
        gains = np.append(np.cumsum(steps[:0:-1])[::-1], 0)
        # What feeds a normalisation has a gradient as much larger as it is itself smaller.
        scale = np.nan_to_num(np.where(self["feeds_norm"], self["log_variance"], 0), neginf=0)
        relative = gains + scale - scale[-1]
        return np.where(
            gains * relative > 0, np.sign(gains) * np.minimum(abs(gains), abs(relative)), 0
        )

    def chaos(self) -> Any:
        """By layer, how much more a small change of the input has grown than the signal has."""
        steps = self._chaos_steps - self._excused
        if self.profile.has_values and self["kind"][-1] == "map":
            steps[-1] = 0  # one readout of a few neurons is too noisy, and may have taken a step
        return np.cumsum(steps)

    @property
    def _chaos_steps(self) -> Any:
        return -_steps(self["log_gradient"]) - _steps(self["log_variance"])

    @property
    def _excused(self) -> Any:
        """Behind a normalisation, a large gradient makes the weights grow at the first step, which
        shrinks it again. Plain networks with batch norm train to about 45 layers, where the growth
        is 10^7.5 (Yang and others, 2019), so it counts for as much as 10^3 does elsewhere."""
        steps = np.nan_to_num(self._chaos_steps, posinf=0)
        return np.where(self["after_norm"], np.maximum(steps, 0) * (1 - 3 / 7.5), 0)


def routes(profile: Profile) -> Iterator[Along]:
    return (Along(profile, np.array(route)) for route in profile.routes if route)


def _steps(values: Any) -> Any:
    """From the layer before to each. What was not measured, or stays infinite, changes nothing."""
    steps = np.diff(values, prepend=values[:1])
    return np.where(np.isnan(steps), 0, steps)


def _sparing_readout(gains: Any) -> Any:
    """The last layer counts as shrinking no more than a typical one before it."""
    if len(gains) < 2:
        return gains
    typical = np.median(_steps(gains)[1:-1]) if len(gains) > 2 else 0
    return np.append(gains[:-1], np.fmax(gains[-1], gains[-2] + min(typical, 0)))
