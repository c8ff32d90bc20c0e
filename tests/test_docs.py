"""The examples, and every Python block of the README and the manual, run as they stand."""

import re
import runpy
import sys

import matplotlib
import pytest

import induced
from helpers import ROOT
from induced.core import limits

matplotlib.use("agg")
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def python_of(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.S | re.M))


@pytest.mark.parametrize("script", sorted((ROOT / "examples").glob("*.py")), ids=lambda p: p.name)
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


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_every_public_name_and_limit_is_in_the_manual():
    manual = "".join(page.read_text("utf-8") for page in PAGES)
    assert not [name for name in induced.__all__ if not re.search(rf"[`.]{name}\b", manual)]
    stated = (ROOT / "docs/limits.md").read_text("utf-8")
    for name, value in vars(limits).items():
        if name.isupper() and isinstance(value, int):
            assert f"{value:,}" in stated, name
