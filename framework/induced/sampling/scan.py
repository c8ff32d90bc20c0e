"""Drawing a Repeat by a scan, so that a deep network compiles as fast as a shallow one."""

from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jax import lax

from induced.core.tracing import digest
from induced.model.layers import Layer
from induced.model.path import SitePath
from induced.model.repeat import Repeat, count_alike
from induced.sampling.random import Blank, Stream
from induced.sampling.records import Record

if TYPE_CHECKING:
    from induced.sampling.draw import DrawPass


_REMEMBERED = 256
_alike: dict[Any, int] = {}


def draw_repeat(run: "DrawPass", repeat: Repeat, path: SitePath, s: jax.Array) -> jax.Array:
    i = 0
    while i < repeat.times:
        count = _scannable(run, repeat, path, i, s) if repeat.times - i > 1 else 1
        if count > 1:
            s = _scan(run, repeat, path, range(i, i + count), s)
        else:
            s = repeat.iteration(i)(str(repeat.place(path, i, run.layer)), s)
        i += count
    return s


def _scannable(run: "DrawPass", repeat: Repeat, path: SitePath, first: int, s: jax.Array) -> int:
    """How many iterations from `first` on are alike, and keep the shape of the signal."""
    body, left = repeat.iteration(first), repeat.times - first
    start = repeat.place(path, first, run.layer)

    def rehearse(at: SitePath, layer: int) -> tuple[Any, "DrawPass"]:
        branch = run.branch(run.stream)
        branch.layer, branch.may_collapse, branch.probe = layer, False, None
        branch.recorder.watch = None

        def draw(body: Layer, s: jax.Array, numbers: Blank) -> jax.Array:
            branch.stream, branch.taps = Stream(numbers), jax.numpy.zeros((), np.int32)
            return branch.run(body, str(at), s)

        return jax.make_jaxpr(draw)(body, s, Blank(*run.stream.start)), branch

    def computation(later: int) -> tuple[Any, ...]:
        layer = run.layer + later * taps
        at = repeat.place(path, first + later, layer)
        trace, branch = rehearse(at, layer) if later else (first_trace, first_branch)
        kept = [site for record in branch.recorder.records for site in record.sites]
        names = tuple(SitePath.of(site).moved(at, start) for site in kept)
        return digest(trace), branch.layer - layer, names

    first_trace, first_branch = rehearse(start, run.layer)
    taps, [result] = first_branch.layer - run.layer, first_trace.out_avals
    if (result.shape, result.dtype) != (s.shape, s.dtype):
        return 1
    if not repeat.may_read_name():
        return left
    # Tracing every iteration takes time, and each use of a network would ask again.
    key = jax.tree.structure(body), start, run.layer, left, computation(0)
    if (count := _alike.get(key)) is None:
        if len(_alike) >= _REMEMBERED:
            _alike.clear()
        count = _alike[key] = count_alike(computation, left)
    return count


def _scan(run: "DrawPass", repeat: Repeat, path: SitePath, rounds: range, s: jax.Array) -> Any:
    inner, name = run, str(repeat.place(path, rounds[0], run.layer))

    def step(carry: Any, i: Any) -> tuple[Any, list[Record]]:
        nonlocal inner
        s, site, taps = carry
        inner = run.branch(run.stream.at(site))
        inner.taps = taps
        s = inner.run(repeat.iteration(i), name, s)
        return (s, inner.stream.position, inner.taps), inner.recorder.records

    start = s, run.stream.position, run.taps
    (s, site, run.taps), records = lax.scan(step, start, np.array(rounds))
    taps = inner.layer - run.layer
    paths = [repeat.place(path, i, run.layer + k * taps) for k, i in enumerate(rounds)]
    run.stream, run.last_tap_size = run.stream.at(site), inner.last_tap_size
    run.recorder.records += [record.over_iterations(paths, taps) for record in records]
    run.sites |= {site.moved(paths[0], at) for site in inner.sites - run.sites for at in paths}
    run.layer += taps * len(rounds)
    run.tally.add(inner.tally, len(rounds))
    return s
