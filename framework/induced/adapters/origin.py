"""A user's module or factory, and the framework that it belongs to."""

import contextlib
import functools
import inspect
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from induced.adapters.adapter import Adapter
from induced.adapters.jax_adapter import JaxAdapter
from induced.adapters.remedy import Remedy
from induced.adapters.start import Start
from induced.core.errors import InducedError
from induced.graph.batch import Batch
from induced.graph.calling import ModelRaised, in_one_line, seeded_globals
from induced.model.network import as_key
from induced.registry.loading import catalogue

_KEY_NAMES = ("key", "rng", "rng_key", "seed")


def adapters_in_use() -> Iterator[type[Adapter]]:
    known = catalogue()
    frameworks = (known.find("framework", name) for name in known.names("framework"))
    return (framework.load() for framework in frameworks if framework.module in sys.modules)


def adapter_for(model: Any) -> type[Adapter] | None:
    return next((adapter for adapter in adapters_in_use() if adapter.accepts(model)), None)


@contextlib.contextmanager
def without_a_trace(seed: int) -> Iterator[None]:
    """Seeds the global generator of every library in use, and restores each afterwards."""
    with seeded_globals(seed), contextlib.ExitStack() as stack:
        for adapter in adapters_in_use():
            stack.enter_context(adapter.building(seed, marking=False))
        yield


def takes_key(factory: Any) -> bool:
    try:
        first = next(iter(inspect.signature(factory).parameters.values()), None)
    except ValueError:
        return False
    if first is None or first.kind not in (first.POSITIONAL_ONLY, first.POSITIONAL_OR_KEYWORD):
        return False
    return first.default is first.empty or first.name in _KEY_NAMES


class Origin:
    """Where starts come from. `batched` overrides how a JAX library calls its modules, and
    `remedies` are those that have been applied to the user's own."""

    def __init__(
        self, model: Any, batched: bool | None = None, remedies: tuple[Remedy, ...] = ()
    ) -> None:
        self.model, self.batched = model, batched
        self.remedies = model.remedies if isinstance(model, MendedFactory) else remedies
        kind = adapter_for(model)
        self.is_factory = kind is None and callable(model)
        self.takes_key = self.is_factory and takes_key(model)
        self.example = self._rehearse() if self.is_factory else model
        kind = kind or adapter_for(self.example)
        if kind is None:
            got = f"a {type(self.example).__name__}{' from that function' * self.is_factory}"
            raise InducedError(
                "Expected a network, a PyTorch, Flax or Equinox module, (module, variables) for "
                f"Linen, or a function that makes one, but got {got}. For a NumPyro model, use "
                "induced.from_model(model)."
            )
        self.kind: type[Adapter] = kind
        self.is_jax = issubclass(kind, JaxAdapter)
        self.is_mutable = kind.is_mutable and not self.is_factory
        self.needs_batch = kind.needs_batch(self.example)
        self._first: tuple[Batch | None, Adapter] | None = None

    @property
    def name(self) -> str:
        module = self.example[0] if type(self.example) is tuple else self.example
        return f"{'a factory of ' * self.is_factory}{type(module).__name__}"

    def __repr__(self) -> str:
        return self.name

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_first": None}  # which holds compiled code

    def adapter(self, batch: Batch | None, seed: Any) -> Adapter:
        """Of the module, or of a new one. In a JAX library, `seed` may be a traced key."""
        return self.wrap(self.build(seed) if self.is_factory else self.model, batch, seed)

    def wrap(self, module: Any, batch: Batch | None, seed: Any) -> Adapter:
        options = {"batched": self.batched} if self.is_jax else {}
        try:
            return self.kind(module, batch, seed, **options)
        except Exception as error:
            if isinstance(error, InducedError) or batch is None or not self.needs_batch:
                raise
            raise ModelRaised.by(error, batch) from error

    def build(self, seed: Any) -> Any:
        if self.is_jax and self.takes_key:
            return self.model(as_key(seed))
        with seeded_globals(seed), self.kind.building(seed, marking=True):
            return self._call(seed)

    def start(self, batch: Batch, seed: int) -> Start:
        is_new = (
            self.is_factory
            or self._first is None
            or (self.needs_batch and self._first[0] is not batch)
        )
        adapter = self.adapter(batch, seed) if is_new or not self._first else self._first[1]
        if self.is_factory and self.is_jax and self._first:
            # The first one's compiled program serves all.
            first = self._first[1]
            if first.parameters() == adapter.parameters():
                return Start(first, {path: adapter.value(path) for path in first.parameters()})
        if self.is_jax or not self.is_factory:
            self._first = batch, adapter
        return Start(adapter, {}, self.uninitialised(adapter))

    def uninitialised(self, built: Adapter) -> frozenset[str]:
        """What is NaN in a module built on marked memory, and not because the factory says so."""
        if not (self.is_factory and self.kind.marks_memory):
            return frozenset()
        counts = _count_nans(built)
        sizes = {path: built.value(path).size for path in counts}
        return frozenset(
            p for p, n in counts.items() if n == sizes[p] or n != self._own_nans.get(p, 0)
        )

    @functools.cached_property
    def _own_nans(self) -> dict[str, int]:
        return {} if self.needs_batch else _count_nans(self.kind(self.example))

    def _call(self, seed: int) -> Any:
        if not self.takes_key:
            return self.model()
        wants_number = next(iter(inspect.signature(self.model).parameters)) == "seed"
        return self.model(seed if wants_number and "torch" in sys.modules else jax.random.key(seed))

    def _rehearse(self) -> Any:
        """One call, before it is known whose generator must be kept from harm."""
        with without_a_trace(0):
            try:
                return self._call(0)
            except Exception as error:
                raise InducedError(
                    f"The factory failed. {in_one_line(error)} It is called with no argument, or "
                    "with a JAX key if it needs one. For a NumPyro model, use induced.from_model."
                ) from error


def _count_nans(adapter: Adapter) -> dict[str, int]:
    values = ((path, adapter.value(path)) for path in adapter.parameters())
    with np.errstate(all="ignore"):
        return {path: int(np.isnan(v).sum()) for path, v in values if np.isnan(v.sum())}


@dataclass(frozen=True, eq=False, repr=False)
class MendedFactory:
    """Makes a module as the user's factory does, or copies the user's own, and applies remedies."""

    origin: Origin
    remedies: tuple[Remedy, ...]
    batch: Batch | None

    @property
    def takes_key(self) -> bool:
        return self.origin.takes_key or (self.origin.is_jax and not self.origin.is_factory)

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature((lambda key: None) if self.takes_key else lambda: None)

    def __call__(self, key: Any = None) -> Any:
        origin = self.origin
        seed: Any
        if origin.is_jax and self.takes_key:
            key = start = as_key(key)
            seed = jax.random.bits(key, dtype=np.uint32) >> 1
        else:
            start = seed = origin.kind.random_seed()
        module = origin.model(*[key] * origin.takes_key) if origin.is_factory else origin.model
        return origin.wrap(module, self.batch, start).mended(self.remedies, seed)

    def __repr__(self) -> str:
        return f"{self.origin.name}, with {len(self.remedies)} parameters mended"
