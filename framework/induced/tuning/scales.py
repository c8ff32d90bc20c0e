"""The variances of a network's affine maps, read and set whatever its architecture."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from induced.adapters.module import ModuleNetwork
from induced.core.arrays import Array, Shape
from induced.core.errors import InducedError
from induced.model.inputs import Inputs
from induced.model.network import Network
from induced.model.passes import InitPass, serving_numpyro
from induced.model.precision import in_dtype
from induced.montecarlo.survey import survey
from induced.sampling.sampler import Request, plan_of
from induced.theory.stages import is_plain

TRIAL_ROWS = 8


class Site(NamedTuple):
    name: str
    shape: Shape
    variance: float


class _Listing(InitPass):
    def __init__(self) -> None:
        super().__init__(jax.random.key(0))
        self.found: list[Site] = []

    def parameter(self, site: str, variance: Any, shape: Shape, unit: Any = None) -> jax.Array:
        self.found.append(Site(site, shape, float(variance)))
        return jnp.zeros(shape)


def parameter_sites(net: Network, x: Array) -> list[Site]:
    """Every weight and bias with its variance, found by tracing alone."""
    run, root = _Listing(), net.root.prepared(x[:2])

    def trace(x: jax.Array) -> None:
        with run.active(), serving_numpyro(run):
            root("layer1", x)

    jax.eval_shape(trace, in_dtype(root, x[:2], "float32")[1])
    return run.found


@dataclass(frozen=True)
class Scales:
    """cw and cb for each affine map, in the order in which the signal meets them."""

    net: Network
    cw: Array
    cb: Array
    has_bias: Array
    paths: tuple[tuple[str, tuple[str, ...]], ...] = ()  # a module's weights, with their biases

    def applied(self, cw: Array, cb: Array) -> Network:
        cws, cbs = cw.tolist(), (cb * self.has_bias).tolist()
        if not self.paths:
            return self.net.replace(cw=cws, cb=cbs)
        return self.net.replace(
            cw={weight: value for (weight, _), value in zip(self.paths, cws)},
            cb={bias: value for (_, biases), value in zip(self.paths, cbs) for bias in biases},
        )


def scales_of(net: Network, x: Array) -> Scales:
    if isinstance(net, ModuleNetwork):
        return _module_scales(net, x)
    options = net.options
    if "cw" not in options and "weight_std" not in options:
        raise InducedError(
            f"A network from {net.architecture} has no cw and cb to set. Run induced.diagnose, "
            "whose fixes say how to change its scales."
        )
    sites = {site.name: site for site in parameter_sites(net, x)}
    weights = [site for site in sites.values() if site.name.endswith(".W")]
    # Some architectures take one entry for each layer, which its maps share.
    firsts = list({site.name.split(".")[0]: site for site in reversed(weights)}.values())[::-1]
    for maps in (weights, firsts):
        biases = [sites.get(f"{site.name[:-2]}.b") for site in maps]
        scales = Scales(
            net,
            np.array([site.variance * site.shape[1] for site in maps]),
            np.array([bias.variance if bias else 0.0 for bias in biases]),
            np.array([bias is not None for bias in biases]),
        )
        try:
            plan_of(scales.applied(scales.cw, scales.cb).root, x, Request())
        except InducedError:
            continue
        return scales
    raise InducedError(
        f"{net.architecture} does not take a list of cw with one entry for each affine map, so its "
        "layers cannot be set apart. Build its priors with induced.priors."
    )


def _module_scales(net: ModuleNetwork, x: Array) -> Scales:
    net = net if "cw" in net.options else net.replace(cw=1.0)  # type: ignore[assignment]
    taps = plan_of(net.root, x, Request()).taps
    roles = net.root.source.roles or {}
    variances = net.root.variances(roles)

    def first_tap(path: str) -> float:
        owners = (i for i, tap in enumerate(taps) if path.startswith(tap.rpartition(".")[0] + "."))
        return next(owners, math.inf)

    weights = sorted((path for path, role in roles.items() if role == "weight"), key=first_tap)
    biases = [path for path, role in roles.items() if role == "bias"]
    paths = tuple(
        (w, tuple(b for b in biases if b.rpartition(".")[0] == w.rpartition(".")[0]))
        for w in weights
    )
    return Scales(
        net,
        np.array([variances[weight] for weight, _ in paths]),
        np.array([variances[own[0]] if own else 0.0 for _, own in paths]),
        np.array([bool(own) for _, own in paths]),
        paths,
    )


def first_layer_gain(scales: Scales, inputs: Inputs, seed: int) -> float:
    """The first layer's variance on this data, at cw 1 and with no bias."""
    net = scales.applied(np.ones_like(scales.cw), np.zeros_like(scales.cb))
    x = inputs.values
    if is_plain(net, x.shape):
        gain = float(np.einsum("ij,ij->", x, x, dtype=float) / x.size)
    else:
        # A few rows, whose mean is then scaled to that of all rows if it follows their norms.
        rows = inputs.take(np.unique(np.linspace(0, len(x) - 1, TRIAL_ROWS).round().astype(int)))
        drawn = survey(net.root, rows, 16, seed)
        by_row = np.exp(drawn.log_second[:, 0]).mean(axis=0)
        squares = np.mean(np.square(rows.values, dtype=float).reshape(len(by_row), -1), axis=1)
        follows = squares.any() and np.allclose(by_row / by_row.sum(), squares / squares.sum(), 0.3)
        whole = np.mean(np.square(x, dtype=float)) / squares.mean() if follows else 1.0
        gain = float(by_row.mean() * whole)
    if not 0 < gain < np.inf:
        raise InducedError(f"On this x the first layer's variance is {gain}, which no scale mends.")
    return gain
