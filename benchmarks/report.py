"""The command line in new processes, beside the released commit. Name rows to run some."""

import numpy as np
from _released import ROOT, in_words, released_tree, run_python
from _timing import chosen


def report(folder) -> None:
    for label in ("an empty cache", "a warm cache"):
        took = [
            run_python(tree, folder, "-m", "induced", "report", cache=str(folder / name))
            for tree, name in ((folder, "old-cache"), (ROOT, "new-cache"))
        ]
        print(f"induced report, {label:15s}{in_words(*took)}", flush=True)


def help_page(folder) -> None:
    took = [run_python(tree, folder, "-m", "induced", "--help") for tree in (folder, ROOT)]
    print(f"induced --help: {took[1].seconds:.2f} s, {took[0].seconds / took[1].seconds:.1f}x")


def csv(folder) -> None:
    np.savetxt(folder / "big.csv", np.random.default_rng(0).normal(size=(30_000, 100)), "%.6f", ",")
    timed = "print(timeit.timeit(lambda: read_table('big.csv'), 'gc.enable()', number=1))"
    code = f"import timeit; from induced import read_table; {timed}"
    old, new = (float(run_python(tree, folder, "-c", code).printed) for tree in (folder, ROOT))
    print(f"three million cells of CSV: {old:.1f} s -> {new:.1f} s  {old / new:.1f}x")


if __name__ == "__main__":
    rows = {"report": report, "help": help_page, "csv": csv}
    names = chosen(rows)
    with released_tree() as folder:
        for name in names:
            rows[name](folder)
