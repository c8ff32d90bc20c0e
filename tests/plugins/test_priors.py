import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro import handlers
from numpyro.infer.util import log_density
from scipy import stats

import induced
from helpers import draws_of
from induced import InducedError
from induced_plugins.priors import Uniform

CUT = stats.truncnorm(-2, 2)


@pytest.mark.parametrize(
    ("prior", "law"),
    [
        ("uniform", stats.uniform(-(3**0.5), 12**0.5)),
        ("truncated_normal", stats.truncnorm(-2, 2, scale=1 / CUT.std())),
        (induced.prior("student_t", df=3), stats.t(3, scale=3**-0.5)),
    ],
)
def test_the_law_of_a_weight(prior, law):
    net, x = induced.network("mlp", widths=[50], prior=prior, cw=16), np.eye(4)
    assert stats.kstest(draws_of(net, x, 200).ravel() / 2, law.cdf).pvalue > 1e-4
    weights = np.full((50, 4), 0.7)
    density, sites = log_density(net.model, (x,), {}, {"layer1.W": weights})
    assert density == pytest.approx((law.logpdf(weights / 2) - np.log(2)).sum(), rel=1e-5)
    assert bool(sites["layer1.W"]["fn"].support(10 * weights)) == (law.pdf(3.5) > 0)


def test_orthogonal_weights_keep_each_norm(x):
    net = induced.network("mlp", widths=[5] * 30, activation="linear", prior="orthogonal")
    for f in (draws_of(net, x, 50), handlers.seed(net.replace(widths=[5] * 3).model, 0)(x)):
        np.testing.assert_allclose(np.linalg.norm(f, axis=-1) / np.linalg.norm(x, axis=-1), 1, 1e-4)
    with pytest.raises(induced.NoTheory, match="Orthogonal"):
        induced.finite_width(net, x)


def test_a_student_t_without_variance_is_refused():
    with pytest.raises(InducedError, match="df=2 has no variance"):
        induced.prior("student_t", df=2)


def test_no_code_is_printed_for_a_law_that_has_none(x):
    class Laplace(Uniform):  # whose code is for another law
        def unit(self, width, fan_in):
            return dist.Laplace(0, 0.5**0.5).expand((width, fan_in))

    with pytest.raises(InducedError, match="Laplace has no code.*unit_code"):
        induced.initialisers(induced.network("mlp", depth=2, prior=Laplace), x)
