"""The pass that makes one draw: it answers each request of a layer with random numbers."""

import copy
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import get_opaque_trace_state

from induced.core.arrays import Shape
from induced.model.layers import Layer
from induced.model.passes import Pass, serving_numpyro
from induced.model.path import SitePath
from induced.model.prior import Prior
from induced.model.repeat import Repeat
from induced.sampling import collapse
from induced.sampling.cost import Tally, collapsing_is_cheaper
from induced.sampling.random import RandomNumbers, Stream
from induced.sampling.records import Recorder
from induced.sampling.scan import draw_repeat

_NEWEST = collapse.Factoring()


class DrawPass(Pass):
    """`watch` reduces the signal at each tap. `probe(index, s)` may replace it."""

    def __init__(
        self,
        source: RandomNumbers,
        dtype: Any,
        *,
        may_collapse: bool,
        factoring: collapse.Factoring = _NEWEST,
        keep: frozenset[str] = frozenset(),
        watch: Callable[[jax.Array], Any] | None = None,
        probe: Callable[[jax.Array, jax.Array], jax.Array] | None = None,
    ) -> None:
        super().__init__()
        self.dtype, self.may_collapse, self.probe = dtype, may_collapse, probe
        self.factoring = factoring
        self.stream, self.recorder, self.tally = Stream(source), Recorder(keep, watch), Tally()
        self.taps = jnp.zeros((), np.int32)  # like self.layer - 1, but right inside a scan
        self.last_tap_size: int | None = None  # until something is drawn
        self._last_affine: tuple[jax.Array, Prior, jax.Array] | None = None
        self._trace_state: Any = None

    def run(self, layer: Layer, name: str, s: jax.Array) -> jax.Array:
        self._trace_state = get_opaque_trace_state()
        with self.active(), serving_numpyro(self), jax.default_matmul_precision("highest"):
            result = layer(name, s)
        self.tally.ends_on_tap = self.last_tap_size == result.size
        return result

    def branch(self, stream: Stream) -> "DrawPass":
        """A pass that goes on from here, and leaves this one as it is."""
        branch = copy.copy(self)
        branch.stream, branch.sites, branch.tally = stream, set(self.sites), Tally()
        branch.recorder = Recorder(self.recorder.keep, self.recorder.watch)
        return branch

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

    def affine(self, prior: Prior, name: str, s: jax.Array, width: int) -> jax.Array:
        rows, fan_in = math.prod(s.shape[:-1]), s.shape[-1]
        collapses = (
            self.may_collapse
            and prior.is_gaussian
            and collapsing_is_cheaper(rows, fan_in, width)
            # Under a layer's own vmap or scan, one call stands for many that share their weights.
            and get_opaque_trace_state() == self._trace_state
        )
        self.tally.add_affine(rows, fan_in, width, collapses)
        if collapses:
            self.claim(f"{name}.W")
            self.claim(f"{name}.b")
            noise = self._next_source((rows, width)).normal((rows, width), self.dtype)
            z = collapse.affine(s, prior.weight_variance(fan_in), prior.cb, noise, self.factoring)
        else:
            z = super().affine(prior, name, s, width)
        self._last_affine = z, prior, s
        return z

    def probed(self, s: jax.Array, taps_ahead: int = 0) -> jax.Array:
        return self.probe(self.taps + taps_ahead, s) if self.probe else s

    def tap(self, site: str, s: jax.Array) -> jax.Array:
        self.tally.add_array(s.size)
        self.recorder.add_tap(site, self.layer, s)
        self.taps, self.last_tap_size = self.taps + 1, s.size
        return super().tap(site, s)

    def record(self, kind: str, site: str, value: Any) -> Any:
        self.recorder.add(kind, site, self.layer, value)
        return value

    def repeat(self, repeat: Repeat, name: str, s: jax.Array) -> jax.Array:
        return draw_repeat(self, repeat, SitePath.of(name), s)

    def _sample(self, kind: str, site: str, distribution: Any, shape: Shape) -> Any:
        source = self._next_source(shape + distribution.shape())
        return self.record(kind, site, distribution.sample(source.jax_key(), shape))

    def _next_source(self, shape: Shape) -> RandomNumbers:
        self.tally.add_array(math.prod(shape))
        self.last_tap_size = None
        return self.stream.take()
