"""The layers that architectures are made of."""

from typing import Any, ClassVar

import jax

from induced.core import limits
from induced.core.checks import whole_number
from induced.core.errors import InducedError, NoTheory
from induced.model.activation import Activation
from induced.model.kernel import Kernel
from induced.model.node import Node
from induced.model.passes import current_pass
from induced.model.prior import Prior


class Layer(Node):
    """A map from signals of shape (input, ..., feature) to signals.

    Declare fields as in a dataclass, and write `__call__(self, name, s)`. `name` is the layer's
    path; pass it, or `f"{name}.part"`, to priors and to inner layers. `kernel`, the layer's
    infinite-width rule, is optional.
    """

    # Whether, as the root of a network, it takes an integer x as it is: tokens, say.
    takes_integers: ClassVar[bool] = False

    def __call__(self, name: str, s: jax.Array) -> jax.Array:
        raise NotImplementedError(f"{type(self).__name__} must define __call__(self, name, s).")

    def kernel(self, name: str, k: Kernel) -> Kernel:
        raise NoTheory(
            f"{type(self).__name__} at {name} has no infinite-width rule. induced.sample, "
            "induced.moments and induced.diagnose work from draws instead."
        )

    def prepared(self, x: Any) -> "Layer":
        """As the root of a network, a chance to see the concrete x before it is traced."""
        return self

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "__call__" in vars(cls) and "kernel" not in vars(cls):
            cls.kernel = Layer.kernel  # type: ignore[method-assign]  # its parent's rule is not its own


class Input(Layer):
    """Refuses a signal that does not have these axes, as in `Input("input", "feature")`."""

    axes: tuple[str, ...]

    def __init__(self, *axes: str) -> None:
        vars(self).update(axes=axes)

    def __call__(self, name: str, s: jax.Array) -> jax.Array:
        self.require_rank(s.shape)
        return s

    def require_rank(self, shape: tuple[int, ...]) -> None:
        if len(shape) != len(self.axes):
            raise InducedError(
                f"This architecture takes x of shape ({', '.join(self.axes)}), "
                f"but got {len(shape)} axes: {shape}. Reshape x, or choose another architecture."
            )

    def kernel(self, name: str, k: Kernel) -> Kernel:
        return k


class Dense(Layer):
    """b + W s along the last axis. `name` tells apart several maps in one layer."""

    width: int
    prior: Prior
    name: str | None = None

    def __post_init__(self) -> None:
        vars(self)["width"] = whole_number("width", self.width, most=limits.WIDTH)

    def __call__(self, name: str, s: jax.Array) -> jax.Array:
        return self.prior.affine(f"{name}.{self.name}" if self.name else name, s, self.width)

    def kernel(self, name: str, k: Kernel) -> Kernel:
        return self.prior.kernel(name, k, self.width)


class Pointwise(Layer):
    activation: Activation

    def __post_init__(self) -> None:
        if not isinstance(self.activation, Activation):
            vars(self)["activation"] = Activation(self.activation)

    def __call__(self, name: str, s: jax.Array) -> jax.Array:
        return self.activation(s)

    def kernel(self, name: str, k: Kernel) -> Kernel:
        return k.pointwise(name, self.activation)


class Tap(Layer):
    """Ends layer K, and shows the signal as the site `layerK.z`."""

    def __call__(self, name: str, s: jax.Array) -> jax.Array:
        run = current_pass()
        return run.tap(run.claim(f"layer{run.layer}.z"), run.probed(s))

    def kernel(self, name: str, k: Kernel) -> Kernel:
        history = None if k.history is None else (*k.history, k.summary()[None])
        return k.replace(layer=k.layer + 1, history=history)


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

    def kernel(self, name: str, k: Kernel) -> Kernel:
        for layer in self.layers:
            k = layer.kernel(f"layer{k.layer}", k)
        return k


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

    def kernel(self, name: str, k: Kernel) -> Kernel:
        update = self.body.kernel(name, k.replace(has_new_weights=False))
        # Second moments add if the two paths are independent and one of them has mean 0.
        if k.is_data or not update.has_new_weights or not (k.gaussian or update.gaussian):
            raise NoTheory(
                f"The Residual at {name} has no infinite-width rule: it needs an affine map before "
                "it and one in its body, and one of its two paths must end in an affine map."
            )
        skipped, update = k.scale(self.skip), update.scale(self.branch)
        names = [name for name in (*k.BLOCKS, "ntk") if getattr(k, name) is not None]
        sums = {name: getattr(skipped, name) + getattr(update, name) for name in names}
        return update.replace(
            **sums, gaussian=k.gaussian and update.gaussian, has_new_weights=k.has_new_weights
        )
