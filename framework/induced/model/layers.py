"""The layers that architectures are made of."""

import itertools
from collections.abc import Iterable
from typing import Any, ClassVar

import jax
import numpy as np

from induced import limits
from induced.errors import InducedError
from induced.model.activation import Activation
from induced.model.checks import whole_number
from induced.model.node import Node, descendants, is_traced
from induced.model.passes import current_pass
from induced.model.prior import Prior


class Layer(Node):
    """A map from signals of shape (input, ..., feature) to signals.

    Declare fields as in a dataclass, and write `__call__(self, name, s)`. `name` is the layer's
    path; pass it, or `f"{name}.part"`, to priors and to inner layers.
    """

    # Whether, as the root of a network, it takes an integer x as it is: tokens, say.
    takes_integers: ClassVar[bool] = False

    def __call__(self, name: str, s: jax.Array) -> jax.Array:
        raise NotImplementedError(f"{type(self).__name__} must define __call__(self, name, s).")


class Input(Layer):
    """Refuses a signal that does not have these axes, as in `Input("input", "feature")`."""

    axes: tuple[str, ...]

    def __init__(self, *axes: str) -> None:
        vars(self).update(axes=axes)

    def __call__(self, name: str, s: jax.Array) -> jax.Array:
        if s.ndim != len(self.axes):
            raise InducedError(
                f"This architecture takes x of shape ({', '.join(self.axes)}), "
                f"but got {s.ndim} axes: {s.shape}. Reshape x, or choose another architecture."
            )
        return s


class Dense(Layer):
    """b + W s along the last axis. `name` tells apart several maps in one layer."""

    width: int
    prior: Prior
    name: str | None = None

    def __post_init__(self) -> None:
        vars(self)["width"] = whole_number("width", self.width, most=limits.WIDTH)

    def __call__(self, name: str, s: jax.Array) -> jax.Array:
        return self.prior.affine(f"{name}.{self.name}" if self.name else name, s, self.width)


class Pointwise(Layer):
    activation: Activation

    def __post_init__(self) -> None:
        if not isinstance(self.activation, Activation):
            vars(self)["activation"] = Activation(self.activation)

    def __call__(self, name: str, s: jax.Array) -> jax.Array:
        return self.activation(s)


class Tap(Layer):
    """Ends layer K, and shows the signal as the site `layerK.z`."""

    def __call__(self, name: str, s: jax.Array) -> jax.Array:
        run = current_pass()
        return run.tap(run.claim(f"layer{run.layer}.z"), s)


class Serial(Layer):
    layers: tuple[Layer, ...]

    def __init__(self, *layers: Layer) -> None:
        for layer in layers:
            if not isinstance(layer, Layer):
                raise InducedError(f"Serial takes layers, one an argument, but got {layer!r}.")
        vars(self).update(layers=layers)

    def __call__(self, name: str, s: jax.Array) -> jax.Array:
        run = current_pass()
        with run.active():
            for layer in self.layers:
                s = layer(run.path(name), s)
        return s


class Residual(Layer):
    """skip * s + branch * body(s)."""

    body: Layer
    skip: Any = 1.0
    branch: Any = 1.0

    def __call__(self, name: str, s: jax.Array) -> jax.Array:
        update = self.body(name, s)
        if update.shape != s.shape:
            raise InducedError(
                f"The body of the Residual at {name} turns shape {s.shape} into {update.shape}. "
                "It must keep the shape."
            )
        return jax.numpy.asarray(self.skip * s + self.branch * update)


class Repeat(Layer):
    """`body`, `times` times over, with fresh parameters each time. The sampler scans it.

    An array in the body holds one value for each iteration, along its first axis. Where Repeats
    are nested, the innermost takes the last axis, the next one the axis before it, and so on.
    """

    body: Layer
    times: int

    def __post_init__(self) -> None:
        vars(self)["times"] = whole_number("times", self.times, least=0, most=limits.DEPTH)
        for leaf, varies in zip(jax.tree.leaves(self.body), self.varying()):
            if varies and len(leaf) != self.times:
                raise InducedError(
                    f"A list of {len(leaf)} values is inside a Repeat of {self.times} iterations. "
                    "Give one number, or one for each iteration."
                )

    def __call__(self, name: str, s: jax.Array) -> jax.Array:
        run = current_pass()
        with run.active():
            return run.repeat(self, name, s)

    def varying(self) -> list[bool]:
        """For each leaf of the body, whether its first axis runs over the iterations."""
        leaves = jax.tree.leaves(self.body)
        return [np.ndim(leaf) > nested for leaf, nested in zip(leaves, _nesting(self.body))]

    def iteration(self, i: Any) -> Layer:
        """The body with the values of iteration i."""
        leaves, structure = jax.tree.flatten(self.body)
        index = jax.numpy.asarray if is_traced(i) else lambda leaf: leaf
        body: Layer = jax.tree.unflatten(
            structure, [index(v)[i] if varies else v for v, varies in zip(leaves, self.varying())]
        )
        return body

    def path(self, name: str, i: int) -> str:
        """Taps keep the sites of the iterations apart; without any, the iteration's number does."""
        name = current_pass().path(name)
        return name if any(descendants(self.body, Tap)) else f"{name}.{i + 1}"


def _nesting(tree: Any) -> list[int]:
    """For each leaf, how many Repeats within the tree it lies in."""
    parts = jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, Repeat))
    return [
        depth
        for part in parts
        for depth in ([d + 1 for d in _nesting(part.body)] if isinstance(part, Repeat) else [0])
    ]


def stack(blocks: Iterable[Layer]) -> Serial:
    """The blocks in order, with each run that differs only in its numbers folded into a Repeat."""
    folded: list[Layer] = []
    for _, group in itertools.groupby(blocks, key=jax.tree.structure):
        run = list(group)
        scalars = all(np.ndim(leaf) == 0 for leaf in jax.tree.leaves(run))
        # Stacking with a traced number would hide the concrete zeros that the model must see.
        if len(run) > 1 and scalars and not is_traced(run) and not any(descendants(run, Repeat)):
            folded.append(Repeat(jax.tree.map(lambda *values: np.array(values), *run), len(run)))
        else:
            folded.extend(run)
    return Serial(*folded)
