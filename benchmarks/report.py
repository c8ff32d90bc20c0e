"""The command line in new processes. Name rows to run some."""

import tempfile
from pathlib import Path

import numpy as np
from _process import run_python
from _timing import chosen, seconds

import induced


def report(folder: Path) -> None:
    for label in ("an empty cache", "a warm cache"):
        took = run_python(folder, "-m", "induced", "report", cache=str(folder / "cache"))
        print(f"induced report, {label}: {took.seconds:.1f} s", flush=True)


def help_page(folder: Path) -> None:
    print(f"induced --help: {run_python(folder, '-m', 'induced', '--help').seconds:.2f} s")


def csv(folder: Path) -> None:
    np.savetxt(folder / "big.csv", np.random.default_rng(0).normal(size=(30_000, 100)), "%.6f", ",")
    read = induced.read_table  # which imports its libraries
    print(f"three million cells of CSV: {seconds(lambda: read(folder / 'big.csv')):.1f} s")


if __name__ == "__main__":
    rows = {"report": report, "help": help_page, "csv": csv}
    with tempfile.TemporaryDirectory() as folder:
        for name in chosen(rows):
            rows[name](Path(folder))
