"""Ten million draws on a SLURM cluster. It needs dask-jobqueue, and is run on a login node."""

import numpy as np
from dask.distributed import Client
from dask_jobqueue import SLURMCluster

import induced

if __name__ == "__main__":
    net = induced.network("mlp", depth=20, activation="relu", cw=2)
    x = np.random.default_rng(0).normal(size=(8, 16))
    # Workers retire before their walltime, and not all at once. `adapt` submits their successors.
    retire = ["--lifetime", "55m", "--lifetime-stagger", "4m"]
    with (
        SLURMCluster(
            cores=8, processes=1, memory="8GB", walltime="01:00:00", worker_extra_args=retire
        ) as cluster,
        Client(cluster) as client,
    ):
        cluster.adapt(minimum_jobs=10, maximum_jobs=10)
        print(induced.sample(net, x, draws=10_000_000, store="run.zarr", client=client))
