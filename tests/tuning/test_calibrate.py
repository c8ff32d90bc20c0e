import pytest
from scipy import stats
from sklearn.datasets import load_breast_cancer

import induced
from induced import InducedError, InducedWarning

X, Y = load_breast_cancer(return_X_y=True)


@pytest.mark.parametrize(
    ("options", "blames_layers"),
    [({"depth": 1}, False), ({"depth": 3}, False), ({"depth": 12, "activation": "relu"}, True)],
)
def test_an_uncentred_x_is_named(options, blames_layers):
    net = induced.network("mlp", width=32, **options)
    with pytest.warns(InducedWarning, match="x is not centred") as caught:
        induced.calibrate(net, X, Y, "bernoulli")
    assert ("hidden layers" in str(caught[0].message)) == blames_layers
    if not blames_layers:
        induced.calibrate(net, stats.zscore(X), Y, "bernoulli")  # the advice works: no warning


def test_an_offset_that_drowns_x_is_named():
    with pytest.raises(InducedError, match="x is not centred"):
        induced.calibrate(induced.network("mlp", depth=1), 1e7 + stats.zscore(X), 1.0 * Y)
