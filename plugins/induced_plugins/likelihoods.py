"""Likelihoods. f is (input, neuron), and `spread` is the standard deviation of y."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array

from induced import Likelihood

# A spread that could reach 0 would let one row have any density.
_LEAST_SPREAD = 1e-3


def gaussian(f: Array, noise: Any = None, spread: Any = 1.0) -> Any:
    """`noise` is a variance. Without it, its root is half-normal at y's spread."""
    if noise is None:
        prior = dist.Gamma(0.5, 0.5).expand(f.shape[1:]).to_event()
        noise = spread**2 * numpyro.sample("relative_noise", prior)[None]
    return dist.Normal(f, jnp.sqrt(noise[:, None] if jnp.shape(noise) == (len(f),) else noise))


def bernoulli(f: Array) -> Any:
    return dist.Bernoulli(logits=f[..., 0])


def categorical(f: Array) -> Any:
    return dist.Categorical(logits=f)


def poisson(f: Array, exposure: Any = 1.0) -> Any:
    """f is the logarithm of the rate for each unit of exposure."""
    return dist.Poisson(exposure * jnp.exp(f[..., 0]))


def negative_binomial(f: Array, exposure: Any = 1.0, dispersion: Any = None) -> Any:
    """As `poisson`, where each row's rate varies by the share `dispersion` of its mean."""
    if dispersion is None:
        dispersion = numpyro.sample("dispersion", dist.HalfNormal(1.0))
    # Nearer to Poisson than this, the density is a difference that float32 cannot resolve.
    concentration = 1 / (dispersion**2 + 1e-4)
    return dist.NegativeBinomial2(exposure * jnp.exp(f[..., 0]), concentration)


def student_t(f: Array, df: Any = 4.0, relative_scale: Any = None, spread: Any = 1.0) -> Any:
    """`relative_scale` is a share of y's spread."""
    if relative_scale is None:
        relative_scale = numpyro.sample("relative_scale", dist.HalfNormal(1.0))
    return dist.StudentT(df, f[..., 0], spread * relative_scale)


def heteroscedastic(f: Array, spread: Any = 1.0) -> Any:
    """A Gaussian whose standard deviation is the softplus of the second output, in y's units."""
    return dist.Normal(f[..., 0], spread * (_LEAST_SPREAD + jax.nn.softplus(f[..., 1] / spread)))


LIKELIHOODS: dict[str, Callable[..., Any]] = {
    "gaussian": Likelihood(gaussian, is_gaussian=True),
    "bernoulli": bernoulli,
    "categorical": categorical,
    "poisson": poisson,
    "negative_binomial": negative_binomial,
    "student_t": Likelihood(student_t, in_units_of_y=True),
    "heteroscedastic": Likelihood(heteroscedastic, in_units_of_y=True),
}
