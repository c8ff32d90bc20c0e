"""The two Gaussian integrators on each other's work. Name rows to run some.

`kernel` averages in NumPy, and `kernel_fn` under a trace. Each gets an activation as a plain
function, and is held against its closed form. Times are CPU seconds, in float64.
"""

import functools
import itertools
import statistics
import time

import jax
import jax.numpy as jnp
import numpy as np
from _timing import chosen
from sklearn.datasets import load_wine

import induced

ROUNDS = 3
STEP = 1e-5  # of a central difference, where its rounding and its bias are about equal


def normal(rows):
    return np.random.default_rng(0).normal(size=(rows, 20))


def as_plain(name):
    """A new function each time, so that no row finds the tables of another."""
    fn = induced.activation(name).fn
    return induced.activation(functools.wraps(fn)(lambda z, **options: fn(z, **options)))


def network(activation, cw, cb=0.1):
    return induced.network("mlp", depth=3, activation=activation, cw=cw, cb=cb)


def measured(call, exact):
    """Of the first call and of a later one, the time; and the largest error.

    Each call gets a slightly larger factor, so that no result is remembered.
    """
    times, error = [], 0.0
    for factor in 1 + 0.01 * np.arange(ROUNDS + 1):
        started = time.process_time()
        try:
            found = np.asarray(call(factor))
        except induced.InducedError:
            return None
        times.append(time.process_time() - started)
        expected = np.asarray(exact(factor))
        error = max(error, np.abs(found - expected).max() / np.abs(expected).max())
    return times[0], statistics.median(times[1:]), error


def compare(label, in_numpy, traced, exact):
    results = {"NumPy": measured(in_numpy, exact), "traced": measured(traced, exact)}
    for name, result in results.items():
        words = "first {:6.2f} s, later {:7.4f} s, error {:.0e}"
        print(f"{label:14s}{name:8s}{words.format(*result) if result else 'refused'}")
    if all(results.values()):
        first, later, _ = np.divide(results["traced"], results["NumPy"])
        print(f"{label:14s}traced over NumPy: first {first:.3g}, later {later:.3g}", flush=True)


def values(label, name, x, cw):
    plain = as_plain(name)
    compare(
        label,
        lambda factor: induced.kernel(network(plain, factor * cw), x),
        lambda factor: induced.kernel_fn(network(plain, factor * cw), x),
        lambda factor: induced.kernel(network(name, factor * cw), x),
    )


def gradients(label, name, x, **parameters):
    """In cw, cb and the activation's parameters, as a step of NUTS needs them.

    NumPy's are central differences. Behind a callback, it would need as many averages for the
    derivatives of each pair in its two variances and its covariance.
    """
    closed = induced.activation(name)
    plain, start = as_plain(name), np.array([1.5, 0.1, *parameters.values()])
    weights = np.random.default_rng(1).normal(size=(len(x), len(x)))

    def total(kernel, activation, at):
        own = activation.with_parameters(**dict(zip(parameters, at[2:])))
        return (weights * kernel(network(own, at[0], at[1]), x)).sum()

    def by_differences(factor):
        shifts = itertools.product((1, -1), STEP * np.eye(len(start)))
        sums = [total(induced.kernel, plain, factor * start + s * step) for s, step in shifts]
        return np.subtract(*np.reshape(sums, (2, -1))) / (2 * STEP)

    def by_autodiff(activation):
        gradient = jax.jit(jax.grad(lambda at: total(induced.kernel_fn, activation, at)))
        return lambda factor: gradient(jnp.array(factor * start))

    compare(label, by_differences, by_autodiff(plain), by_autodiff(closed))


ROWS = {
    "smooth": lambda label: values(label, "erf", normal(200), 1.5),
    "kinked": lambda label: values(label, "relu", normal(200), 2.0),
    "unscaled": lambda label: values(label, "relu", load_wine().data[:100], 2.0),
    "oscillating": lambda label: values(label, "sin", normal(20), 1e4),
    "gradient": lambda label: gradients(label, "erf", normal(30)),
    "gradient-200": lambda label: gradients(label, "erf", normal(200)),
    "parameter": lambda label: gradients(label, "leaky_relu", normal(30), slope=0.2),
}

if __name__ == "__main__":
    jax.config.update("jax_enable_compilation_cache", False)
    with jax.enable_x64(True):
        for row in chosen(ROWS):
            jax.clear_caches()
            ROWS[row](row)
