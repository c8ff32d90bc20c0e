"""`read_table` beside `pandas.read_csv` on large files. Name rows to run some.

Time is the median of five calls. Memory is what one call adds at its peak to a new process.
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from _process import run_python
from _timing import chosen, median_seconds

import induced

MEMORY = """
import sys, pandas, psutil, induced
from _timing import peak_memory
reader = eval(sys.argv[1])
before = psutil.Process().memory_info().rss
print(peak_memory(lambda: reader(sys.argv[2], **eval(sys.argv[3]))) - before)
"""


def normal(rows=200_000, columns=20):
    return pd.DataFrame(np.random.default_rng(0).normal(size=(rows, columns))).add_prefix("x")


def with_words():
    return normal().assign(kind=np.random.default_rng(0).choice(["red", "blue"], 200_000))


# The table, and the options of `to_csv`, of `read_csv` and of `read_table`.
EUROPEAN = {"sep": ";", "decimal": ","}
ROWS = {
    "plain": (normal, {}, {}, {}),
    "rounded": (normal, {"float_format": "%.4f"}, {}, {}),
    "pixels": (lambda: (40 * normal(20_000, 784)).abs().astype(int), {}, {}, {}),
    "semicolons": (normal, EUROPEAN, EUROPEAN, {}),
    "labels": (normal, {"index": True}, {"index_col": 0}, {}),
    "words": (with_words, {}, {}, {"encode": True}),
}


def compare(name, file):
    table, written, theirs, ours = ROWS[name]
    table().to_csv(file, **{"index": False} | written)
    took = median_seconds(
        {
            "ours": lambda: induced.read_table(file, **ours),
            "theirs": lambda: pd.read_csv(file, **theirs),
        }
    )
    own, peer = (
        int(run_python(Path(__file__).parent, "-c", MEMORY, reader, file, repr(options)).printed)
        for reader, options in (("induced.read_table", ours), ("pandas.read_csv", theirs))
    )
    print(
        f"{name:11s}{took['ours']:5.2f} s, {took['ours'] / took['theirs']:3.1f} times pandas; "
        f"{own / 1e6:4.0f} MB, {own / peer:3.1f} times pandas",
        flush=True,
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for name in chosen(ROWS):
            compare(name, str(Path(folder) / "table.csv"))
