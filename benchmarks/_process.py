"""Running Python in a new process."""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple


class Took(NamedTuple):
    seconds: float
    printed: str


def run_python(folder: str | Path, *words: str, cache: str = "") -> Took:
    """`python WORDS` in that folder. `cache` is the command line's, and by default is off."""
    settings, started = os.environ | {"INDUCED_CACHE": cache}, time.perf_counter()
    printed = subprocess.check_output([sys.executable, *words], cwd=folder, env=settings, text=True)
    return Took(time.perf_counter() - started, printed)
