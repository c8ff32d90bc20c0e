"""Value and gradient of `kernel_fn` beside the same by hand, and a Gaussian process's memory.

Name rows to run some.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import psutil
from _timing import chosen, median_seconds, peak_memory
from kernel import arc_cosine, gauss_hermite, walk_by_hand

import induced

DEPTH = 5
MOST_BY_RULE = 200  # rows for Gauss-Hermite, whose gradient holds 625 numbers for each pair
# Plain functions, so that no closed form is found for them.
ACTIVATIONS = {
    "tanh": (lambda z: jnp.tanh(z), gauss_hermite(25)),
    "arctan": (lambda z: jnp.arctan(z), gauss_hermite(25, jnp.arctan)),
    "relu": ("relu", arc_cosine),
}


def timed(kernel, rows):
    rng = np.random.default_rng(0)
    x, weights = jnp.array(rng.normal(size=(rows, 20))), jnp.array(rng.normal(size=(rows, rows)))
    both = jax.jit(jax.value_and_grad(lambda p, x, w: (w * kernel(x, *p)).sum()))
    return lambda: jax.block_until_ready(both(jnp.array([1.5, 0.1]), x, weights))


def compare(label, activation, average, rows, baseline_rows):
    net = induced.network("mlp", depth=DEPTH, activation=activation)
    # The baseline stops short of a correlation of 1, where its gradient is NaN.
    by_hand = functools.partial(walk_by_hand, average, DEPTH, 1 - 1e-12)
    ours = timed(lambda x, cw, cb: induced.kernel_fn(net.replace(cw=cw, cb=cb), x), rows)
    took = median_seconds({"ours": ours, "baseline": timed(by_hand, baseline_rows)})
    ratio = took["baseline"] / baseline_rows**2 / (took["ours"] / rows**2)
    print(f"{label}, {rows:,} rows: {took['ours']:.3f} s, {ratio:.1f} times as fast per pair")


def memory(rows):
    net = induced.network("mlp", depth=3, activation="relu", cw=2.0, cb=0.1)
    x, new = np.random.default_rng(0).normal(size=(2, rows, 20))
    before = psutil.Process().memory_info().rss
    grown = peak_memory(lambda: induced.gaussian_process(net, x, x[:, 0]).predict(new)) - before
    print(
        f"{rows:,} rows fitted and predicted: {grown / (8 * rows**2):.2f} times the kernel's memory"
    )


def speed(name):
    activation, average = ACTIVATIONS[name]
    with jax.enable_x64(True):
        for rows in (200, 1000):
            by_hand = rows if average is arc_cosine else min(rows, MOST_BY_RULE)
            compare(name, activation, average, rows, by_hand)


if __name__ == "__main__":
    for name in chosen(["memory", *ACTIVATIONS]):
        memory(10_000) if name == "memory" else speed(name)
