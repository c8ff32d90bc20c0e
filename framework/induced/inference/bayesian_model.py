"""The NumPyro model of `posterior`: hyperpriors, then `net.model`, then the likelihood."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro import handlers
from numpyro.infer.reparam import LocScaleReparam, TransformReparam

from induced.core.arrays import Shape
from induced.core.checks import real_number
from induced.core.errors import InducedError
from induced.inference.data import Data
from induced.inference.variances import names_to_learn, starting_variance, with_variances
from induced.model.network import Network

_OWN_SITES = ("cw", "cb", "noise", "y")
_STANDARDISED = ("_decentered", "_base")  # the endings that NumPyro gives such sites


@dataclass(frozen=True, eq=False)
class BayesianModel:
    net: Network
    data: Data
    noise: float | None
    hyperpriors: dict[str, Any]
    parameters: dict[str, Shape]  # the network's sample sites

    def __call__(self, x: Any, y: Any = None) -> None:
        chosen = {name: numpyro.sample(name, prior) for name, prior in self.hyperpriors.items()}
        # Weights are standard variables times their scale, which spares NUTS a funnel. With
        # no keys, a module's own dropout is off in NUTS and in the predictions alike.
        with _Hiding("prng_key"), handlers.reparam(config=_standardised):
            f = with_variances(self.net, chosen).model(x)
        if self.data.likelihood == "gaussian":
            mean = f[:, 0] if self.data.y.ndim == 1 else f
            noise: Any = chosen.get("noise", self.noise)
            law = dist.Normal(mean, jnp.sqrt(noise))
            law = law.to_event(mean.ndim - 1)
        elif self.data.likelihood == "bernoulli":
            law = dist.Bernoulli(logits=f[:, 0])
        else:
            law = dist.Categorical(logits=f)
        numpyro.sample("y", law, obs=y)

    def for_nuts(self, x: Any, y: Any) -> None:
        """Without the deterministic sites: every layer of every draw would be kept."""
        with _Hiding("deterministic"):
            self(x, y)

    def run(self, key: jax.Array, latent: Mapping[str, Any], x: Any) -> dict[str, Any]:
        """The sites, given these latent values. The others are drawn, y among them."""
        with handlers.trace() as sites, handlers.substitute(data=latent), handlers.seed(None, key):
            self(x)
        return dict(sites)


def bayesian_model(net: Network, data: Data, x: Any, noise: Any, learn: Any) -> BayesianModel:
    names = names_to_learn(learn)
    if data.likelihood != "gaussian" and (noise is not None or "noise" in names):
        raise InducedError(f"A {data.likelihood} likelihood has no noise. Leave noise out.")
    if noise is not None and (noise := real_number("noise", noise, least=0)) == 0:
        raise InducedError(
            "NUTS cannot sample with noise=0, where f must pass through every y. Give a small "
            "variance, leave noise out to infer it, or use induced.gaussian_process."
        )
    if data.likelihood == "gaussian" and noise is None and "noise" not in names:
        names.append("noise")
    given = learn if isinstance(learn, Mapping) else {}
    priors = {name: _hyperprior(name, given.get(name), net, data, noise) for name in names}
    parameters, outputs = _inspect(net, x)
    return BayesianModel(net, _for_outputs(data, outputs), noise, priors, parameters)


def _hyperprior(name: str, given: Any, net: Network, data: Data, noise: float | None) -> Any:
    if given is not None:
        is_one_number = isinstance(given, dist.Distribution) and not given.shape()
        if not is_one_number or given.is_discrete or np.any(given.support(-1e-30)):
            raise InducedError(
                f"The prior on {name} must be a NumPyro distribution of one positive number, such "
                f"as LogNormal(0, 1), but got {type(given).__name__}."
            )
        return given
    if name == "noise" and noise is None:
        # Its root is half-normal, at the scale of y.
        scale = data.columns.var(axis=0).mean() or np.mean(data.columns**2) or 1.0
        return dist.Gamma(0.5, 0.5 / scale)
    centre = noise if name == "noise" and noise else starting_variance(net, name)
    return dist.LogNormal(math.log(centre), 1.0)


class _Hiding(numpyro.primitives.Messenger):  # type: ignore[misc]
    """Keeps one type of message from outer handlers. NumPyro's `block` lets keys through."""

    def __init__(self, kind: str) -> None:
        super().__init__()
        self.kind = kind

    def process_message(self, msg: dict[str, Any]) -> None:
        if msg["type"] == self.kind:
            msg["stop"] = True


def _core(law: Any) -> Any:
    while isinstance(law, dist.Independent | dist.ExpandedDistribution):
        law = law.base_dist
    return law


def _standardised(site: dict[str, Any]) -> Any:
    kind = type(_core(site["fn"]))
    if site["name"].endswith(_STANDARDISED) or site["is_observed"]:
        return None
    if kind is dist.Normal:
        return LocScaleReparam(centered=0)
    return TransformReparam() if kind is dist.TransformedDistribution else None


def _inspect(net: Network, x: Any) -> tuple[dict[str, Shape], Shape]:
    """The shapes of the network's parameters and of one row's output, found by tracing alone."""

    def shapes(x: Any) -> tuple[dict[str, Any], Any]:
        with handlers.trace() as sites, handlers.seed(rng_seed=0):
            f = net.model(x)
        drawn = {name: site for name, site in sites.items() if site["type"] == "sample"}
        for name, site in drawn.items():
            law = _core(site["fn"])
            if isinstance(_core(getattr(law, "base_dist", law)), dist.Delta):
                raise InducedError(
                    "A factory's own initialisers have no density, which NUTS needs. Give "
                    "from_module the module itself, with cw and cb."
                )
            if law.is_discrete or name in _OWN_SITES:
                raise _no_parameter(name)
        return {name: site["value"] for name, site in drawn.items()}, f

    (one, f), (two, _) = (
        jax.eval_shape(shapes, jax.ShapeDtypeStruct((rows, *x.shape[1:]), x.dtype))
        for rows in (len(x), len(x) + 1)
    )
    for name in one:
        if one[name].shape != two[name].shape:
            raise _no_parameter(name)
    return {name: value.shape for name, value in one.items()}, f.shape[1:]


def _no_parameter(name: str) -> InducedError:
    return InducedError(
        f"The network draws {name}, which is no weight that NUTS can infer. posterior takes a "
        "network with no dropout and no likelihood of its own."
    )


def _for_outputs(data: Data, outputs: Shape) -> Data:
    """Checked against the network. Classes that are numbers of its neurons keep those numbers."""
    if data.classes is not None and data.classes.dtype.kind in "iuf" and len(outputs) == 1:
        numbers = np.arange(2 if data.likelihood == "bernoulli" else outputs[0])
        if np.isin(data.classes, numbers).all():
            data = replace(data, y=data.classes[data.y].astype(int), classes=numbers)
    needed = data.columns.shape[1]
    if outputs != (needed,):
        raise InducedError(
            f"A {data.likelihood} likelihood for this y needs {needed} outputs, and the network "
            f"has {' x '.join(map(str, outputs))}. Use outputs={needed}."
        )
    return data
