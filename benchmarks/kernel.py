"""`induced.kernel` beside a Gauss-Hermite rule and the arc-cosine formula, both under jit."""

import jax
import jax.numpy as jnp
import numpy as np
import psutil
from _timing import median_seconds, peak_memory

import induced

DEPTH = 10
X = np.random.default_rng(0).normal(size=(1000, 20))
FEW = 120  # inputs for the Gauss-Hermite rule, whose cost per pair does not depend on how many


def walk_by_hand(average, depth, most, x, cw, cb):
    k = cb + cw * x @ x.T / x.shape[1]
    for _ in range(depth - 1):
        std = jnp.sqrt(jnp.diag(k))
        k = cb + cw * average(std[:, None], std, jnp.clip(k / jnp.outer(std, std), -most, most))
    return k


def by_hand(average):
    kernel = jax.jit(lambda x, cw, cb: walk_by_hand(average, DEPTH, 1, x, cw, cb))

    def call(*arguments):
        with jax.enable_x64(True):
            return np.asarray(kernel(*arguments))

    return call


def gauss_hermite(count, fn=jnp.tanh):
    u, weights = np.polynomial.hermite_e.hermegauss(count)
    weights = weights / weights.sum()

    def average(std1, std2, rho):
        mixed = rho[..., None, None] * u[:, None] + jnp.sqrt(1 - rho**2)[..., None, None] * u
        inner = fn(std2[:, None, None] * mixed) @ weights
        return (fn(std1[..., None] * u) * inner) @ weights

    return average


def arc_cosine(std1, std2, rho):
    t = jnp.arccos(rho)
    return std1 * std2 * (jnp.sqrt(1 - rho**2) + (jnp.pi - t) * rho) / (2 * jnp.pi)


def compare(label, activation, cw, cb, baseline, rows, exact):
    net = induced.network("mlp", depth=DEPTH, activation=activation, cw=cw, cb=cb)
    took = median_seconds(
        {"ours": lambda: induced.kernel(net, X), "baseline": lambda: baseline(X[:rows], cw, cb)}
    )
    ratio = took["baseline"] / rows**2 / (took["ours"] / len(X) ** 2)
    error = np.abs(induced.kernel(net, X).to_numpy()[:20, :20] - exact(X[:20], cw, cb)).max()
    print(f"{label:22s} {took['ours']:.3f} s  {ratio:6.1f}x per pair  error {error:.0e}")


def memory():
    net = induced.network("mlp", depth=DEPTH, activation=lambda z: jnp.tanh(z), cw=1.5, cb=0.05)
    x = np.random.default_rng(0).normal(size=(10_000, 20))
    before = psutil.Process().memory_info().rss
    grown = peak_memory(lambda: induced.kernel(net, x)) - before
    print(f"10,000 inputs: memory grew by {grown / (8 * len(x) ** 2):.2f} times the result")


if __name__ == "__main__":
    rule, fine, relu = map(by_hand, (gauss_hermite(25), gauss_hermite(300), arc_cosine))
    for cw, cb in ((1.5, 0.05), (1.0, 0.5)):
        compare(f"tanh, cw {cw}, cb {cb}", lambda z: jnp.tanh(z), cw, cb, rule, FEW, fine)
    compare("relu, cw 2", "relu", 2.0, 0.0, relu, len(X), relu)
    memory()
