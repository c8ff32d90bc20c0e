"""Runs the README and the tutorials, and rewrites their output and pictures.

A block of text that follows a block of Python is its output. The picture of the report needs
`chromium` on the path.
"""

import contextlib
import io
import os
import re
import runpy
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import matplotlib

ROOT = Path(__file__).parents[2]
PICTURES = ROOT / "docs/pictures"
BLOCK = re.compile(r"^```python\n(.*?)^```\n(\n```text\n.*?^```\n)?", re.S | re.M)


def refresh(page: Path) -> None:
    scope = {"__name__": "page"}

    def run(block):
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(block[1], scope)
        output = f"\n```text\n{printed.getvalue()}```\n" if block[2] else ""
        return f"```python\n{block[1]}```\n{output}"

    if page.suffix == ".py":
        runpy.run_path(str(page), run_name="__main__")
    else:
        page.write_text(BLOCK.sub(run, page.read_text("utf-8")), "utf-8")
    if Path("report.html").exists():
        photograph(Path("report.html").resolve())
    for picture in Path().glob("*.png"):
        shutil.copy(picture, PICTURES)


def photograph(report: Path) -> None:
    flags = ["--headless", "--disable-gpu", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", "--disable-quic", "--hide-scrollbars"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    flags += ["--user-data-dir=profile", "--window-size=1150,900", "--screenshot=report.png"]
    subprocess.run(["chromium", *flags, report.as_uri()], check=True, capture_output=True)


def main() -> None:
    matplotlib.use("agg")
    everything = [
        ROOT / "README.md",
        *sorted(ROOT.glob("docs/tutorials/*.md")),
        ROOT / "examples/function_draws.py",
    ]
    pages = [Path(name).resolve() for name in sys.argv[1:]] or everything
    if len(pages) > 1:  # each in a process of its own, since a page may register a plugin
        for page in pages:
            subprocess.run([sys.executable, __file__, page], check=True)
        return
    del sys.argv[1:]
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        refresh(pages[0])


if __name__ == "__main__":
    main()
