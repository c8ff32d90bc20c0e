"""The speed of `gaussian_process`, `induced predict` and `posterior`, beside their peers.

Each side of each row runs once, in a new process, so its time includes compiling. Imports are left
out, except for the command. Name rows to run only those: `python benchmarks/inference.py learn`.
"""

import functools
import json
import os
import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from _process import run_python
from _timing import chosen

LEARNT, COMMAND, LONG, NEW = 2000, 5000, 50_000, 5000  # rows
CHAINS, WARMUP, DRAWS, WIDTH, ACCEPT = max(2, os.cpu_count()), 500, 1000, 16, 0.9


def friedman(rows):
    """His first problem, standardised: rows to learn, and new ones."""
    from sklearn.datasets import make_friedman1

    x, y = make_friedman1(NEW + rows, noise=1.0, random_state=0)
    x, y = ((v - v.mean(axis=0)) / v.std(axis=0) for v in (x, y))
    return x[NEW:], y[NEW:], x[:NEW], y[:NEW]


def timed(call):
    started = time.perf_counter()
    return call(), {"seconds": time.perf_counter() - started}


def scores(mean, lower, upper, truth):
    return {
        "rmse": np.sqrt(np.mean((mean - truth) ** 2)),
        "coverage": np.mean((lower < truth) & (truth < upper)),
    }


def rbf():
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel

    return GaussianProcessRegressor(ConstantKernel() * RBF() + WhiteKernel())


def rbf_process():
    x, y, new, truth = friedman(LEARNT)
    gp, took = timed(functools.partial(rbf().fit, x, y))
    mean, std = gp.predict(new, return_std=True)
    return took | scores(mean, mean - 1.96 * std, mean + 1.96 * std, truth)


def our_process(activation, rows):
    from induced import gaussian_process, network

    x, y, new, truth = friedman(int(rows))
    net = network("mlp", depth=3, activation=activation, cb=0.1)
    gp, took = timed(lambda: gaussian_process(net, x, y, learn=["cw", "cb"]))
    law = gp.predict(new)[["f_mean", "y_lower", "y_upper"]].to_array().to_numpy()[..., 0]
    return took | scores(*law, truth)


def rbf_command(folder):
    import pandas as pd

    table, new = (pd.read_csv(Path(folder, name)) for name in ("train.csv", "new.csv"))
    gp = rbf().fit(table.drop(columns="y"), table["y"])
    mean, std = gp.predict(new, return_std=True)
    found = {"mean": mean, "lower": mean - 1.96 * std, "upper": mean + 1.96 * std}
    pd.DataFrame(found).to_csv(Path(folder, "predictions.csv"))
    return {}


def digits():
    from sklearn.datasets import load_digits
    from sklearn.model_selection import train_test_split

    x, y = load_digits(return_X_y=True)
    return train_test_split(x / 8 - 1, y, train_size=1437, random_state=0)


def our_classes():
    from induced import gaussian_process, network

    (x, new, y, truth), net = digits(), network("mlp", depth=3, activation="relu")
    gp, took = timed(lambda: gaussian_process(net, x, y, None, ["cw", "cb"], "categorical"))
    return took | {"log score": float(gp.log_density(new, truth).mean())}


def rbf_classes():
    """Its kernel is not learnt, which would take several minutes."""
    from sklearn.gaussian_process import GaussianProcessClassifier
    from sklearn.gaussian_process.kernels import RBF

    x, new, y, truth = digits()
    gp, took = timed(lambda: GaussianProcessClassifier(400 * RBF(10), optimizer=None).fit(x, y))
    return took | {"log score": np.log(gp.predict_proba(new)[np.arange(len(new)), truth]).mean()}


def curve():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(100, 3))
    return x, np.sin(x[:, 0]) + x[:, 1] / 2 + 0.3 * rng.normal(size=100)


def effective(f, took):
    from arviz_stats.base import array_stats

    ess = np.median(array_stats.ess(np.asarray(f, float), chain_axis=0, draw_axis=1))
    return took | {"median ESS": ess, "a second": ess / took["seconds"]}


def our_posterior():
    from induced import network, posterior

    net = network("mlp", depth=2, width=WIDTH, activation="tanh", cw=1.5, cb=0.1)
    settings = {"draws": DRAWS, "chains": CHAINS, "warmup": WARMUP, "target_accept": ACCEPT}
    run, took = timed(lambda: posterior(net, *curve(), progress=False, **settings))
    assert "rescaled" not in run.attrs, "so the models differ"
    return effective(run["posterior"]["f"][..., 0], took)


def hand_posterior():
    import jax
    import numpyro
    import numpyro.distributions as dist
    from numpyro.infer import MCMC, NUTS

    numpyro.set_host_device_count(CHAINS)

    def affine(name, x, outputs):
        w = numpyro.sample(f"w{name}", dist.Normal().expand([x.shape[1], outputs]).to_event())
        b = numpyro.sample(f"b{name}", dist.Normal().expand([outputs]).to_event())
        return x @ w * (1.5 / x.shape[1]) ** 0.5 + b * 0.1**0.5

    def model(x, y):
        f = numpyro.deterministic("f", affine(2, jax.numpy.tanh(affine(1, x, WIDTH)), 1)[:, 0])
        numpyro.sample("y", dist.Normal(f, numpyro.sample("std", dist.HalfNormal(y.std()))), obs=y)

    def draws():
        settings = {"num_warmup": WARMUP, "num_samples": DRAWS, "num_chains": CHAINS}
        mcmc = MCMC(NUTS(model, target_accept_prob=ACCEPT), progress_bar=False, **settings)
        mcmc.run(jax.random.key(0), *curve())
        return np.asarray(mcmc.get_samples(group_by_chain=True)["f"])

    return effective(*timed(draws))


@functools.cache
def alone(side, *words):
    """What that function gives in a new process, and the process's peak memory."""
    printed = run_python(".", __file__, "--side", side.__name__, *map(str, words)).printed
    return json.loads(printed)


def show(what, ours, theirs, by="seconds"):
    print(f"{what}: {ours[by] / theirs[by]:.2f} times the peer's {by!r}")
    for name, found in (("induced", ours), ("peer", theirs)):
        print(f"  {name:8}", ", ".join(f"{key} {v:.4g}" for key, v in found.items()), flush=True)


def learning(activation, rows):
    what = f"learning {activation} on {rows:,} rows, beside scikit-learn on {LEARNT:,}"
    show(what, alone(our_process, activation, rows), alone(rbf_process))


def command():
    import pandas as pd

    x, y, new, truth = friedman(COMMAND)
    ours = "-m", "induced", "predict", "train.csv", "--target", "y", "--new", "new.csv"
    found = []
    with tempfile.TemporaryDirectory() as folder:
        pd.DataFrame(x).add_prefix("x").assign(y=y).to_csv(Path(folder, "train.csv"), index=False)
        pd.DataFrame(new).add_prefix("x").to_csv(Path(folder, "new.csv"), index=False)
        for words in (ours, (os.path.abspath(__file__), "--side", "rbf_command", folder)):
            took = run_python(folder, *words).seconds
            law = pd.read_csv(Path(folder, "predictions.csv"))[["mean", "lower", "upper"]]
            found.append({"seconds": took} | scores(*law.to_numpy().T, truth))
    show(f"induced predict on {COMMAND:,} rows, beside a script of scikit-learn", *found)


def classes():
    what = "learning ten classes on 1,437 digits, beside scikit-learn's fit of a fixed kernel"
    show(what, alone(our_classes), alone(rbf_classes))


def nuts():
    what = f"effective draws of f in {CHAINS} chains, beside NumPyro by hand"
    show(what, alone(our_posterior), alone(hand_posterior), "a second")


ROWS = {
    "learn": functools.partial(learning, "relu", LEARNT),
    "learn-tanh": functools.partial(learning, "tanh", LEARNT),
    "long": functools.partial(learning, "relu", LONG),
    "command": command,
    "classes": classes,
    "posterior": nuts,
}
ON_REQUEST = {"long-tanh": functools.partial(learning, "tanh", LONG)}

if __name__ == "__main__":
    if sys.argv[1:2] == ["--side"]:
        found = globals()[sys.argv[2]](*sys.argv[3:])
        unit = 1e9 if sys.platform == "darwin" else 1e9 / 1024
        print(json.dumps(found | {"GB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit}))
    else:
        os.environ.pop("JAX_COMPILATION_CACHE_DIR", None)
        for name in chosen(ROWS, ON_REQUEST):
            (ROWS | ON_REQUEST)[name]()
