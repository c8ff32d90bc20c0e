"""How much memory this process may use: the machine's, unless something sets less."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import psutil

_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


class Ceiling(NamedTuple):
    size: int  # bytes
    source: str  # in words


def lowest_ceiling(on_device: bool = False) -> Ceiling:
    """`on_device` is for what JAX holds, which is bounded by an accelerator if there is one."""
    ceilings = [_of_machine(), *_of_container(), *_of_process()]
    return min([*_of_devices()] or ceilings) if on_device else min(ceilings)


@functools.cache
def _of_machine() -> Ceiling:
    return Ceiling(psutil.virtual_memory().total, "this machine's memory")


@functools.cache
def _of_container() -> list[Ceiling]:
    """Docker, Kubernetes and SLURM set theirs on this process's control group, or on one above."""
    files = []
    for line in _read(_OWN_GROUPS).splitlines():
        _, controllers, group = line.split(":", 2)
        for folder in (Path(group.lstrip("/")), *Path(group.lstrip("/")).parents):
            if not controllers:
                files.append(_GROUPS / folder / "memory.max")
            elif "memory" in controllers.split(","):  # version 1
                files.append(_GROUPS / "memory" / folder / "memory.limit_in_bytes")
    sizes = (_read(file).strip() for file in files)
    return [
        Ceiling(int(size), "the container's or job's memory") for size in sizes if size.isdigit()
    ]


def _of_process() -> Iterator[Ceiling]:
    if not psutil.LINUX:  # other systems do not hold a process to these
        return
    import resource

    for flag, kind, use in ("-d", resource.RLIMIT_DATA, "data"), ("-v", resource.RLIMIT_AS, "vms"):
        if (size := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            # JAX reserves much of these at its start, so only what is left counts.
            left = max(0, size - getattr(psutil.Process().memory_info(), use))
            yield Ceiling(left, f"what `ulimit {flag}` leaves")


def _of_devices() -> Iterator[Ceiling]:
    import jax  # late, so that the limits can be read without waiting for it

    for device in jax.local_devices():
        if size := (device.memory_stats() or {}).get("bytes_limit"):
            yield Ceiling(size, f"the memory that JAX has on the {device.device_kind}")


def _read(file: Path) -> str:
    try:
        return file.read_text()
    except OSError:
        return ""
