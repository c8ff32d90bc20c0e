"""Every stated limit. A request past one is refused before anything is allocated."""

from induced.core.errors import InducedError
from induced.core.memory import lowest_ceiling

DEPTH = 10_000
AFFINE_MAPS = 100_000
WIDTH = 10_000_000
SEED = 2**64 - 1
DRAWS = 2_000_000_000
CHAINS = 10_000
WORKERS = 1024
DRAWS_IN_MEMORY = 100_000_000
MEMORY_SHARE = 0.75
CACHE_BYTES = 250_000_000  # of compiled code
REHEARSAL_STEPS = 10_000
SIZES = 20  # of scaling
REPORT_ROWS = 512
KERNEL_ENTRIES = 10**12  # pairs of inputs, times pairs of positions
KERNEL_CHUNKS = 1_000_000  # Dask's scheduler holds a task for each
PAIRS_INPUTS = 32  # of finite_width(pairs=True), whose result has four input axes


def memory(on_device: bool = False) -> int:
    """The bytes that one request may take."""
    return int(MEMORY_SHARE * lowest_ceiling(on_device).size)


def format_bytes(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e8 else f"{count / 1e6:,.1f} MB"


def require_memory(what: str, needed: float, way_out: str, on_device: bool = False) -> None:
    """`on_device` says that JAX will hold it, on an accelerator if there is one."""
    if needed > (limit := memory(on_device)):
        raise InducedError(
            f"{what} needs {format_bytes(needed)}, and the limit is {format_bytes(limit)} "
            f"({MEMORY_SHARE:.0%} of {lowest_ceiling(on_device).source}). {way_out}"
        )
