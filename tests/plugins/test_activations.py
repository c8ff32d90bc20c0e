import jax
import numpy as np
import pytest
from scipy import special

import induced
from induced_plugins.activations import ACTIVATIONS

FORMULAS = {
    "perceptron": lambda z: z >= 0,
    "sigmoid": special.expit,
    "tanh": np.tanh,
    "sin": np.sin,
    "scale_invariant": lambda z: np.maximum(z, 0),
    "linear": lambda z: z,
    "relu": lambda z: np.maximum(z, 0),
    "leaky_relu": lambda z: np.maximum(z, 0.01 * z),
    "softplus": lambda z: np.logaddexp(z, 0),
    "swish": lambda z: z * special.expit(z),
    "silu": lambda z: z * special.expit(z),
    "gelu": lambda z: z * special.ndtr(z),
    "erf": special.erf,
    "abs": np.abs,
    "elu": lambda z: np.where(z > 0, z, np.expm1(np.minimum(z, 0))),
    "selu": lambda z: 1.05070099 * np.where(z > 0, z, 1.67326324 * np.expm1(np.minimum(z, 0))),
    "mish": lambda z: z * np.tanh(np.logaddexp(z, 0)),
}


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_values_and_gradients(name):
    z = np.array([-1e4, -3, -0.5, 0, 0.5, 3, 1e4])
    activation = induced.activation(name)
    np.testing.assert_allclose(activation(z), FORMULAS[name](z), rtol=1e-5, atol=1e-6)
    assert np.isfinite(jax.vmap(jax.grad(activation))(z)).all()
    assert np.isnan(activation(np.nan))


def test_both_slopes():
    activation = induced.activation("scale_invariant", positive=2, negative=-3)
    np.testing.assert_array_equal(activation([1, -1]), [2, 3])
