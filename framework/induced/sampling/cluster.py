"""Drawing on the workers of a Dask cluster."""

import functools
import pickle
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from induced.core.errors import InducedError
from induced.core.threads import one_blas_thread
from induced.registry.loading import FILE_MODULE_PREFIX, catalogue
from induced.sampling.random import STREAM
from induced.sampling.sampler import Draws, Sampler
from induced.sampling.schedule import Chunk, Workers, timed_draw

_WORKER_WAIT_SECONDS = 600
_unpacking = threading.Lock()


def require_dask() -> Any:
    try:
        import distributed
    except ImportError as error:
        raise InducedError(
            'Clusters need Dask. In your clone of induced, run: pip install ".[dask]" '
            '(or, anywhere: pip install "dask[distributed]").'
        ) from error
    return distributed


def require_client(client: Any) -> None:
    if not isinstance(client, require_dask().Client):
        raise InducedError(f"client must be a dask.distributed.Client, got {client!r}.")


@contextmanager
def connect(workers: int | None, scheduler: str | None) -> Iterator[Any]:
    """A client of the scheduler at that address, or of a new cluster on this machine."""
    distributed = require_dask()
    if scheduler:
        try:
            client = distributed.Client(scheduler, timeout=10)
        except (OSError, ValueError) as error:
            raise InducedError(f"Cannot reach a Dask scheduler at {scheduler}: {error}") from error
        with client:
            yield client
        return
    import dask.config

    # Forking after JAX has run hangs.
    with (
        dask.config.set({"distributed.worker.multiprocessing-method": "spawn"}),
        distributed.LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


@contextmanager
def cluster_workers(sampler: Sampler, client: Any) -> Iterator[Workers]:
    client.wait_for_workers(1, timeout=_WORKER_WAIT_SECONDS)
    plugins = {plugin.module: plugin.name for plugin in catalogue().plugins}
    # Sent once, and as a task: data that is scattered instead would be lost with its worker.
    job = client.submit(bytes, _pack(sampler), pure=False)
    yield Workers(
        lambda chunk: client.submit(_draw_on_worker, job, plugins, tuple(chunk), pure=False),
        slots=lambda: max(1, sum(client.nthreads().values())),
        chunk_seconds=0.4,
    )


def _pack(sampler: Sampler) -> bytes:
    import cloudpickle

    # No worker can import a plugin that came from a file, so its code travels along.
    for name, module in list(sys.modules.items()):
        if name.startswith(FILE_MODULE_PREFIX):
            cloudpickle.register_pickle_by_value(module)
    arguments = sampler.root, sampler.x, sampler.seed, sampler.request
    return bytes(cloudpickle.dumps((STREAM, arguments)))


@functools.lru_cache(maxsize=4)
def _unpack(job: bytes) -> Sampler:
    """Cached, because a function that is unpickled again is a new one and compiles again."""
    stream, arguments = pickle.loads(job)
    if stream != STREAM:
        raise InducedError("A worker has another version of induced. Install the same on all.")
    return Sampler(*arguments)


def _draw_on_worker(
    job: bytes, plugins: dict[str, str], chunk: tuple[int, int, int]
) -> tuple[Draws, float]:
    try:
        with _unpacking:
            sampler = _unpack(job)
    except ModuleNotFoundError as error:
        module = (error.name or "").partition(".")[0]
        what = f"the plugin {plugins[module]}" if module in plugins else "code of the network"
        raise InducedError(
            f"A worker cannot import {what} (module {error.name}). Install it on every worker."
        ) from None
    with one_blas_thread():
        return timed_draw(sampler, Chunk(*chunk))
