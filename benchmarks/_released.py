"""Running Python in new processes, on this tree and on the released commit."""

import io
import os
import resource
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

RELEASED = "23f2af9"
ROOT = Path(__file__).parents[1]


class Took(NamedTuple):
    seconds: float
    cpu_seconds: float
    printed: str


@contextmanager
def released_tree() -> Iterator[Path]:
    """A temporary folder with the released source in it."""
    archive = subprocess.check_output(["git", "archive", RELEASED], cwd=ROOT)
    with tempfile.TemporaryDirectory() as folder, tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        tar.extractall(folder, filter="data")
        # Both trees are compiled to bytecode now, as an installed package is.
        sources = folder, ROOT / "framework", ROOT / "plugins"
        subprocess.run([sys.executable, "-m", "compileall", "-q", *sources], check=True)
        yield Path(folder)


def run_python(tree: Path, folder: Path, *words: str, cache: str = "") -> Took:
    """`python WORDS` in that folder, with induced taken from that tree."""
    path = os.pathsep.join(str(tree / part) for part in ("framework", "plugins"))
    settings = os.environ | {"PYTHONPATH": path, "INDUCED_CACHE": cache}
    started, cpu = time.perf_counter(), _cpu_of_children()
    printed = subprocess.check_output([sys.executable, *words], cwd=folder, env=settings, text=True)
    return Took(time.perf_counter() - started, _cpu_of_children() - cpu, printed)


def _cpu_of_children() -> float:
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


def in_words(old: Took, new: Took) -> str:
    return (
        f"{old.seconds:5.1f} s -> {new.seconds:4.1f} s  {old.seconds / new.seconds:4.1f}x"
        f" (CPU time {old.cpu_seconds / new.cpu_seconds:.1f}x)"
    )
