import jax.numpy as jnp
import numpy as np
import pytest

import induced
from helpers import assert_close, case_network, reference


@reference("vertex")
def test_reference_vertices(case):
    last = induced.finite_width(case_network(case), [case["x"]]).isel(layer=-1, input=0)
    assert_close(last["kernel"], case["K_last"], 1e-10)
    assert_close(last["excess_kurtosis"], case["excess_kurtosis_leading_order"], 1e-10)


def test_relu_vertex_and_a_zero_row():
    net = induced.network("mlp", depth=6, width=50, activation="relu", cw=2)
    found = induced.finite_width(net, [[1.0], [0.0]])
    np.testing.assert_allclose(found["vertex"].T, [4 * 5 * np.arange(6), np.zeros(6)], rtol=1e-12)
    np.testing.assert_allclose(found["shift"], 0, atol=1e-12)
    assert np.isfinite(found.to_array()).all()


def test_the_gap_falls_as_one_over_width_and_the_corrected_gap_faster():
    """Against the exact law for the orders, and against the sampler for the gaps themselves."""
    x, widths, plain, corrected = [[1.0, 1.0]], [8, 16, 32], [], []
    for width in widths:
        net = induced.network("mlp", widths=[width] * 3 + [64], cw=1.5)
        found = induced.finite_width(net, x).isel(layer=-1, input=0)
        exact = induced.marginal(net, x).moment(2)
        plain.append(exact - induced.kernel(net, x).item())
        corrected.append(exact - float(found["kernel"] + found["shift"]))
        f = induced.sample(net, x, draws=400_000)["prior_predictive"]["f"].to_numpy()
        drawn = (f[0, :, 0].astype(float) ** 2).mean(axis=1)
        assert abs(drawn.mean() - exact) < 4.5 * drawn.std() / 400_000**0.5 < abs(plain[-1]) / 4
    slopes = np.polyfit(np.log(widths), np.log(np.abs([plain, corrected])).T, 1)[0]
    np.testing.assert_allclose(slopes, [-1, -2], atol=0.25)


def test_pairs_of_a_linear_network_are_wisharts(x):
    net = induced.network("mlp", widths=[10, 20, 1], activation="linear")
    found = induced.finite_width(net, x, pairs=True).isel(layer=-1)
    k = x @ x.T / 5
    expected = (np.einsum("ac,bd->abcd", k, k) + np.einsum("ad,bc->abcd", k, k)) * (1 / 10 + 1 / 20)
    error = found["kernel_covariance_error"].to_numpy()
    assert (np.abs(found["kernel_covariance"] - expected) <= 6 * error + 1e-11).all()
    assert not error[:2, :2, :2, :2].any()
    assert error.max() < 1e-3 * expected.max()


@pytest.mark.parametrize("fn", [jnp.tanh, lambda z: jnp.where(z > 0.4, z, -0.5)])
def test_pairs_against_drawn_kernels(x, fn):
    width, rng = 400, np.random.default_rng(0)
    net = induced.network("mlp", depth=4, width=width, activation=fn, cw=1.5, cb=0.1)
    found = induced.finite_width(net, x[:3], pairs=True).isel(layer=-1)
    g = np.broadcast_to(0.1 + 1.5 * x[:3] @ x[:3].T / 5, (8000, 3, 3))
    for _ in range(3):
        s = np.asarray(fn(np.linalg.cholesky(g) @ rng.normal(size=(len(g), 3, width))), float)
        g = 0.1 + 1.5 * s @ s.mT / width
    expected = np.cov(g.reshape(len(g), 9).T)
    covariance = found["kernel_covariance"].to_numpy()
    scale = np.sqrt(np.outer(np.diag(expected), np.diag(expected)))
    assert (np.abs(covariance.reshape(9, 9) - expected) < 0.07 * scale).all()
    np.testing.assert_allclose(np.einsum("aaaa->a", covariance) * width, found["vertex"], 1e-9)
