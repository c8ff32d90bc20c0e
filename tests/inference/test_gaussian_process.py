import json

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, optimize, stats

import induced
from helpers import assert_close, assert_mean
from induced import InducedError, InducedWarning
from induced.inference import evidence, predictor, scoring

RNG = np.random.default_rng(0)
X, NEW = RNG.normal(size=(30, 3)), RNG.normal(size=(5, 3))
Y = np.stack([np.sin(X[:, 0]), X[:, 1] * X[:, 2]], axis=1) + 0.2 * RNG.normal(size=(30, 2))
NET = induced.network("mlp", depth=3, activation="relu", cw=2.0, cb=0.2)


def blocks(fn, net=NET):
    k = fn(net, np.vstack([X, NEW])).to_numpy()
    return k[:30, :30], k[30:, :30], k[30:, 30:]


@pytest.mark.parametrize("net", [NET, NET.replace(dropout=0.2)], ids=["plain", "dropout"])
def test_the_textbook_formulas(net, monkeypatch):
    monkeypatch.setattr(predictor, "_ENTRIES_AT_ONCE", 60)
    k, cross, own = blocks(induced.kernel, net)
    noisy = k + 0.1 * np.eye(30)
    covariance = own - cross @ np.linalg.solve(noisy, cross.T)
    gp = induced.gaussian_process(net, X, Y, noise=0.1)
    for got in (gp.predict(NEW), gp.predict(NEW, covariance=True)):
        assert_close(got["f_mean"], cross @ np.linalg.solve(noisy, Y), 1e-10)
        assert_close(got["f_variance"], np.diag(covariance), 1e-10)
    assert_close(got["f_covariance"], covariance, 1e-10)
    assert gp.log_evidence == pytest.approx(stats.multivariate_normal(cov=noisy).logpdf(Y.T).sum())
    without = induced.gaussian_process(net, X[1:], Y[1:], noise=0.1).predict(X[:1])
    for name, value in without.items():
        assert_close(gp.leave_one_out()[name][:1], value, 1e-10)


def test_draws_follow_the_prediction_and_are_kept(tmp_path):
    gp, new = induced.gaussian_process(NET, X, Y), np.vstack([NEW, NEW[:1]])
    law, run = gp.predict(new, covariance=True), gp.sample(new, draws=4000)
    induced.save(run, tmp_path / "run.nc")
    f = induced.load(tmp_path / "run.nc")["predictions"]["f"].to_numpy()[0]
    centred = f - law["f_mean"].to_numpy()
    assert_mean(centred, 0)
    assert_mean(np.einsum("dan,dbn->dabn", centred, centred), law["f_covariance"].to_numpy())
    assert_close(f[:, 0], f[:, -1], 1e-10)
    assert json.loads(run.attrs["recipe"])["method"] == "gaussian_process"


def test_zero_noise_with_repeated_and_zero_rows():
    net = NET.replace(cb=0.0)
    x, y = np.vstack([X, X[:4], np.zeros((1, 3))]), np.vstack([Y, Y[:4], [[0, 0]]])
    gp, once = (induced.gaussian_process(net, *data, noise=0) for data in ((x, y), (X, Y)))
    assert_close(gp.predict(x)["f_mean"], y, 1e-9)
    assert 0 <= gp.predict(x)["f_variance"].min() <= gp.predict(x)["f_variance"].max() < 1e-12
    assert_close(gp.predict(NEW)["f_mean"], once.predict(NEW)["f_mean"], 1e-9)
    assert_close(gp.sample(x, draws=3)["predictions"]["f"][0, 2], y, 1e-9)
    assert gp.log_evidence == pytest.approx(once.log_evidence)
    for row in (30, 34):
        with pytest.raises(InducedError, match="contradict noise=0"):
            induced.gaussian_process(net, x, y + 0.1 * (np.arange(35) == row)[:, None], noise=0)


def test_a_deep_kernel_that_is_a_constant_to_rounding():
    net = induced.network("mlp", depth=80, activation="erf", cw=0.5, cb=1.0)
    k, y = induced.kernel(net, X[:1]).item(), 1 + Y[:, 0]
    got = induced.gaussian_process(net, X, y, noise=0.01).predict(NEW)
    assert_close(got["f_mean"], np.full((5, 1), k * y.sum() / (30 * k + 0.01)), 1e-9)
    np.testing.assert_allclose(got["f_variance"], 0.01 * k / (30 * k + 0.01), rtol=1e-8)
    with pytest.raises(InducedError, match="cannot tell them apart"):
        induced.gaussian_process(net, X, y, noise=0)
    with pytest.warns(InducedWarning, match="nearly singular"):
        induced.gaussian_process(net, X, y, noise=1e-13)


@pytest.mark.parametrize("scales", [{"cw": [1.0, 2.0, 4.0], "cb": 0.0}, {"weight_std": 0.1}])
def test_learning_reaches_a_maximum(scales):
    gp = induced.gaussian_process(NET.replace(**scales), X, Y, learn=["cw", "cb", "noise"])
    option = next(iter(scales))
    for factor in (0.95, 1.05):
        for net, noise in [
            (gp.net.replace(**{option: factor * np.array(gp.net.options[option])}), gp.noise),
            (gp.net.replace(cb=factor * gp.net.options["cb"] + (factor > 1) * 1e-3), gp.noise),
            (gp.net, factor * gp.noise),
        ]:
            assert induced.gaussian_process(net, X, Y, noise).log_evidence <= gp.log_evidence + 1e-6
    if option == "cw":
        assert_close(np.divide(gp.net.options["cw"], gp.net.options["cw"][0]), [1, 2, 4], 1e-12)


@pytest.mark.parametrize("noise", [None, np.linspace(0.02, 0.1, 30)], ids=["learnt", "by row"])
def test_learning_from_fewer_rows_reaches_scipys_maximum(noise, monkeypatch):
    monkeypatch.setattr(evidence, "_FEWEST_ROWS", 5)
    gp = induced.gaussian_process(NET, X, Y, noise, learn=["cw", "cb"])

    def loss(logs):
        cw, cb, *own = np.exp(logs)
        k = induced.kernel(NET.replace(cw=cw, cb=cb), X).to_numpy()
        noisy = [k + np.eye(30) * each for each in own or [noise, noise]]
        return -sum(stats.multivariate_normal(cov=c).logpdf(y) for c, y in zip(noisy, Y.T))

    best = optimize.minimize(loss, [0, 0, *[-2, -2] * (noise is None)], method="SLSQP")
    assert gp.log_evidence == pytest.approx(-best.fun, abs=1e-3)


def test_a_search_for_the_noise_alone_agrees_with_the_eigenvectors(monkeypatch):
    expected = induced.gaussian_process(NET, X, Y[:, 1])
    monkeypatch.setattr("induced.inference.regression._MOST_EIGENVECTORS", 10)
    monkeypatch.delattr(evidence, "spectrum")
    gp = induced.gaussian_process(NET, X, Y[:, 1])
    assert gp.log_evidence == pytest.approx(expected.log_evidence, abs=1e-5)


def test_learning_is_not_caught_at_a_bias_of_0():
    """An odd network with no bias suits an odd y, and a large bias suits it better still."""
    x = np.random.default_rng(0).normal(size=(100, 3))
    net, y = induced.network("mlp", depth=3, activation="erf", cb=0.1), np.sin(x[:, 0])
    gp = induced.gaussian_process(net, x, y, learn=["cw", "cb"])
    odd = induced.gaussian_process(net.replace(cb=0.0), x, y, learn="cw")
    assert gp.log_evidence > odd.log_evidence + 10


def test_learning_that_stops_short_warns(monkeypatch):
    monkeypatch.setattr(scoring, "_MOST_TRIALS", 2)
    with pytest.warns(InducedWarning, match="did not converge"):
        induced.gaussian_process(NET, X, Y, learn=["cw", "noise"])


def test_classes_and_labelled_tables():
    x = pd.DataFrame(X, [f"r{i}" for i in range(30)], ["a", "b", "c"])
    y = pd.Series(np.array(["u", "v", "w"])[X.argmax(axis=1)], x.index)
    gp = induced.gaussian_process(NET, x, y[::-1], learn="noise", likelihood="categorical")
    got = gp.predict(x[["c", "a", "b"]])
    one_hot = induced.gaussian_process(NET, X, np.eye(3)[X.argmax(axis=1)] - 1 / 3, gp.noise)
    assert_close(got["f_mean"], one_hot.predict(X)["f_mean"], 1e-10)
    assert got["label"].to_series().to_dict() == y.to_dict()
    two = induced.gaussian_process(NET, x, y == "u", 0.01, likelihood="bernoulli").predict(x)
    np.testing.assert_array_equal(two["label"], y == "u")


@pytest.mark.parametrize("time", [0, 0.3, np.inf])
def test_gradient_flow_solves_its_equation(time):
    (k, cross, own), (t, t_cross, _) = blocks(induced.kernel), blocks(induced.ntk)
    left = np.zeros_like(t) if time == np.inf else linalg.expm(-time * t)
    a = t_cross @ np.linalg.solve(t, np.eye(30) - left)
    covariance = own - a @ cross.T - cross @ a.T + a @ k @ a.T
    flow = induced.gradient_flow(NET, X, Y, time)
    assert_close(flow.predict(NEW)["f_mean"], a @ Y, 1e-9)
    assert_close(flow.predict(NEW)["f_variance"], np.diag(covariance), 1e-9)
    assert_close(flow.predict(NEW, covariance=True)["f_covariance"], covariance, 1e-9)


def test_gradient_flow_on_a_singular_kernel():
    got = induced.gradient_flow(NET, np.vstack([X, X]), np.vstack([Y, Y + 1])).predict(X)
    assert_close(got["f_mean"], Y + 0.5, 1e-9)
    assert_close(got["f_variance"], np.zeros(30), 1e-9)
    with pytest.warns(InducedWarning, match="nearly singular"):
        induced.gradient_flow(NET.replace(activation="erf"), X[:, :1], Y)


def test_bad_input():
    for arguments, message in [
        ({"y": Y[1:]}, "30 rows"),
        ({"y": np.full(30, np.nan)}, "NaN"),
        ({"y": ["a"] * 30}, "categorical"),
        ({"noise": -1}, "noise must be"),
        ({"noise": np.ones(7)}, "each of the 30 rows"),
        ({"noise": np.full(30, np.nan)}, "finite"),
        ({"noise": np.ones(30), "learn": "noise"}, "cannot be learnt"),
        ({"x": X[:1], "y": Y[:1]}, "One row cannot"),
        ({"noise": [0, 1]}, "one output at a time"),
        ({"learn": ["width"]}, "Unknown entry of learn"),
        ({"x": np.ones((10**6, 1)), "y": np.ones(10**6), "inducing": 10**6}, "GB"),
    ]:
        with pytest.raises(InducedError, match=message):
            induced.gaussian_process(NET, **{"x": X, "y": Y} | arguments)
    with pytest.raises(InducedError, match="must agree"):
        induced.gaussian_process(NET, X, Y).predict(NEW[:, :2])
    with pytest.raises(InducedError, match="level must lie"):
        induced.gaussian_process(NET, X, Y).predict(NEW, level=95)
