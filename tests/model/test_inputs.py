import numpy as np
import pandas as pd
import pytest
import xarray as xr

import induced
from induced import InducedError, InducedWarning
from induced.model.inputs import as_inputs, paired
from induced.montecarlo.predictive import make_problem

NET = induced.network("mlp", depth=1)
TABLE = pd.DataFrame({"a": [1.0, 2, 3], "y": [10.0, 20, 30]}, list("pqr"))


@pytest.mark.parametrize("table", [TABLE, TABLE.reset_index(drop=True)], ids=["named", "numbered"])
def test_y_is_paired_by_label(table):
    x, y = table[["a"]], table["y"].iloc[[2, 0, 1]]
    run = induced.sample(NET, x, draws=1, y=y)
    assert run["observed_data"]["y"].to_numpy().tolist() == [10, 20, 30]
    assert make_problem(x, y.to_frame(), "gaussian", 0).y.tolist() == [[10], [20], [30]]
    assert paired(x, xr.DataArray(y)).to_numpy().tolist() == [10, 20, 30]
    assert paired(x.to_numpy(), y).tolist() == [30, 10, 20]


def test_labels_that_do_not_pair():
    with pytest.raises(InducedError, match="row labelled 'r', and y has none"):
        paired(TABLE, pd.Series([1, 2, 3], list("pqs")))
    repeating = TABLE.set_axis(list("ppq"))
    assert paired(repeating, repeating["y"]).tolist() == [10, 20, 30]
    with pytest.raises(InducedError, match="labels repeat"):
        paired(repeating, repeating["y"][::-1])
    with pytest.warns(InducedWarning, match="paired by position"):
        assert paired(TABLE, pd.Series([3, 1, 2])).tolist() == [3, 1, 2]


@pytest.mark.parametrize("dtype", ["uint64", "UInt64"])
def test_large_unsigned_integers_keep_their_sign(dtype):
    x = pd.DataFrame({"a": pd.array([2**63 + 2**12, 1], dtype), "b": np.int8([-1, 2])})
    assert as_inputs(x).values.tolist() == [[2**63 + 2**12, -1], [1, 2]]
    assert as_inputs(x[["a"]]).values.tolist() == [[2**63 + 2**12], [1]]
