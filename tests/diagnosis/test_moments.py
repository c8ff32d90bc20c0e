import numpy as np
import pytest

import induced
from induced.montecarlo.estimates import Summands, estimate


def relu_log_variances(rng, depth, shape, width=16):
    """log G at cw 2 from G = 1, by the chi-squared law of each layer."""
    active = rng.binomial(width, 0.5, (depth - 1, *shape))
    with np.errstate(divide="ignore"):
        return np.log(4 * rng.standard_gamma(active / 2) / width).sum(axis=0)


@pytest.mark.parametrize("integrated", [True, False])
def test_intervals_flagged_reliable_hold_the_truth(integrated):
    rng, held = np.random.default_rng(0), [[], []]
    for depth in (2, 3, 4, 5, 7, 10, 14, 20, 50):
        log_g = relu_log_variances(rng, depth, (4000, 200 if depth < 20 else 20))
        log_square = log_g + np.log(rng.normal(size=log_g.shape) ** 2)
        raw = Summands(log_square, 2 * log_square, 1)
        found = estimate(Summands.of_gaussian(log_g) if integrated else raw)
        for hits, e, truth in zip(held, found, (1, 3 * (1 + 5 / 16) ** (depth - 1) - 3)):
            covered = ((e.low <= truth) & (truth <= e.high))[e.reliable]
            assert len(covered) < 100 or covered.mean() >= 0.88  # 0.9, less two standard errors
            hits += list(covered)
    assert len(held[0]) > 400
    assert np.mean(held[0] + held[1]) >= 0.9
    assert not integrated or (len(held[1]) >= 200 and np.mean(held[1]) >= 0.9)


def test_an_easy_case_is_reliable_and_right(x):
    net = induced.network("mlp", depth=5)
    found, law = induced.moments(net, x), induced.marginal(net, x[0])
    assert found["variance_reliable"].all() and found["excess_kurtosis_reliable"].all()
    truth = {"variance": law.moment(2), "excess_kurtosis": law.moment(4) / law.moment(2) ** 2 - 3}
    for name, value in truth.items():
        half = (found[f"{name}_high"] - found[f"{name}_low"])[0] / 2
        assert abs(found[name][0] - value) < 2 * half < 0.15 * value


def test_a_hard_case_is_flagged_even_past_float32():
    net = induced.network("mlp", depth=50, width=16, activation="relu", cw=200)
    found = induced.moments(net, [[1.0]])
    assert 1e90 < found["variance"] < 1e110
    assert not found["variance_reliable"] and not found["excess_kurtosis_reliable"]


def test_a_last_layer_that_is_not_gaussian():
    found = induced.moments(induced.network("mlp", depth=1, prior="uniform", cw=2), [[1.0]])
    assert found["variance"].item() == pytest.approx(2, abs=0.12)
    assert found["excess_kurtosis"].item() == pytest.approx(-1.2, abs=0.08)
    assert found["excess_kurtosis_reliable"]
