"""References and comparisons that share no code with the product."""

import json
from pathlib import Path

import jax
import numpy as np
import pytest
from numpyro import handlers

import induced

ROOT = Path(__file__).parents[1]
WINE = ROOT / "framework/induced/data/wine.csv"


def reference(name, keep=lambda case: True):
    """Parametrise a test over the cases of one file in tests/reference."""
    cases = json.loads((ROOT / "tests/reference" / f"{name}.json").read_text())
    chosen = [
        pytest.param(case, id=f"{i}-{case.get('name', case['activation'])}")
        for i, case in enumerate(cases)
        if keep(case)
    ]
    return pytest.mark.parametrize("case", chosen)


def case_network(case):
    sizes = {key: case[key] for key in ("widths", "depth") if key in case}
    activation = induced.activation(case["activation"], **case["params"])
    return induced.network("mlp", activation=activation, cw=case["cw"], cb=case["cb"], **sizes)


def assert_close(got, expected, tolerance):
    expected = np.asarray(expected, float)
    assert np.shape(got) == expected.shape
    assert np.max(np.abs(np.asarray(got) - expected) / np.maximum(1, np.abs(expected))) <= tolerance


def draws_of(net, x, draws, **options):
    """f of one chain, as float64 of shape (draw, input, neuron)."""
    run = induced.sample(net, x, draws=draws, **options)
    return run["prior_predictive"]["f"].to_numpy()[0].astype(float)


def prior_variances(net, x):
    """The prior variance of each parameter, from the model's own sites."""

    def trace():
        sites = handlers.trace(handlers.seed(net.model, 0)).get_trace(x)
        return {k: v["fn"].variance.mean() for k, v in sites.items() if v["type"] == "sample"}

    return jax.jit(trace)()


def codes(diagnosis):
    return {finding.code for finding in diagnosis.findings} - {"unreliable"}


def numpy_mlp(x, widths, fn, cw, cb, draws, seed=0):
    """Every weight drawn, in float64."""
    rng = np.random.default_rng(seed)
    s = np.broadcast_to(x, (draws, *x.shape))
    for n, w, b in zip(widths, np.broadcast_to(cw, len(widths)), np.broadcast_to(cb, len(widths))):
        weights = rng.normal(0, np.sqrt(w / s.shape[-1]), (draws, s.shape[-1], n))
        z = s @ weights + rng.normal(0, np.sqrt(b), (draws, 1, n))
        s = fn(z)
    return z


def joint_statistics(f):
    """For each draw: second and fourth moments between inputs, averaged over neurons."""
    pairs = [np.einsum("dan,dbn->dab", g, g) / f.shape[-1] for g in (f, f**2)]
    return np.concatenate([p.reshape(len(f), -1) for p in pairs], axis=1)


def worst_z_score(a, b):
    """The largest difference of two samples' means, in standard errors."""
    error = np.sqrt(a.var(axis=0) / len(a) + b.var(axis=0) / len(b))
    return np.max(np.abs(a.mean(axis=0) - b.mean(axis=0)) / np.maximum(error, 1e-300))


def assert_same_law(f, g):
    assert worst_z_score(joint_statistics(f), joint_statistics(g)) < 4.5


def assert_mean(values, expected):
    error = values.std(axis=0) / np.sqrt(len(values))
    assert np.all(np.abs(values.mean(axis=0) - expected) <= 4.5 * error + 1e-12)
