"""Critical starts that differ in their Jacobian's spectrum. Writes jacobian_spectra.png.

After Pennington, Schoenholz and Ganguli, "Resurrecting the sigmoid in deep learning through
dynamical isometry", 2017. Through m layers, the variance of the squared singular values over their
squared mean is 2m for Gaussian ReLU and m for orthogonal ReLU. Orthogonal tanh at a small variance
keeps it near 0. So does a mirrored ReLU on the half of the directions that its pairs can take.
"""

import matplotlib.pyplot as plt
import numpy as np

import induced

LAYERS, WIDTH = 6, 128
x = np.full((1, 4), 0.1)
starts = [("gaussian", "relu", 2), ("orthogonal", "relu", 2), ("orthogonal", "tanh", 1)]
figure, panel = plt.subplots(figsize=(6, 4), layout="constrained")
by_draws, by_formula = [], []
for prior, activation, cw in [*starts, ("mirrored", "relu", 2)]:
    options = {"prior": prior, "activation": activation, "cw": cw}
    net = induced.network("mlp", depth=LAYERS + 2, width=WIDTH, **options)
    found = induced.jacobian_spectrum(net, x, draws=8).isel(input=0)
    squares = found["singular_values"] ** 2
    by_draws.append((squares.var("index") / squares.mean("index") ** 2).mean().item())
    by_formula.append((found["theory_variance"] / found["theory_mean"] ** 2).item())
    label = f"{prior} {activation}"
    panel.semilogy(found["singular_values"].median("draw"), label=label)
    print(f"{label}: relative variance {by_draws[-1]:.3g}, and {by_formula[-1]:.3g} by formula")
panel.set(xlabel="index", ylabel="singular value", ylim=(1e-6, 20), title=f"{LAYERS} layers")
panel.legend()
figure.savefig("jacobian_spectra.png", dpi=90)
