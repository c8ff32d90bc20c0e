"""The values that a model's outputs can take, whatever its weights."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from induced.core.arrays import Array
from induced.graph.graph import Node

_HUGE, _UNBOUNDED = 1e8, 1e5  # the last layer's weights; outputs past which there is no bound
_LINEAR = ("map", "sum", "gain", "pool", "lookup")


@dataclass(frozen=True)
class Reach:
    """Outputs as a function of free numbers z. By default they lie between two bounds."""

    least: float = -math.inf
    most: float = math.inf
    is_known: bool = True  # else the bounds may be tighter than these

    @property
    def in_words(self) -> str:
        if self.most == math.inf:
            return f"are never below {self.least:.3g}"
        if self.least == -math.inf:
            return f"are never above {self.most:.3g}"
        return f"lie between {self.least:.3g} and {self.most:.3g}"

    def free(self, f: Array) -> Array:
        return f

    def outputs(self, z: Array) -> Array:
        return z.clip(self.least, self.most)

    def pulled_back(self, f: Array, gradient: Array) -> Array:
        """The gradient in z."""
        is_held = ((f <= self.least) & (gradient > 0)) | ((f >= self.most) & (gradient < 0))
        return np.where(is_held, 0, gradient)


@dataclass(frozen=True)
class _Chances(Reach):
    axis: int = -1

    @property
    def in_words(self) -> str:
        return "are probabilities that sum to 1"

    def free(self, f: Array) -> Array:
        return np.asarray(np.log(f.clip(1e-30)))

    def outputs(self, z: Array) -> Array:
        return np.asarray(special.softmax(z, self.axis).clip(1e-30))

    def pulled_back(self, f: Array, gradient: Array) -> Array:
        return np.asarray(f * (gradient - (f * gradient).sum(self.axis, keepdims=True)))


@dataclass(frozen=True)
class _LogChances(Reach):
    axis: int = -1

    @property
    def in_words(self) -> str:
        return "are the logarithms of probabilities"

    def outputs(self, z: Array) -> Array:
        return np.asarray(special.log_softmax(z, self.axis))

    def pulled_back(self, f: Array, gradient: Array) -> Array:
        return np.asarray(gradient - np.exp(f) * gradient.sum(self.axis, keepdims=True))


def reach_of(f: Array, node: Node, with_last_layer: Callable[[float], Array | None]) -> Reach:
    """`node` is that of f, and `with_last_layer(scale)` gives f with weights of that scale."""
    node = node.unmoved
    if node.layer in _LINEAR:
        return Reach()
    for axis in (axis for axis in range(f.ndim - 1, 0, -1) if f.shape[axis] > 1):
        if f.min() >= 0 and np.allclose(f.sum(axis), 1, atol=0.02):
            return _Chances(0, 1, axis=axis)
        if f.max() <= 0 and np.allclose(special.logsumexp(f, axis), 0, atol=0.02):
            return _LogChances(most=0, axis=axis)
    if node.argument and node.argument.unmoved.layer in _LINEAR:
        extremes = [with_last_layer(scale) for scale in (_HUGE, -_HUGE)]
        seen = np.array([f, *(each for each in extremes if each is not None)])
        if len(seen) > 1 and not np.isnan(seen).any():
            seen = np.where(np.abs(seen) > _UNBOUNDED, np.copysign(math.inf, seen), seen)
            return Reach(float(seen.min()), float(seen.max()))
    return Reach(is_known=False)
