"""The NTK of a deep ReLU network is random, however wide. Writes ntk_variance.png.

After Hanin and Nica, "Finite Depth and Width Corrections to the Neural Tangent Kernel", 2019. On
the diagonal, E[NTK^2] / E[NTK]^2 grows as exp(5 beta), up to a factor that changes more slowly.
beta is the sum of 1 / width over the hidden layers.

With no biases, the NTK is a sum over the layers, and the term of each is a product of independent
factors. A pair of terms has 1 + 5 / width for each hidden layer that both pass in the same
direction, and about 1 + 1 / width for each layer between them. That gives the curve.
"""

import matplotlib.pyplot as plt
import numpy as np

import induced

x = np.ones((1, 4))
shapes = [(2, 40), (3, 24), (4, 20)]  # (depth, width)
beta, drawn, expected = np.zeros((3, len(shapes)))
for i, (depth, width) in enumerate(shapes):
    net = induced.network("mlp", depth=depth, width=width, activation="relu", cw=2.0)
    ntk = induced.ntk(net, x, method="draws", draws=800)
    beta[i], drawn[i] = (depth - 1) / width, 1 + (ntk["sd"] / ntk).item() ** 2
    apart = np.abs(np.subtract.outer(range(depth), range(depth)))
    expected[i] = np.mean((1 + 5 / width) ** (depth - 1 - apart) * (1 + 1 / width) ** apart)

figure, panel = plt.subplots(figsize=(6, 4), layout="constrained")
panel.semilogy(beta, drawn, "o", label="draws")
panel.semilogy(beta, expected, label="sum over pairs of layers")
panel.semilogy(beta, np.exp(5 * beta), ":", label="exp(5 beta)")
panel.set(xlabel="beta = hidden layers / width", ylabel="E[NTK²] / E[NTK]²")
panel.legend()
figure.savefig("ntk_variance.png", dpi=90)
rate = np.polyfit(beta, np.log(drawn), 1)[0]
print(f"E[NTK^2] / E[NTK]^2 grows as exp({rate:.1f} beta): {drawn.round(2)} at {beta.round(3)}.")
