"""Hierarchies: priors with sites of their own, plates, and a user's whole model."""

import arviz as az
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro import handlers
from numpyro.infer.util import log_density
from scipy import special, stats

import induced
from helpers import assert_mean
from induced import InducedError, NoTheory

RNG = np.random.default_rng(0)
X = RNG.normal(size=(20, 1))
COUNTS = RNG.poisson(2 * np.exp(0.8 * X[:, 0]))
NET = induced.network("mlp", depth=2, width=3, cb=0.1)
SHORT = {"draws": 500, "chains": 2, "warmup": 300}


def sites_of(model, *arguments):
    return handlers.trace(handlers.seed(model, 0)).get_trace(*arguments)


class Shared(induced.Prior):
    def unit(self, width, fan_in):
        return dist.Normal(0, numpyro.sample("tau", dist.HalfNormal())).expand((width, fan_in))


def test_a_priors_own_sites_are_named_by_layer():
    net = NET.replace(depth=4, prior=Shared)
    taus = {f"layer{k}.tau" for k in range(1, 5)}
    assert taus <= sites_of(net.model, X).keys()
    drawn = induced.sample(net, X, 1000, keep="weights")["prior"]
    assert taus <= drawn.keys()
    assert_mean((3 * drawn["layer3.W"] ** 2 / drawn["layer3.tau"] ** 2).values.ravel(), 1)


@pytest.mark.parametrize("prior", ["horseshoe", "ard"])
def test_scales_mean_the_same_in_every_pass(prior):
    net = NET.replace(prior=prior)
    values = {name: site["value"] for name, site in sites_of(net.model, X).items()}
    np.testing.assert_allclose(net.apply(values, X), values["f"], rtol=1e-5)
    assert ("layer2.W_unscaled" in values) == (prior == "horseshoe")
    f = induced.sample(net.replace(depth=1, cb=0.0), [[1.0]], 3000)["prior_predictive"]["f"]
    scale = (
        np.prod(RNG.standard_cauchy((2, 10**5)), 0)
        if prior == "horseshoe"
        else RNG.normal(size=10**5)
    )
    assert stats.ks_2samp(f.values.ravel(), scale * RNG.normal(size=10**5)).pvalue > 1e-3


def test_what_a_prior_lacks_is_said():
    with pytest.raises(NoTheory, match="no variance, so the network has no kernel"):
        induced.gaussian_process(NET.replace(prior="horseshoe"), X, COUNTS)
    with pytest.raises(InducedError, match="no density, so this prior has no posterior"):
        induced.posterior(NET.replace(prior="orthogonal"), X, COUNTS)


@pytest.mark.parametrize("x", [X, np.stack([X, 2 * X, -X])], ids=["shared", "by group"])
def test_a_plate_has_one_network_for_each_group(x):
    net = NET.replace(prior="ard")

    def model():
        common = NET.model(X, name="common")
        with numpyro.plate("group", 3):
            return common + net.model(x, name="own")

    sites = sites_of(model)
    values = {name: site["value"] for name, site in sites.items()}
    latent = {name: values[name] for name, site in sites.items() if site["type"] == "sample"}
    expected = log_density(lambda: NET.model(X, name="common"), (), {}, latent)[0]
    for group, rows in enumerate(np.broadcast_to(x, (3, 20, 1))):
        own = {k[4:]: v[group] for k, v in latent.items() if k.startswith("own.")}
        density, alone = log_density(net.model, (rows,), {}, own)
        np.testing.assert_allclose(values["own.f"][group], alone["f"]["value"], atol=1e-6)
        expected = float(expected + density)
    assert np.ptp(values["own.layer2.W"], axis=0).all()
    assert jax.jit(lambda v: log_density(model, (), {}, v)[0])(latent) == pytest.approx(
        expected, 1e-5
    )
    with pytest.raises(InducedError, match="may not depend"), numpyro.plate("group", 3):
        NET.replace(prior=Shared).model(X)


def regression(x, y=None):
    w = numpyro.sample("w", dist.Normal(0, 1).expand([1]).to_event())
    with numpyro.plate("row", len(x)):
        numpyro.sample("counts", dist.Poisson(2 * jnp.exp(x @ w)), obs=y)


def assert_mean_of_w(draws, log_prior):
    w = np.linspace(-3, 3, 3000)
    logs = log_prior(w) + stats.poisson.logpmf(COUNTS[:, None], 2 * np.exp(X * w)).sum(axis=0)
    assert_mean(np.reshape(draws, (20, -1)).mean(axis=1), special.softmax(logs) @ w)


def test_a_model_with_its_own_likelihood():
    run = induced.posterior(induced.from_model(regression), X, COUNTS, x2=X[:3], **SHORT)
    w = run["posterior"]["w"].values
    assert_mean_of_w(w, stats.norm.logpdf)
    rate = 2 * np.exp(w * X[:, 0])
    np.testing.assert_allclose(
        run["log_likelihood"]["y"], stats.poisson.logpmf(COUNTS, rate), atol=1e-3
    )
    np.testing.assert_allclose(run["log_prior"]["w"], stats.norm.logpdf(w[..., 0]), atol=1e-5)
    assert_mean((run["predictions"]["y"].values - rate[..., :3]).reshape(-1, 3), 0)
    counts = induced.likelihood("poisson", exposure=2.0)
    gp = induced.gaussian_process(NET.replace(depth=1, cb=0.0), X, COUNTS, likelihood=counts)
    table = az.compare({"nuts": az.loo(induced.to_arviz(run), pointwise=True), "process": gp.loo()})
    assert np.abs(table["elpd_diff"]).max() < 0.3  # the two are one model
    for arguments, message in [
        ({"noise": 1}, "of its own"),
        ({"y": -COUNTS}, "outside the support"),
    ]:
        with pytest.raises(InducedError, match=message):
            induced.posterior(induced.from_model(regression), **{"x": X, "y": COUNTS} | arguments)


def test_nuts_on_counts_under_a_prior_with_scales():
    net, counts = (
        NET.replace(depth=1, cb=0.0, prior="ard"),
        induced.likelihood("poisson", exposure=np.full(20, 2)),
    )
    run = induced.posterior(
        net, X, COUNTS, counts, x2=X[:3], keywords2={"exposure": 5.0}, target_accept=0.99, **SHORT
    )
    # The product of two standard Gaussians has a Bessel function for its density.
    assert_mean_of_w(run["posterior"]["layer1.W"].values, lambda w: np.log(special.k0(np.abs(w))))
    new, scale = run["predictions"], run["posterior"]["layer1.relevance"].values[..., 0]
    assert_mean((new["y"].values - 5 * np.exp(new["f"].values[..., 0])).reshape(-1, 3), 0)
    np.testing.assert_allclose(
        run["log_prior"]["layer1.relevance"], stats.halfnorm.logpdf(scale), atol=1e-5
    )


def test_a_users_model_is_checked_and_calibrated():
    def model(x, y=None):
        w = numpyro.sample("w", dist.Normal(0, 20).expand([1]).to_event())
        b = numpyro.sample("b", dist.Normal(0, 1))
        numpyro.sample("counts", dist.Poisson(jnp.exp(x @ w + b)), obs=y)

    found = induced.diagnose(model, X, COUNTS, draws=4).findings
    (finding,) = (each for each in found if each.severity != "note")
    assert finding.code == "implausible" and "absurdly wide" in finding.message
    net = induced.calibrate(induced.from_model(model), X, COUNTS)
    assert 0.4 < sites_of(net.model, X)["w"]["fn"].variance[0] ** 0.5 < 2.5
    assert induced.diagnose(net, X, COUNTS, draws=4).ok
