"""Is N(0, 1) on every weight a sensible prior for the diabetes table? Needs scikit-learn."""

import numpy as np
from sklearn.datasets import load_diabetes

import induced

x, y = load_diabetes(return_X_y=True, scaled=False)
x, y = (x - x.mean(axis=0)) / x.std(axis=0), (y - y.mean()) / y.std()

naive = induced.network("mlp", depth=4, width=50, activation="relu", weight_std=1, bias_std=1)
for label, net in (("N(0, 1)", naive), ("calibrated", induced.calibrate(naive, x, y))):
    f = induced.sample(net, x, draws=1000, seed=1)["prior_predictive"]["f"].to_numpy()[0, :, :, 0]
    low, high = np.quantile(f, [0.025, 0.975], axis=0)
    print(
        f"{label:10s}  sd of f {f.std():6.1f}"
        f"  a draw's variance / y's {np.median(f.var(axis=1)):9.2f}"
        f"  band covers {np.mean((low < y) & (y < high)):.0%} of y"
    )
