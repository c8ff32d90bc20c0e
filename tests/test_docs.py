"""The examples, and every Python block of the README and the manual, run as they stand."""

import inspect
import re
import runpy
import sys

import matplotlib
import numpy as np
import pytest

import induced
from helpers import ROOT
from induced.core import limits
from induced.report.meanings import MEANINGS

matplotlib.use("agg")
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
PAPERS = "phase_diagram", "jacobian_spectra", "ntk_variance"  # theory/test_papers.py runs these
EXAMPLES = [path for path in sorted((ROOT / "examples").glob("*.py")) if path.stem not in PAPERS]


def python_of(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.S | re.M))


@pytest.mark.parametrize("script", EXAMPLES, ids=lambda p: p.name)
def test_examples(script, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [script.name, "relu"])
    runpy.run_path(str(script), run_name="__main__")
    assert capsys.readouterr().out


@pytest.mark.parametrize("page", [p for p in PAGES if python_of(p)], ids=lambda p: p.name)
def test_python_blocks(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "page.py").write_text(python_of(page), "utf-8")
    assert "induced" in runpy.run_path("page.py")


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_no_python_escapes_under_another_fence(page):
    fences = re.findall(r"^( *(?:`{3,}|~{3,}) *i?py.*)$", page.read_text("utf-8"), re.M | re.I)
    assert set(fences) <= {"```python"}


def test_the_reference_lists_every_public_name():
    listed = set(re.findall(r"`([\w.]+)`", (ROOT / "docs/api.md").read_text("utf-8")))
    public = {*induced.__all__, *(f"testing.{name}" for name in induced.testing.__all__)}
    assert public - listed == {"testing"}


@pytest.mark.parametrize("name", [name for name in induced.__all__ if name != "testing"])
def test_the_reference_says_something_and_its_examples_run(name):
    text = inspect.getdoc(getattr(induced, name))
    assert text and not text.startswith(f"{name}(")
    for code in re.findall(r"^```python\n(.*?)^```", text, re.S | re.M):
        exec(code, {"induced": induced, "np": np})


def test_every_finding_has_an_entry_and_a_short_form():
    headings = re.findall(r"^## (.*)", (ROOT / "docs/findings.md").read_text("utf-8"), re.M)
    assert {code for heading in headings for code in heading.split(" and ")} == set(MEANINGS)


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_every_limit_is_in_the_manual():
    stated = (ROOT / "docs/limits.md").read_text("utf-8")
    for name, value in vars(limits).items():
        if name.isupper() and isinstance(value, int):
            assert f"{value:,}" in stated, name
