"""A run as a zarr folder: its lock, its progress, and opening it safely."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock
import pandas as pd
import xarray as xr

from induced.core.errors import InducedError
from induced.files.recipe import read_recipe

PROGRESS = "progress"  # a store's attribute: the draws that each chain has finished

# Version 2 of zarr's own format, with every chunk on disk, so that an absent one means damage.
WRITE_OPTIONS: dict[str, Any] = {
    "zarr_format": 2,
    "consolidated": False,
    "write_empty_chunks": True,
}

# zarr runs whichever codec a file names, and one of them unpickles.
_SAFE_CODECS = {"blosc", "zstd", "zlib", "gzip", "lz4", "vlen-utf8"}


@contextmanager
def only_writer(path: Path) -> Iterator[None]:
    """The operating system drops this lock when its holder dies, however it dies."""
    target = path.resolve()
    lock = filelock.FileLock(target.with_name(f".{target.name}.lock"))
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise InducedError(
            f"Another process is writing {path}. Wait for it, or choose another path."
        ) from None
    except OSError as error:
        raise InducedError(f"Cannot write {path}: {error.strerror}.") from error
    try:
        yield
    finally:
        lock.release()


def read_attrs(path: Path) -> dict[str, Any]:
    try:
        attrs: dict[str, Any] = json.loads((path / ".zattrs").read_bytes())
    except (OSError, ValueError):
        attrs = {}
    read_recipe(attrs, path)
    return attrs


def finished_draws(path: Path) -> list[int] | None:
    """For each chain, how many draws are recorded as done and are on disk. None if not a store."""
    attrs = read_attrs(path)
    done: list[int] | None = json.loads(attrs[PROGRESS]) if PROGRESS in attrs else None
    for folder, meta, dims in _arrays(path):
        present = {file.name for file in folder.iterdir()}
        grid = [math.ceil(size / chunk) for size, chunk in zip(meta["shape"], meta["chunks"])]
        if done is not None and dims[:2] == ["chain", "draw"]:
            length, rest = meta["chunks"][1], ".0" * (len(dims) - 2)
            for chain, count in enumerate(done):
                starts = range(0, count, length)
                lost = (s for s in starts if f"{chain}.{s // length}{rest}" not in present)
                done[chain] = next(lost, count)
        elif sum(name.replace(".", "").isdigit() for name in present) < math.prod(grid):
            raise InducedError(f"{path} is damaged: {folder.name} has lost chunks. Make it anew.")
    return done


def open_run(path: Path, draws: int | None = None) -> xr.DataTree:
    """Lazily. `draws` cuts a store to its first draws."""
    attrs = read_attrs(path)
    arrays = list(_arrays(path))
    groups: dict[str, Any] = {"/": xr.Dataset(attrs=attrs)}
    for group in sorted({folder.parent for folder, _, _ in arrays}):
        # A kill while a store is extended leaves arrays of two lengths, which xarray cannot join.
        lengths = {
            folder.name: meta["shape"][1]
            for folder, meta, dims in arrays
            if folder.parent == group and dims[:2] == ["chain", "draw"]
        }
        parts = [
            xr.open_zarr(
                path,
                group=group.relative_to(path).as_posix(),
                chunks=None,
                consolidated=False,
                zarr_format=2,
                drop_variables=[name for name, other in lengths.items() if other != length],
            ).isel(draw=slice(draws), missing_dims="ignore")
            for length in set(lengths.values()) or [None]
        ]
        dataset = xr.merge(parts, compat="override", join="exact")
        unnumbered = {"chain", "draw"} & set(dataset.dims) - set(dataset.coords)
        numbers = {dim: pd.RangeIndex(dataset.sizes[dim]) for dim in unnumbered}
        groups[group.relative_to(path).as_posix()] = dataset.assign_coords(numbers)
    return xr.DataTree.from_dict(groups)


def _arrays(path: Path) -> Iterator[tuple[Path, dict[str, Any], list[str]]]:
    for file in sorted(path.rglob(".zarray")):
        meta = json.loads(file.read_bytes())
        for codec in [meta["compressor"], *(meta["filters"] or [])]:
            if codec and codec["id"] not in _SAFE_CODECS:
                raise InducedError(
                    f"{path} names the codec {codec['id']!r}, which induced never writes and will "
                    "not run."
                )
        dims = json.loads(file.with_name(".zattrs").read_bytes())["_ARRAY_DIMENSIONS"]
        yield file.parent, meta, dims
