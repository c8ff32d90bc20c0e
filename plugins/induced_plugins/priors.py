"""Priors on weights. Each has variance cw / fan-in, and biases stay Gaussian."""

import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array

import induced
from induced import InducedError, Prior


class Uniform(Prior):
    def unit(self, width: int, fan_in: int) -> Any:
        return dist.Uniform(-math.sqrt(3), math.sqrt(3)).expand((width, fan_in))


class TruncatedNormal(Prior):
    """Cut at two standard deviations of the normal that it is cut from."""

    def unit(self, width: int, fan_in: int) -> Any:
        density, mass = math.exp(-2) / math.sqrt(2 * math.pi), math.erf(math.sqrt(2))
        scale = (1 - 4 * density / mass) ** -0.5
        return dist.TruncatedNormal(0.0, scale, low=-2 * scale, high=2 * scale).expand(
            (width, fan_in)
        )


class StudentT(Prior):
    df: Any = 5.0

    def __post_init__(self) -> None:
        vars(self)["df"] = df = induced.real_number("df", self.df)
        if isinstance(df, float) and df <= 2:
            raise InducedError(f"A Student t with df={df:g} has no variance to scale. Use df > 2.")

    def unit(self, width: int, fan_in: int) -> Any:
        return dist.StudentT(self.df, 0.0, jnp.sqrt(1 - 2 / self.df)).expand((width, fan_in))


class Orthogonal(Prior):
    """Uniform over the matrices whose rows, or columns if those are fewer, are orthogonal."""

    gaussian_when_wide: ClassVar[bool] = True

    def unit(self, width: int, fan_in: int) -> Any:
        return _Haar(event_shape=(width, fan_in))


class _Haar(dist.Distribution):  # type: ignore[misc]
    support = dist.constraints.real_matrix

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        width, fan_in = self.event_shape
        tall = max(width, fan_in), min(width, fan_in)
        q: Array = _orthonormal(jax.random.normal(key, (*sample_shape, *tall))) * math.sqrt(tall[0])
        return q if width >= fan_in else q.mT

    def log_prob(self, value: Array) -> Array:
        raise InducedError(
            "Orthogonal matrices have no density, so NUTS, SVI and log_density cannot use this "
            "prior. Drawing works; for inference, choose another."
        )


# One matrix at a time: two threads inside a batched QR can deadlock.
@jax.custom_batching.sequential_vmap  # type: ignore[untyped-decorator]
def _orthonormal(normals: Array) -> Array:
    q, r = jnp.linalg.qr(normals)
    return q * jnp.where(r.diagonal(axis1=-2, axis2=-1) < 0, -1, 1)[..., None, :]


PRIORS: dict[str, type[Prior]] = {
    "gaussian": Prior,
    "uniform": Uniform,
    "truncated_normal": TruncatedNormal,
    "student_t": StudentT,
    "orthogonal": Orthogonal,
}
