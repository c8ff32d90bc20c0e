"""The pass that makes one draw: it collapses affine maps and scans Repeats."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import get_opaque_trace_state

from induced.core.arrays import Shape
from induced.model.layers import Layer
from induced.model.node import Node
from induced.model.passes import LAYER_HEAD, Pass, serving_numpyro
from induced.model.prior import Prior
from induced.model.repeat import Repeat, iterations_agree
from induced.sampling import collapse
from induced.sampling.random import Blank, RandomNumbers

_ACTIVATION_COST = 2.0  # nanoseconds an entry, beside the costs in `collapse`


class Record(Node):
    """Values of one kind and shape from several sites, stacked along the first axis."""

    kind: str  # "layers", "weights", "observed" or "watched"
    sites: tuple[str, ...]
    layers: tuple[int, ...]
    values: Any


@dataclass
class Tally:
    """What a draw takes: rough nanoseconds, and the entries of its largest array."""

    cost: float = 0.0
    largest: int = 1
    collapsed: int = 0
    ends_on_tap: bool = False


class DrawPass(Pass):
    """`watch` reduces the signal at each tap. `probe(index, s)` may replace it."""

    def __init__(
        self,
        source: RandomNumbers,
        dtype: Any,
        *,
        may_collapse: bool,
        keep: frozenset[str] = frozenset(),
        watch: Callable[[jax.Array], Any] | None = None,
        probe: Callable[[jax.Array, jax.Array], jax.Array] | None = None,
    ) -> None:
        super().__init__()
        self.source, self.dtype = source, dtype
        self.may_collapse, self.keep, self.watch, self.probe = may_collapse, keep, watch, probe
        self.taps = jnp.zeros((), np.int32)  # like self.layer - 1, but right inside a scan
        self.records: list[Record] = []
        self.tally = Tally()
        self._last_affine: tuple[jax.Array, Prior, jax.Array] | None = None
        self._trace_state: Any = None
        self._sites_drawn = 0
        self._since_tap: int | None = None  # the last tap's size, until something is drawn

    def run(self, layer: Layer, name: str, s: jax.Array) -> jax.Array:
        self._trace_state = get_opaque_trace_state()
        with self.active(), serving_numpyro(self), jax.default_matmul_precision("highest"):
            result = layer(name, s)
        self.tally.ends_on_tap = self._since_tap == result.size
        return result

    def last_factor(self, f: jax.Array) -> jax.Array | None:
        """A such that, given all earlier layers, each neuron of f is N(0, A A^T); or None."""
        if self._last_affine is None:
            return None
        result, prior, s = self._last_affine
        if result is not f or not prior.is_gaussian or s.ndim != 2:
            return None
        return collapse.augmented(s, prior.weight_variance(s.shape[-1]), prior.cb)

    def parameter(self, site: str, variance: Any, shape: Shape, unit: Any = None) -> Any:
        source = self._next_source(shape)
        if unit is None:
            standard = source.normal(shape, self.dtype)
        else:
            standard = unit.sample(source.jax_key()).astype(self.dtype)
        return self.record("weights", site, jnp.sqrt(variance).astype(self.dtype) * standard)

    def noise(self, site: str, distribution: Any, off: Any) -> Any:
        return self.numpyro_sample(site, distribution, ())

    def key(self) -> jax.Array:
        return self._next_source(()).jax_key()

    def numpyro_sample(self, site: str, distribution: Any, shape: Shape) -> Any:
        return self._sample("weights", site, distribution, shape)

    def observe(self, site: str, distribution: Any, shape: Shape) -> Any:
        return self._sample("observed", site, distribution, shape)

    def _sample(self, kind: str, site: str, distribution: Any, shape: Shape) -> Any:
        source = self._next_source(shape + distribution.shape())
        return self.record(kind, site, distribution.sample(source.jax_key(), shape))

    def affine(self, prior: Prior, name: str, s: jax.Array, width: int) -> jax.Array:
        rows, fan_in = math.prod(s.shape[:-1]), s.shape[-1]
        self._count(rows * max(width, fan_in), rows * width * _ACTIVATION_COST)
        # Under a layer's own vmap or scan, one call stands for many that share their weights.
        used_once = get_opaque_trace_state() == self._trace_state
        if (
            self.may_collapse
            and used_once
            and prior.is_gaussian
            and collapse.is_cheaper(rows, fan_in, width)
        ):
            z = self._collapsed(prior, name, s.reshape(rows, fan_in), width)
            z = z.reshape(*s.shape[:-1], width)
        else:
            self.tally.cost += collapse.weights_cost(rows, fan_in, width)
            z = super().affine(prior, name, s, width)
        self._last_affine = z, prior, s
        return z

    def _collapsed(self, prior: Prior, name: str, s: jax.Array, width: int) -> jax.Array:
        self.claim(f"{name}.W")
        self.claim(f"{name}.b")
        rows, fan_in = s.shape
        self.tally.cost += collapse.collapsed_cost(rows, fan_in, width)
        self.tally.collapsed += 1
        a = collapse.augmented(s.astype(self.dtype), prior.weight_variance(fan_in), prior.cb)
        noise = self._next_source((rows, width)).normal((rows, width), self.dtype)
        return jnp.matmul(collapse.factor(a), noise)

    def probed(self, s: jax.Array, taps_ahead: int = 0) -> jax.Array:
        return self.probe(self.taps + taps_ahead, s) if self.probe else s

    def tap(self, site: str, s: jax.Array) -> jax.Array:
        self._count(s.size, s.size)
        self.record("layers", site, s)
        if self.watch:
            self.record("watched", site, self.watch(s))
        self.taps, self._since_tap = self.taps + 1, s.size
        return super().tap(site, s)

    def record(self, kind: str, site: str, value: Any) -> Any:
        if kind in self.keep or kind in ("observed", "watched"):
            stacked = jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], value)
            self.records.append(Record(kind, (site,), (self.layer,), stacked))
        return value

    def repeat(self, repeat: Repeat, name: str, s: jax.Array) -> jax.Array:
        for i in range(repeat.times):
            if repeat.times - i > 1 and self._can_scan(repeat, name, i, s):
                return self._scan(repeat, name, i, s)
            s = repeat.iteration(i)(repeat.path(name, i), s)
        return s

    def _can_scan(self, repeat: Repeat, name: str, first: int, s: jax.Array) -> bool:
        body, taps, keeps_shape = repeat.iteration(first), 0, True

        def rehearse(later: int) -> jax.Array:
            nonlocal taps, keeps_shape
            branch = self._branch()
            branch.source, branch.layer = Blank(*self.source), self.layer + later * taps
            branch.keep, branch.watch, branch.probe = frozenset(), None, None
            result = branch.run(body, branch.path(repeat.path(name, first + later)), s)
            taps = taps if later else branch.layer - self.layer
            keeps_shape &= (result.shape, result.dtype) == (s.shape, s.dtype)
            return result

        return iterations_agree(rehearse, repeat.times - first) and keeps_shape

    def _scan(self, repeat: Repeat, name: str, first: int, s: jax.Array) -> jax.Array:
        paths = [repeat.path(name, i) for i in range(first, repeat.times)]
        inner = self._branch()

        def step(carry: Any, i: Any) -> tuple[Any, list[Record]]:
            nonlocal inner
            inner = self._branch()
            s, site, inner.taps = carry
            inner.source, inner._sites_drawn = self.source._replace(site=site), 0
            s = inner.run(repeat.iteration(i), paths[0], s)
            return (s, site + inner._sites_drawn, inner.taps), inner.records

        start = s, self.source.site + self._sites_drawn, self.taps
        (s, site, self.taps), records = lax.scan(step, start, np.arange(first, repeat.times))
        self.source, self._sites_drawn = self.source._replace(site=site), 0
        taps, self._since_tap = inner.layer - self.layer, inner._since_tap

        def renamed(site: str, i: int) -> str:
            return _in_iteration(site, paths[0], paths[i], i * taps)

        rounds = range(len(paths))
        self.records += [
            Record(
                record.kind,
                tuple(renamed(site, i) for i in rounds for site in record.sites),
                tuple(layer + i * taps for i in rounds for layer in record.layers),
                jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), record.values),
            )
            for record in records
        ]
        self.sites |= {renamed(site, i) for site in inner.sites - self.sites for i in rounds}
        self.layer += taps * len(paths)
        self._count(inner.tally.largest, inner.tally.cost * len(paths))
        self.tally.collapsed += inner.tally.collapsed * len(paths)
        return s

    def _branch(self) -> "DrawPass":
        branch = copy.copy(self)
        branch.sites, branch.records, branch.tally = set(self.sites), [], Tally()
        return branch

    def _count(self, entries: int, cost: float) -> None:
        self.tally.largest = max(self.tally.largest, entries)
        self.tally.cost += cost

    def _next_source(self, shape: Shape) -> RandomNumbers:
        self._count(math.prod(shape), math.prod(shape))
        source, self._since_tap = self.source, None
        # An offset in Python, not an addition in JAX: that could leak out of a layer's own scan.
        self._sites_drawn += 1
        return source._replace(site=source.site + (self._sites_drawn - 1))


def _in_iteration(site: str, traced_path: str, path: str, layers_later: int) -> str:
    """The name that a site of the traced iteration has in a later one."""
    head, traced_head = LAYER_HEAD.match(site), LAYER_HEAD.match(traced_path)
    if not head or not traced_head:
        return site
    rest = site[head.end() :].replace(
        traced_path[traced_head.end() :], path[traced_head.end() :], 1
    )
    return f"layer{int(head[1]) + layers_later}{rest}"
