"""Progress bars, for someone who is watching."""

import sys
from typing import Any

from tqdm import tqdm

_PATIENCE = 2.0  # seconds


def is_watched() -> bool:
    """Whether this process writes to a terminal or a notebook."""
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


def progress_bar(progress: bool | None, **options: Any) -> Any:
    """A tqdm bar on standard error. With None, it shows only where `is_watched`."""
    return tqdm(disable=not (is_watched() if progress is None else progress), **options)


def bar_if_slow(what: str, **options: Any) -> Any:
    """For work that is usually quick: the bar comes after a wait, and goes when that is over."""
    return progress_bar(None, desc=what, delay=_PATIENCE, leave=False, **options)
