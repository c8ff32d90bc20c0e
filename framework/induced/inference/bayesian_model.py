"""The NumPyro model of `posterior`: hyperpriors, then `net.model`, then the likelihood."""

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

from induced.core.arrays import Array, Shape
from induced.core.errors import InducedError
from induced.inference.data import Data
from induced.inference.noise import require_learnable
from induced.inference.rescaling import Rescaling, checked_rows, covariance_of_draws, rescaling
from induced.inference.variances import names_to_learn, starting_variance, with_variances
from induced.networks.network import Network

_OWN_SITES = ("cw", "cb", "noise", "y")
_STANDARDISED = ("_decentered", "_base")  # the endings that NumPyro gives such sites
_PRIOR_DRAWS = 1000  # which give the prior's spread to a few percent


@dataclass(frozen=True, eq=False)
class BayesianModel:
    """f and y are in the network's units here, where float32 holds their digits."""

    net: Network
    data: Data
    rescaling: Rescaling
    hyperpriors: dict[str, Any]
    parameters: dict[str, Shape]  # the network's sample sites
    # In the network's units. Where the noise is inferred, this is what multiplies its site.
    noise: Array

    def __call__(self, x: Any, y: Any = None) -> None:
        chosen = {name: numpyro.sample(name, prior) for name, prior in self.hyperpriors.items()}
        # Weights are standard variables times their scale, which spares NUTS a funnel. With
        # no keys, a module's own dropout is off in NUTS and in the predictions alike.
        with _Hiding("prng_key"), handlers.reparam(config=_standardised):
            f = with_variances(self.net, chosen).model(x)
        if self.data.likelihood == "gaussian":
            std = jnp.sqrt(self.noise * chosen.get("noise", 1.0))
            is_flat = self.data.y.ndim == 1
            law = dist.Normal(f[:, 0], std[:, 0]) if is_flat else dist.Normal(f, std).to_event(1)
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


def bayesian_model(
    net: Network, data: Data, x: jax.Array, noise: Array | None, learn: Any
) -> BayesianModel:
    """With the prior as it is stated, and no prior on the noise yet: see `fitted_to_y`."""
    if data.likelihood != "gaussian" and (noise is not None or "noise" in names_to_learn(learn)):
        raise InducedError(f"A {data.likelihood} likelihood has no noise. Leave noise out.")
    if noise is not None and not noise.all():
        raise InducedError(
            "NUTS cannot sample with noise=0, where f must pass through every y. Give a small "
            "variance, leave noise out to infer it, or use induced.gaussian_process."
        )
    priors = {
        name: _own_prior(name, learn) or dist.LogNormal(np.log(starting_variance(net, name)), 1.0)
        for name in names_to_learn(learn)
        if name != "noise"
    }
    parameters, outputs = _inspect(net, x)
    data = _for_outputs(data, outputs)
    return BayesianModel(net, data, Rescaling.none(*outputs), priors, parameters, np.ones((1, 1)))


def fitted_to_y(
    model: BayesianModel, x: jax.Array, noise: Array | None, learn: Any
) -> BayesianModel:
    """For a Gaussian y: rescaled if the prior cannot reach it, and with its noise."""
    own, y = _own_prior("noise", learn), model.data.columns
    is_inferred = noise is None or "noise" in names_to_learn(learn)
    if is_inferred:
        require_learnable(noise, len(y))
    # A key of its own, so that the run's seed does not change which model is fitted.
    keys, rows = jax.random.split(jax.random.key(0), _PRIOR_DRAWS), x[checked_rows(model.data)]
    f = jax.lax.map(lambda key: model.run(key, {}, rows)["f"]["value"], keys)
    covariance = covariance_of_draws(np.asarray(f))
    found = rescaling(covariance, model.data, None if is_inferred else noise)
    if own is not None:
        prior, unit = own, np.ones((1, 1))
    elif noise is None:
        # Its root is half-normal, at the scale of y. A constant y would pull it to 0, where NUTS
        # cannot follow, so there a prior that outweighs the rows holds it at the rescaling's.
        varies = np.ptp(y, axis=0) > 0
        shape = np.where(varies, 0.5, 10.0 * len(y)).squeeze()
        prior, unit = (
            dist.Gamma(shape, shape),
            np.where(varies, y.var(axis=0), found.variance)[None],
        )
    else:
        prior, unit = dist.LogNormal(0.0, 1.0), noise
    if y.shape[1] > 1:
        prior = prior.expand(y.shape[1:]).to_event()
    priors = model.hyperpriors | ({"noise": prior} if is_inferred else {})
    return replace(model, rescaling=found, hyperpriors=priors, noise=unit / found.variance)


def _own_prior(name: str, learn: Any) -> Any:
    given = learn.get(name) if isinstance(learn, Mapping) else None
    if given is not None:
        is_one_number = isinstance(given, dist.Distribution) and not given.shape()
        if not is_one_number or given.is_discrete or np.any(given.support(-1e-30)):
            raise InducedError(
                f"The prior on {name} must be a NumPyro distribution of one positive number, such "
                f"as LogNormal(0, 1), but got {type(given).__name__}."
            )
    return given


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
