"""`induced predict`."""

import csv
import re
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from induced.cli.common import Outcome, checked_output, load_data, make_network
from induced.core.checks import is_sequence
from induced.core.errors import InducedError
from induced.core.output import replacing
from induced.inference.gaussian_process import gaussian_process
from induced.networks.network import Network
from induced.sampling.tree import describe

_FORMULA = re.compile(r"\s*(?![-+]\d*\Z)[-+=@]")  # a lone sign, or -1, is none


def run(arguments: Namespace) -> Outcome:
    if arguments.target is None:
        raise InducedError("predict needs the column to predict. Name it with --target.")
    if arguments.new and not arguments.out:
        arguments.out = "predictions.csv"
    net = _network(arguments)
    out = checked_output(arguments, (".csv",)) if arguments.out else None
    data = load_data(arguments)
    new = load_data(arguments, data.table) if arguments.new else None
    likelihood = arguments.likelihood or (
        "gaussian" if data.y.dtype.kind in "iuf" else "categorical"
    )
    if len(pd.unique(data.y)) < 2:
        raise InducedError(
            f"{arguments.target} is the same in every row, so nothing can be learnt."
        )
    if likelihood != "gaussian" and len(pd.unique(data.y)) == len(data.y) > 2:
        raise InducedError(
            f"{arguments.target} differs in every row, so no class can be learnt. If it holds "
            "numbers, write them plainly and leave --likelihood out."
        )
    gp = gaussian_process(net, data.x, data.y, learn=("cw", "cb"), likelihood=likelihood)
    f = gp.predict(new.x) if new else gp.leave_one_out()
    table = _intervals(f) if likelihood == "gaussian" else _labels(f)
    noise_std = float(gp.noise**0.5)
    lines = [f"Learnt a Gaussian process. The noise has standard deviation {noise_std:.4g}."]
    document = {
        "architecture": net.architecture,
        "options": describe(gp.net.options),
        "likelihood": likelihood,
        "noise_std": noise_std,
        "shift": gp.shift.tolist(),
        "scale": gp.scale.tolist(),
        "data": data.document,
    }
    if not new:
        sentence, document["leave_one_out"] = _scores(table, data.y)
        lines.append(sentence)
    if out:
        _write(table, out)
        lines.append(f"Wrote {out}: {', '.join(table.columns)} for {len(table):,} rows.")
        document |= {"out": str(out), "rows": len(table)}
    return Outcome("\n".join(lines), document)


def _network(arguments: Namespace) -> Network:
    """Unless told otherwise, a shallow one with a closed form: learning fits it a hundred times."""
    net = make_network(arguments)
    if arguments.architecture:
        return net
    given = vars(net.given)
    defaults: dict[str, Any] = {"activation": "relu"}
    if not any(map(is_sequence, given.values())):  # a list, such as widths, tells the depth
        defaults["depth"] = 3
    return net.replace(**{key: value for key, value in defaults.items() if key not in given})


def _intervals(f: xr.Dataset) -> pd.DataFrame:
    names = {"mean": "f_mean", "lower": "y_lower", "upper": "y_upper"}
    return pd.DataFrame({column: f[name][:, 0].to_series() for column, name in names.items()})


def _labels(f: xr.Dataset) -> pd.DataFrame:
    labels = f["label"].to_series()
    # The reader gives every number as a float, and classes that are numbers are whole.
    return pd.DataFrame({"label": labels.astype(int) if labels.dtype.kind == "f" else labels})


def _scores(table: pd.DataFrame, y: Any) -> tuple[str, dict[str, float]]:
    if "label" in table:
        accuracy = float(np.mean(table["label"].to_numpy() == y))
        return f"Leaving one row out at a time, {accuracy:.1%} of the labels are right.", {
            "accuracy": accuracy
        }
    rmse = float(np.sqrt(np.mean((table["mean"] - y) ** 2)))
    coverage = float(np.mean((table["lower"] <= y) & (y <= table["upper"])))
    sentence = (
        f"Leaving one row out at a time, the root mean square error is {rmse:.4g}, against "
        f"{y.std():.4g} for a constant guess. The 95% intervals cover {coverage:.1%} of the rows."
    )
    return sentence, {"rmse": rmse, "coverage": coverage}


def _write(table: pd.DataFrame, out: Path) -> None:
    def as_text(cell: Any) -> Any:
        is_formula = isinstance(cell, str) and _FORMULA.match(cell)
        return f"'{cell}" if is_formula else cell

    cells = table.rename_axis("row").reset_index().map(as_text)
    with replacing(out) as new:
        # Quoted, so that no other delimiter can split a label and start a formula inside it.
        cells.to_csv(new, index=False, quoting=csv.QUOTE_NONNUMERIC)
