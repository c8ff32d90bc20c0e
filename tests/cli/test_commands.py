import html
import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import induced

SMALL = ("--depth", 3, "--width", 16)


def test_help_imports_nothing_heavy():
    code = "import sys, induced.cli as c; c.make_parser().format_help(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"jax", "numpy", "pandas"} & set(loaded)


def test_the_report_reproduces_itself(cli):
    status, out, _ = cli("report", *SMALL, "--rows", 4, "--strict")
    assert status == 0
    assert "178 rows x 13 columns" in out and "4 of the 178 rows" in out and "Verdict: ok" in out
    page = Path("report.html").read_text()
    assert not re.search(r'(src|href)="(?!data:)|<script', page)
    command = html.unescape(re.findall(r"<pre>(.*?)</pre>", page)[-1])
    assert cli(*shlex.split(command)[1:])[0] == 0
    assert Path("report.html").read_text() == page


def test_an_overflowing_network_gets_a_page_and_fails_strict(cli):
    options = "--activation", "relu", "--depth", 20, "--width", 16, "--cw", 1e37, "--rows", 2
    status, out, err = cli("report", *options, "--draws", 20, "--strict", "--json")
    assert status == 1
    assert "exploding" in [finding["code"] for finding in json.loads(out)["findings"]]
    assert "overflowed float64" in err and "RuntimeWarning" not in err
    assert Path("report.html").read_text().count("<img") >= 6


def test_text_stays_text(cli):
    hostile = "<script>$x^{$ 'q'"
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(9, 3)), [hostile] * 9)
    frame.set_axis(["a", f"{hostile}b", hostile], axis=1).to_csv(f"{hostile}.csv")
    status, out, _ = cli("report", f"{hostile}.csv", "--target", hostile, *SMALL, "--json")
    document = json.loads(out)
    assert status == 0 and document["target"]["after"]["coverage"] >= 0.9
    assert shlex.split(document["command"])[2:5] == [f"{hostile}.csv", "--target", hostile]
    assert "<script" not in Path("report.html").read_text()


@pytest.mark.optimised
def test_sample_equals_the_library(cli, x):
    np.save("x.npy", x)
    options = "--widths", "8,2", "--cw", "1,2", "--activation", "leaky_relu:slope=0.2", "--seed", 3
    leaky = induced.activation("leaky_relu", slope=0.2)
    net = induced.network("mlp", widths=[8, 2], cw=[1, 2], activation=leaky)
    expected = induced.sample(net, x, draws=20, seed=3)["prior_predictive"]["f"]
    for more in (("--out", "run.nc"), ("--out", "run.zarr", "--workers", 1)):
        assert cli("sample", "x.npy", *options, "--draws", 20, *more)[0] == 0
        np.testing.assert_array_equal(induced.load(more[1])["prior_predictive"]["f"], expected)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--activation", "rellu"], "Did you mean 'relu'"),
        (["--activation", "leaky_relu:0.1"], "KEY=VALUE"),
        (["--set", "dropot=0.1"], "Did you mean 'dropout'"),
        (["--cw", "-1"], "cw must be"),
        (["--cw", "nan"], "cw must be"),
        (["--cw", "1,2"], "2 entries"),
        (["--depth", "2.5"], "depth must be"),
        (["--draws", "0"], "draws must be"),
        (["--draws", "1e9"], "1,000,000,000.*(store=|limit of 25,000,000)"),
        (["absent.csv"], "absent.csv does not exist"),
        (["text.csv"], "'name' holds text.*--drop"),
        (["--plugin", "absent.py"], "absent.py"),
        (["--target", "alcool"], "Did you mean 'alcohol'"),
    ],
)
@pytest.mark.parametrize("command", ["report", "sample"])
def test_bad_input_touches_nothing(cli, command, words, message):
    Path("text.csv").write_text("name,a\nx,1\n")
    Path("old.nc").write_text("earlier")
    status, _, err = cli(command, *words, "--out", "old.nc")
    assert status == 2 and re.search(message, err) and err.count("\n") == 1
    assert (
        sorted(os.listdir()) == ["old.nc", "text.csv"] and Path("old.nc").read_text() == "earlier"
    )


def test_critical_and_tune(cli):
    assert "cw 1.983058257, cb 0.1729223908" in cli("critical", "gelu")[1]
    assert "no critical point" in cli("critical", "sigmoid")[1]
    document = json.loads(cli("tune", *SMALL, "--activation", "relu", "--json")[1])
    assert document["layers"][1]["weight_std"] == pytest.approx((2 / 16) ** 0.5)
    assert document["diagnosis"]["ok"] and "nn.init.normal_" in document["code"]


def test_a_new_plugin_works_and_a_broken_one_is_named(cli):
    assert cli("plugins", "new", "my-plugin")[0] == 0
    assert cli("plugins", "new", "my-plugin")[0] == cli("plugins", "new", "json")[0] == 2
    assert cli("plugins", "new", "tanh")[0] == 2
    subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd="my-plugin", check=True)
    Path("broken.py").write_text("1 / 0")
    files = "--plugin", "broken.py", "--plugin", "my-plugin/my_plugin.py"
    status, out, err = cli("plugins", "list", *files)
    assert status == 0 and "my_plugin_net" in out and "broken.py failed to load" in err
    assert cli("plugins", "check", "my_plugin", *files)[0] == 0
    assert cli("plugins", "check", "broken.py", *files)[0] == 1
