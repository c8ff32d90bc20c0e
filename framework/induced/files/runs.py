"""`save` and `load`."""

import json
from pathlib import Path

import xarray as xr

from induced.core.errors import InducedError
from induced.files import zarr_run
from induced.files.output import output_path, replacing
from induced.files.recipe import RECIPE, read_recipe, require_run

SUFFIXES = (".nc", ".zarr")


def save(run: xr.DataTree, path: str | Path) -> None:
    """Write a run as .nc or .zarr. An earlier run there is replaced only by a whole one."""
    require_run(run)
    target = output_path(path, SUFFIXES)
    # A loaded run remembers how its own file was encoded, which may not suit this one.
    plain = run.map_over_datasets(lambda dataset: dataset.drop_encoding())
    if target.suffix == ".nc":
        with replacing(target) as new:
            plain.to_netcdf(new, engine="h5netcdf")
        return
    if target.exists() and not (target.is_dir() and not any(target.iterdir())):
        zarr_run.read_attrs(target)  # never delete a folder that is not a run
    with zarr_run.only_writer(target), replacing(target) as new:
        plain.to_zarr(new, **zarr_run.WRITE_OPTIONS)


def load(path: str | Path, partial: bool = False) -> xr.DataTree:
    """Open a saved run: a .nc file into memory, a .zarr folder lazily.

    An unfinished store is refused; `partial=True` gives the draws that all chains have finished.
    """
    source = Path(path).expanduser()
    if not source.exists():
        raise InducedError(f"The run {path} does not exist. Check its name and folder.")
    try:
        return load_zarr(source, partial) if source.is_dir() else _load_netcdf(source)
    except InducedError:
        raise
    except (OSError, ValueError, KeyError) as error:
        raise InducedError(f"{path} is damaged, or is not a run: {error}") from error


def _load_netcdf(path: Path) -> xr.DataTree:
    with xr.open_datatree(path, engine="h5netcdf") as run:
        read_recipe(run.attrs, path)
        return run.load()


def load_zarr(path: Path, partial: bool = False, draws: int | None = None) -> xr.DataTree:
    done = zarr_run.finished_draws(path)
    if done is None:
        return zarr_run.open_run(path)
    recipe = read_recipe(zarr_run.read_attrs(path), path)
    wanted = draws or recipe["draws"]
    if min(done) < wanted and not partial:
        raise InducedError(
            f"{path} is unfinished: it has {min(done):,} of {wanted:,} draws a chain. Repeat "
            "the call that made it to continue, or load it with partial=True."
        )
    recipe["draws"] = min(wanted, *done)
    run = zarr_run.open_run(path, recipe["draws"])
    run.attrs = {RECIPE: json.dumps(recipe)}
    return run
