"""`empirical_ntk` beside torch.func's Jacobian contraction, and its memory on a large model.

With --dense, the large model is also run with weights whose gradients cannot be factored.
"""

import sys
import time

import numpy as np
import torch
from _timing import peak_memory
from torch import nn

import induced


def mlp(features, width, outputs):
    hidden = nn.Linear(features, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()
    return nn.Sequential(*hidden, nn.Linear(width, outputs))


def cnn(outputs):
    hidden = nn.Conv2d(3, 16, 3), nn.ReLU(), nn.Conv2d(16, 32, 3), nn.ReLU()
    return nn.Sequential(*hidden, nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(128, outputs))


class ByMatmul(nn.Linear):
    def forward(self, x):
        return x @ self.weight.T + self.bias


def by_contraction(model, x):
    values = {path: parameter.detach() for path, parameter in model.named_parameters()}

    def f(values, row):
        return torch.func.functional_call(model, values, row[None])[0]

    parts = torch.func.vmap(torch.func.jacrev(f), (None, 0))(values, x).values()
    return sum(j.flatten(1) @ j.flatten(1).T / j.shape[1] for j in parts).numpy()


def compare(label, model, x):
    calls = lambda: induced.empirical_ntk(model, x).to_numpy(), lambda: by_contraction(model, x)
    ours, theirs = (call() for call in calls)
    took = np.zeros((3, 2, 2))
    for round_, which in np.ndindex(3, 2):
        started = np.array([time.perf_counter(), time.process_time()])
        calls[which]()
        took[round_, which] = [time.perf_counter(), time.process_time()] - started
    own, baseline = np.median(took, axis=0)
    wall, cpu = baseline / own
    gap = np.abs(ours - theirs).max() / theirs.max()
    print(
        f"{label}: {own[0]:.2f} s, {wall:.1f} times as fast ({cpu:.1f} by CPU time), gap {gap:.0e}"
    )


def memory(label, model):
    x, started = torch.randn(1000, 20), time.perf_counter()
    peak = peak_memory(lambda: induced.empirical_ntk(model, x))
    size, took = sum(p.numel() for p in model.parameters()), time.perf_counter() - started
    print(f"{label}, 1,000 rows, {size:,} parameters: {took:.1f} s, {peak / 1e9:.2f} GB in all")


if __name__ == "__main__":
    torch.manual_seed(0)
    large = mlp(20, 1000, 1)
    memory("MLP", large)
    if "--dense" in sys.argv:
        large[2] = ByMatmul(1000, 1000)
        memory("MLP with whole gradients", large)
    compare("MLP, 200 rows, 4 outputs", mlp(64, 256, 4), torch.randn(200, 64))
    for rows, outputs in ((200, 1), (1000, 1), (200, 10)):
        compare(
            f"CNN, {rows:,} rows, {outputs} outputs", cnn(outputs), torch.randn(rows, 3, 16, 16)
        )
