"""The record that infinite-width rules work on."""

import functools
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from induced.core.arrays import Array
from induced.core.errors import InducedError, NoTheory
from induced.gaussian.traced.partials import Pairs
from induced.model.activation import Activation
from induced.model.curves import pair_product
from induced.model.differentiable import block_products
from induced.model.node import N, Node, evolve, is_traced

# A correlation within this many roundings of +-1 is taken as +-1: a kink would magnify the gap.
_PARALLEL = 8


class NeedsAllPairs(Exception):
    """A rule mixes positions, so the walk must start again and follow every pair of them."""


_ALIASES = {"finite": "is_data", "fresh": "has_new_weights"}


def _by_field(keywords: dict[str, Any]) -> dict[str, Any]:
    """An alias wins over its field, which `dataclasses.replace` passes as well."""
    fields = {name: value for name, value in keywords.items() if name not in _ALIASES}
    return fields | {_ALIASES[name]: keywords[name] for name in keywords.keys() - fields.keys()}


def _taking_aliases(cls: type[N]) -> type[N]:
    by_field = cls.__init__

    @functools.wraps(by_field)
    def init(self: N, *arguments: Any, **keywords: Any) -> None:
        by_field(self, *arguments, **_by_field(keywords))

    cls.__init__ = init  # type: ignore[assignment, method-assign]
    return cls


@_taking_aliases
class Kernel(Node):
    """Second moments, averaged over neurons, of the signals of two blocks of inputs.

    Every array has the axes (position, position2, input, input2), with positions flattened. A
    signal without positions has one. Until a rule needs more, only equal positions are followed,
    and position2 has length 1.

    Arrays are NumPy's or JAX's: use operators, or the module `xp`. Methods return new records.
    """

    cross: Any  # between the two blocks
    left: Any  # of each input of the first block with itself; input2 has length 1
    right: Any  # of the second block; input has length 1
    ntk: Any  # like cross, or None where it is not asked for
    same: Any  # (input, input2): whether the two are one input, not merely equal ones
    positions: tuple[int, ...]
    width: int  # the nominal one, which only weight_std makes use of
    all_pairs: bool
    gaussian: bool = False  # the neurons are Gaussian with mean 0
    is_data: bool = True  # the signal is x, whose features do not become infinitely many
    has_new_weights: bool = False  # an affine map lies between the signal and where it branched off
    layer: int = 1
    learns: bool = True  # if not, `ntk` carries only a perturbation of the input
    history: tuple[Any, ...] | None = None  # (tap, input, input2) arrays, where they are asked for
    differentiable: bool = False  # under `kernel_fn`, where no average may leave the trace

    BLOCKS: ClassVar = ("cross", "left", "right")

    @property
    def finite(self) -> bool:
        """Another name for `is_data`."""
        return self.is_data

    @property
    def fresh(self) -> bool:
        """Another name for `has_new_weights`."""
        return self.has_new_weights

    @property
    def xp(self) -> Any:
        return self.cross.__array_namespace__()

    def replace(self, **changes: Any) -> "Kernel":
        return evolve(self, **_by_field(changes))

    def map(self, linear: Callable[[Any], Any]) -> "Kernel":
        """Apply a linear function to every block and to the NTK."""
        names = self.BLOCKS if self.ntk is None else (*self.BLOCKS, "ntk")
        return self.replace(**{name: linear(getattr(self, name)) for name in names})

    def scale(self, factor: Any) -> "Kernel":
        """The signal times a number."""
        return self.map(lambda block: factor**2 * block)

    def variances(self, block: str) -> tuple[Any, Any]:
        """The variances of the two signals that each entry of a block pairs; they broadcast."""
        first = self.right if block == "right" else self.left
        second = self.left if block == "left" else self.right
        if not self.all_pairs:
            return first, second
        return self._diagonal(first)[:, None], self._diagonal(second)[None]

    def divide(self, fn: Callable[[Any], Any]) -> "Kernel":
        """Each signal divided by `fn` of its own variance."""
        divisors = {name: [fn(v) for v in self.variances(name)] for name in self.BLOCKS}
        if self.ntk is not None:
            divisors["ntk"] = divisors["cross"]
        return self.replace(**{k: getattr(self, k) / a / b for k, (a, b) in divisors.items()})

    def multiply_by_noise(self, mean_square: Any) -> "Kernel":
        """Each entry of the signal times a factor of mean 1 that is drawn for it alone."""
        count = len(self.cross)
        itself = (np.eye(count) if self.all_pairs else np.ones((count, 1)))[:, :, None, None]
        own, shared = (1 + (mean_square - 1) * mask for mask in (itself, itself * self.same))
        return self.replace(
            cross=self.cross * shared,
            left=self.left * own,
            right=self.right * own,
            ntk=None if self.ntk is None else self.ntk * shared,
            gaussian=False,
        )

    def gather(self, sources: Array, positions: tuple[int, ...]) -> "Kernel":
        """New position p lays the features of the old positions `sources[p]` side by side.

        -1 stands for zeros. This is a convolution's patches, and also flattening.
        """
        weights = np.where(sources >= 0, 1.0, 0.0)

        def gathered(block: Any) -> Any:
            if not self.all_pairs:
                return (block[sources] * weights[..., None, None, None]).mean(axis=1)
            return sum(
                block[at[:, None], at] * (np.outer(w, w) / sources.shape[1])[..., None, None]
                for at, w in zip(sources.T, weights.T)
            )

        width = self.width * sources.shape[1]
        return self.map(gathered).replace(positions=positions, width=width, gaussian=False)

    def average_positions(self) -> "Kernel":
        if not self.all_pairs and len(self.cross) > 1:
            raise NeedsAllPairs
        return self.map(lambda block: block.mean(axis=(0, 1), keepdims=True)).replace(positions=())

    def affine(self, cw: Any, cb: Any, width: int) -> "Kernel":
        """Through new Gaussian weights and biases, which learn at the rates cw and cb."""
        blocks = {name: cb + cw * getattr(self, name) for name in self.BLOCKS}
        ntk = None if self.ntk is None else self.learns * blocks["cross"] + cw * self.ntk
        return self.replace(
            **blocks, ntk=ntk, width=width, gaussian=True, is_data=False, has_new_weights=True
        )

    def pointwise(self, name: str, activation: Activation) -> "Kernel":
        self.require_gaussian(name, f"The activation {activation.label}")
        blocks, slope = [self._pairs(name, block) for block in self.BLOCKS], self.ntk is not None
        if self.differentiable:
            products = block_products(activation, *blocks, slope, self.all_pairs)
        else:
            wanted = [(pairs, False) for pairs in blocks] + slope * [(blocks[0], True)]
            products = [pair_product(activation, p.k1, p.k2, p.rho, which) for p, which in wanted]
        ntk = self.ntk * products[-1] if slope else None
        return self.replace(**dict(zip(self.BLOCKS, products)), ntk=ntk, gaussian=False)

    def require_gaussian(self, name: str, what: str) -> None:
        if not self.gaussian:
            raise NoTheory(
                f"{what} at {name} acts on a signal that is not Gaussian, and no formula covers "
                "that. It must follow an affine map. induced.sample still works."
            )

    def summary(self) -> Any:
        """The NTK if it is followed, else the kernel: (input, input2), averaged over positions."""
        block = self.cross if self.ntk is None else self.ntk
        return (self._diagonal(block) if self.all_pairs else block[:, 0]).mean(axis=0)

    def _diagonal(self, block: Any) -> Any:
        return block[np.arange(len(block)), np.arange(len(block))]

    def _pairs(self, name: str, block: str) -> Pairs:
        k1, k2 = self.variances(block)
        if not is_traced(k1) and not (np.isfinite(k1).all() and np.isfinite(k2).all()):
            raise overflow_error(name)
        xp = self.xp
        inverse1, inverse2 = (1 / xp.sqrt(xp.where(k > 0, k, xp.inf)) for k in (k1, k2))
        rho = getattr(self, block) * inverse1
        rho *= inverse2
        parallel = 1 - _PARALLEL * np.finfo(rho.dtype).eps
        if is_traced(rho) or max(rho.max(), -rho.min()) >= parallel:
            rho = xp.where(xp.abs(rho) >= parallel, xp.sign(rho), rho)
        return Pairs(k1, k2, getattr(self, block), rho)


def overflow_error(where: str) -> InducedError:
    return InducedError(f"The kernel overflows float64 by {where}. Lower cw or the scale of x.")
