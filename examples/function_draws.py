"""Functions drawn from the prior, on a line, for each activation. Writes function_draws.png.

Name activations on the command line to see only those.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np

import induced

ALL = "tanh relu gelu sin perceptron sigmoid erf swish mish softplus elu selu leaky_relu abs linear"
names = sys.argv[1:] or ALL.split()
x = np.linspace(-3, 3, 200).reshape(-1, 1)

columns = min(len(names), 5)
rows = -(-len(names) // columns)
figure, panels = plt.subplots(
    rows, columns, figsize=(2.2 * columns, 2.1 * rows), squeeze=False, layout="constrained"
)
for name, panel in zip(names, panels.flat):
    net = induced.network("mlp", depth=4, width=128, activation=name, cw=2.0, cb=0.1)
    f = induced.sample(net, x, draws=5)["prior_predictive"]["f"]
    panel.plot(x, f.sel(chain=0, neuron=0).T, linewidth=1)
    panel.set(title=name, xlabel="x")
panels[0, 0].set_ylabel("f(x)")
figure.savefig("function_draws.png", dpi=90)
print("Wrote function_draws.png")
