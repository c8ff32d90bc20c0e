import numpy as np
import pytest
from scipy import stats

import induced
from induced.montecarlo.estimates import Summands, estimate


def relu_log_variances(rng, depth, shape, width=16):
    """log G at cw 2 from G = 1, by the chi-squared law of each layer."""
    active = rng.binomial(width, 0.5, (depth - 1, *shape))
    with np.errstate(divide="ignore"):
        return np.log(4 * rng.standard_gamma(active / 2) / width).sum(axis=0)


def coverage(depth, integrated):
    """For the variance and the kurtosis: whether each run flagged reliable held the truth."""
    rng = np.random.default_rng(depth)
    log_g = relu_log_variances(rng, depth, (4000, 300 if depth <= 10 else 30))
    log_square = log_g + np.log(rng.normal(size=log_g.shape) ** 2)
    raw = Summands(log_square, 2 * log_square, 1)
    found = estimate(Summands.of_gaussian(log_g) if integrated else raw)
    truths = 1, 3 * (1 + 5 / 16) ** (depth - 1) - 3
    return [((e.low <= t) & (t <= e.high))[e.reliable] for e, t in zip(found, truths)]


@pytest.mark.parametrize("integrated", [True, False])
def test_intervals_flagged_reliable_hold_the_truth(integrated):
    by_depth = {depth: coverage(depth, integrated) for depth in (2, 3, 4, 5, 7, 10, 20, 50)}
    variance, kurtosis = (np.concatenate(hits) for hits in zip(*by_depth.values()))
    # Easy cases must count as reliable, or there would be nothing to check; hopeless ones must not.
    assert len(by_depth[2][0]) >= 270
    assert not integrated or len(by_depth[2][1]) >= 270
    assert not any(len(hits) for depth in (20, 50) for hits in by_depth[depth])
    for hits in (variance, kurtosis, *(hits for pair in by_depth.values() for hits in pair)):
        # However few they are, no more may miss than a 95% interval allows once in 1000 times.
        assert (~hits).sum() <= stats.binom.ppf(0.999, len(hits), 0.05)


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
