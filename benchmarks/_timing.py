"""Interleaved timing, so that a busy machine slows every candidate alike; and peak memory."""

import statistics
import sys
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

import psutil


def chosen(rows: Iterable[str], on_request: Iterable[str] = ()) -> list[str]:
    """The rows that the command line names, or else all but those `on_request`."""
    names, known = [word for word in sys.argv[1:] if word != "--gpu"], [*rows, *on_request]
    if set(names) - set(known):
        sys.exit(f"The rows are: {' '.join(known)}")
    return names or list(rows)


def median_seconds(calls: dict[str, Callable[[], object]], rounds: int = 5) -> dict[str, float]:
    """The median time of each call, after a first one that compiles."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds + 1):
        for name, call in calls.items():
            times[name].append(seconds(call))
    return {name: statistics.median(taken[1:]) for name, taken in times.items()}


def seconds(call: Callable[[], object]) -> float:
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def peak_memory(call: Callable[[], object]) -> int:
    """The most resident bytes of this process while the call runs, read every millisecond."""
    process, peak = psutil.Process(), 0
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(call)
        while not running.done():
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.001)
        running.result()
    return peak
