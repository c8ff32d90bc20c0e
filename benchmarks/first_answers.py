"""The wait for a first answer in a new process. Name rows to run some.

The time of the call leaves out starting Python, importing the libraries and building the network.
"""

import tempfile
from pathlib import Path

import numpy as np
from _process import run_python
from _timing import chosen
from sklearn import datasets

SCRIPT = """
import sys, time, warnings, jax, jax.numpy as jnp, numpy as np, xarray, induced
warnings.simplefilter("ignore")
data = np.load("data.npz")
hardswish = lambda z: z * jnp.clip(z + 3, 0, 6) / 6
def mlp(**options):
    return induced.network("mlp", **options)
def cnn(activation):
    return induced.network("cnn", depth=4, activation=activation, readout="mean")
def factory():
    import equinox
    return lambda key: equinox.nn.MLP(20, 1, 32, 20, key=key)
def diagnose(net, table="normal", **options):
    return induced.diagnose(net, data[table], **options)
def marginal(net):
    return induced.marginal(net, np.ones(4)).cdf(np.geomspace(1e-9, 3, 20))
net = eval(sys.argv[1])
started = time.perf_counter()
eval(sys.argv[2])
print(time.perf_counter() - started)
"""
ROWS = {
    "equinox": ("factory()", "diagnose(net, draws=64)"),
    "hardswish": ("mlp(depth=45, width=512, activation=hardswish, cw=2.5)", "diagnose(net)"),
    "mish": ("mlp(depth=3, activation='mish', cw=2.0)", "induced.kernel(net, data['cancer'])"),
    "cnn": ("cnn(jnp.arctan)", "induced.kernel(net, data['digits'] / 16)"),
    "marginal": ("mlp(depth=50, width=4, activation='gelu', cw=2.0)", "marginal(net)"),
}
ON_REQUEST = {
    "raw-hardswish": (
        "mlp(depth=45, width=512, activation=hardswish, cw=2.0)",
        "diagnose(net, 'wine')",
    ),
    "wine": ("mlp(depth=3, activation=hardswish, cw=2.0)", "induced.ntk(net, data['wine'])"),
    "raw-cnn": ("cnn(jnp.arctan)", "induced.kernel(net, data['digits'][:40])"),
    "marginal-20": ("mlp(depth=20, width=4, activation='gelu', cw=2.0)", "marginal(net)"),
    "marginal-silu": ("mlp(depth=30, width=4, activation='silu', cw=2.5)", "marginal(net)"),
    "marginal-mish": ("mlp(depth=30, width=8, activation='mish', cw=2.0)", "marginal(net)"),
}
# A row's peer: the same job with an activation that has a closed form, and so needs no quadrature.
PEERS = {"cnn": "cnn('erf')", "raw-cnn": "cnn('erf')"}


if __name__ == "__main__":
    names = chosen(ROWS, ON_REQUEST)
    with tempfile.TemporaryDirectory() as folder:
        np.savez(
            Path(folder) / "data.npz",
            normal=np.random.default_rng(0).standard_normal((64, 20), np.float32),
            cancer=datasets.load_breast_cancer().data[:150],
            wine=datasets.load_wine().data[:150],
            digits=datasets.load_digits().images[:80, ..., None],
        )
        for name in names:
            net, job = (ROWS | ON_REQUEST)[name]
            took = run_python(folder, "-c", SCRIPT, net, job)
            call, beside = float(took.printed), ""
            if name in PEERS:
                peer = float(run_python(folder, "-c", SCRIPT, PEERS[name], job).printed)
                beside = f", {call / peer:.2f} times the closed form of erf"
            print(
                f"{name:14s}process {took.seconds:4.1f} s, call {call:4.1f} s{beside}", flush=True
            )
