"""Compiled code, kept between commands."""

import contextlib
import os
from pathlib import Path

import jax
import platformdirs

from induced.core import limits


def keep_compiled_code() -> None:
    """INDUCED_CACHE names the folder or, if it is empty, turns this off."""
    folder = os.environ.get("INDUCED_CACHE", platformdirs.user_cache_dir("induced"))
    if folder and not jax.config.values["jax_compilation_cache_dir"]:
        trim(Path(folder))
        jax.config.update("jax_compilation_cache_dir", folder)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def trim(folder: Path) -> None:
    """Delete the entries that were used longest ago, down to the limit.

    JAX's own limit reads the whole folder at each write, and fails on entries made without it.
    """
    with contextlib.suppress(OSError):  # another command may be trimming too
        entries = [(file.stat(), file) for file in folder.glob(f"*-{'[0-9a-f]' * 64}-cache")]
        total = 0
        for status, file in sorted(entries, key=lambda entry: -entry[0].st_atime):
            total += status.st_size
            if total > limits.CACHE_BYTES:
                file.unlink()
