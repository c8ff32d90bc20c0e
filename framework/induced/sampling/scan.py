"""Drawing a Repeat by a scan, so that a deep network compiles as fast as a shallow one."""

from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jax import lax

from induced.model.path import SitePath
from induced.model.repeat import Repeat, iterations_agree
from induced.sampling.random import Blank, Stream
from induced.sampling.records import Record, Recorder

if TYPE_CHECKING:
    from induced.sampling.draw import DrawPass


def draw_repeat(run: "DrawPass", repeat: Repeat, path: SitePath, s: jax.Array) -> jax.Array:
    for i in range(repeat.times):
        if repeat.times - i > 1 and _can_scan(run, repeat, path, i, s):
            return _scan(run, repeat, path, range(i, repeat.times), s)
        s = repeat.iteration(i)(str(repeat.place(path, i, run.layer)), s)
    return s


def _can_scan(run: "DrawPass", repeat: Repeat, path: SitePath, first: int, s: jax.Array) -> bool:
    body, taps, keeps_shape = repeat.iteration(first), 0, True

    def rehearse(later: int) -> jax.Array:
        nonlocal taps, keeps_shape
        branch = run.branch(Stream(Blank(*run.stream.start)))
        branch.layer, branch.recorder, branch.probe = run.layer + later * taps, Recorder(), None
        result = branch.run(body, str(repeat.place(path, first + later, branch.layer)), s)
        taps = taps if later else branch.layer - run.layer
        keeps_shape &= (result.shape, result.dtype) == (s.shape, s.dtype)
        return result

    return iterations_agree(rehearse, repeat.times - first) and keeps_shape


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
