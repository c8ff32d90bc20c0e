"""A 50 x 50 phase diagram of tanh in one call, beside a loop over its points."""

import time

import numpy as np

import induced

LOOPED = 100  # points, chosen at random; the loop's time is scaled up from them

cw, cb = np.meshgrid(np.linspace(0.5, 4, 50), np.linspace(0, 0.3, 50))
chosen = np.random.default_rng(0).choice(cw.size, LOOPED, replace=False)
induced.fixed_point("tanh", 3.0, 0.1)  # compiles


def timed(call):
    wall, cpu = time.perf_counter(), time.process_time()
    return call(), np.array([time.perf_counter() - wall, time.process_time() - cpu])


points, loop = timed(lambda: [induced.fixed_point("tanh", cw.flat[i], cb.flat[i]) for i in chosen])
for label in ("first call, which builds the tables", "second call"):
    grid, took = timed(lambda: induced.fixed_point("tanh", cw, cb))
    wall, cpu = loop * cw.size / LOOPED / took
    print(f"{label}: {took[0]:.2f} s, {wall:.0f} times as fast as the loop ({cpu:.0f} by CPU time)")
ours, theirs = np.reshape(grid, (6, -1))[:, chosen].T, np.array(points)
usable = np.isfinite(theirs) & (theirs != 0)
print(f"largest relative difference: {np.abs(ours[usable] / theirs[usable] - 1).max():.1e}")
