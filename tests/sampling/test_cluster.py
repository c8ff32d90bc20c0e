import os
import signal
import subprocess
import sys
import threading
import time

import dask
import distributed
import jax.numpy as jnp
import numpy as np
import pytest

import induced
from helpers import draws_of
from induced import InducedError
from induced.registry.loading import load_file
from induced.sampling.store import _Writer

FILE_PLUGIN = """
import induced

class Twice(induced.Layer):
    inner: induced.Layer

    def __call__(self, name, s):
        return 2 * self.inner(name, s)

@induced.hookimpl
def induced_architectures():
    return {"twice": lambda prior, cw, cb: Twice(induced.Dense(3, prior(cw, cb)))}
"""

TWO_DEVICES = """
import sys, jax, numpy as np, induced
from induced.sampling import cluster
from induced.sampling.sampler import Request, Sampler
jax.config.update("jax_num_cpu_devices", 2)
used, draw = set(), Sampler.draw
Sampler.draw = lambda *arguments: used.add(arguments[-1]) or draw(*arguments)
net = induced.network("mlp", depth=2)
run = induced.sample(net, np.load(sys.argv[1]), draws=2001)
assert used == set(jax.devices()) and len(used) == 2
used.clear()
sampler = Sampler(net.root, np.load(sys.argv[1]), 0, Request())
on_worker = cluster._draw_on_worker(cluster._pack(sampler), {}, (0, 3, 2001))[0]["output", "f"]
assert used == set(jax.devices())
np.testing.assert_array_equal(on_worker, run["prior_predictive"]["f"][0, 3:])
np.save(sys.argv[1], run["prior_predictive"]["f"][0])
"""


@pytest.fixture(scope="module")
def client():
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=2, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def test_a_cluster_gives_the_local_draws(client, x, tmp_path, example_plugin):
    (tmp_path / "twice.py").write_text(FILE_PLUGIN)
    load_file(tmp_path / "twice.py")
    for net, dtype in [
        (induced.network("mlp", depth=2, activation=lambda z: jnp.sin(2 * z)), "float64"),
        (induced.network("twice"), "float32"),
    ]:
        remote = draws_of(net, x, 3000, client=client, dtype=dtype)
        np.testing.assert_allclose(remote, draws_of(net, x, 3000, dtype=dtype), rtol=1e-12)
    with pytest.raises(InducedError, match="cannot import the plugin example"):
        induced.sample(induced.network("gated"), x, client=client)

    net = induced.network("mlp", depth=2, activation="relu")
    victim = next(iter(client.run(os.getpid).values()))

    def kill_once_it_is_drawing():
        while not any("draw" in key for keys in client.processing().values() for key in keys):
            time.sleep(0.01)
        os.kill(victim, signal.SIGKILL)

    killer = threading.Thread(target=kill_once_it_is_drawing)
    killer.start()
    remote = draws_of(net, x, 20_000, client=client, store=tmp_path / "run.zarr")
    killer.join()
    np.testing.assert_array_equal(remote, draws_of(net, x, 20_000))


def test_without_dask_the_error_gives_the_command(x, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(InducedError, match=r'pip install "\.\[dask\]"'):
        induced.sample(induced.network("mlp"), x, client=object())


def test_two_devices_give_the_same_draws(x, tmp_path):
    np.save(tmp_path / "x.npy", x)
    subprocess.run([sys.executable, "-c", TWO_DEVICES, tmp_path / "x.npy"], check=True)
    expected = draws_of(induced.network("mlp", depth=2), x, 2001)
    np.testing.assert_allclose(np.load(tmp_path / "x.npy"), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("lost", "message"), [("workers", "has had no worker"), ("scheduler", "cluster failed")]
)
def test_a_cluster_that_is_lost_ends_the_run(x, tmp_path, monkeypatch, lost, message):
    monkeypatch.setattr("induced.sampling.cluster._WORKER_WAIT_SECONDS", 1)
    monkeypatch.setattr("induced.sampling.store._FLUSH_SECONDS", 0)
    net, path = induced.network("mlp", depth=1), tmp_path / "run.zarr"
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp"}
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "2s"}),
        distributed.LocalCluster(1, 1, processes=False, **options) as cluster,
        distributed.Client(cluster, timeout=2) as client,
    ):
        add = _Writer.add

        def add_and_lose(*arguments):
            add(*arguments)
            cluster.scale(0) if lost == "workers" else cluster.sync(cluster.scheduler.close)

        monkeypatch.setattr(_Writer, "add", add_and_lose)
        with pytest.raises(InducedError, match=message):
            induced.sample(net, x, draws=10**8, store=path, client=client)
    kept = induced.load(path, partial=True)["prior_predictive"]["f"][0]
    np.testing.assert_array_equal(kept, draws_of(net, x, len(kept)))
