"""Every stated limit. A request past one is refused before anything is allocated."""

import psutil

from induced.core.errors import InducedError

DEPTH = 10_000
AFFINE_MAPS = 100_000
WIDTH = 10_000_000
SEED = 2**64 - 1
DRAWS = 2_000_000_000
CHAINS = 10_000
WORKERS = 1024
DRAWS_IN_MEMORY = 100_000_000
MEMORY_SHARE = 0.75
REPORT_ROWS = 512
KERNEL_ENTRIES = 10**12  # pairs of inputs, times pairs of positions
PAIRS_INPUTS = 32  # of finite_width(pairs=True), whose result has four input axes


def memory() -> int:
    """The bytes that one request may take."""
    return int(MEMORY_SHARE * psutil.virtual_memory().total)


def format_bytes(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e8 else f"{count / 1e6:,.1f} MB"


def require_memory(what: str, needed: float, way_out: str) -> None:
    if needed > memory():
        raise InducedError(
            f"{what} needs {format_bytes(needed)}, and the limit is {format_bytes(memory())} "
            f"({MEMORY_SHARE:.0%} of this machine's memory). {way_out}"
        )
