"""`induced report` in new processes: with an empty cache of compiled code, and with a full one."""

import os
import statistics
import subprocess
import sys
import tempfile

from _timing import seconds

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:

        def run(*words: str) -> float:
            options = {"cwd": folder, "env": os.environ | {"INDUCED_CACHE": folder}}
            return seconds(lambda: subprocess.check_output([sys.executable, *words], **options))

        first, *later = (run("-m", "induced", "report") for _ in range(4))
        imports = run("-c", "import numpyro, arviz_stats, matplotlib.figure")
        print(f"first {first:.1f} s, later {statistics.median(later):.1f} s")
        print(f"importing NumPyro, ArviZ and Matplotlib alone: {imports:.1f} s")
        print(f"--help: {run('-m', 'induced', '--help'):.2f} s")
