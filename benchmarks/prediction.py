"""Test error, coverage and accuracy of `gaussian_process`, beside an RBF Gaussian process.

Both maximise the evidence. No figure here depends on a clock.
"""

import numpy as np
from sklearn.datasets import load_diabetes, load_digits
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel
from sklearn.model_selection import KFold, train_test_split
from sklearn.preprocessing import StandardScaler

import induced

LEARN = ("cw", "cb", "noise")


def network(activation):
    return induced.network("mlp", depth=3, activation=activation, cb=0.1)


def rbf(x, y):
    kernel = ConstantKernel() * RBF(np.sqrt(x.shape[1])) + WhiteKernel(0.1)
    return GaussianProcessRegressor(kernel).fit(x, y)


def diabetes():
    """Five folds, so that each row is predicted once."""
    x, y = load_diabetes(return_X_y=True, scaled=False)
    found = {name: np.empty((2, len(y))) for name in ("relu", "erf", "RBF")}
    for train, test in KFold(5, shuffle=True, random_state=0).split(x):
        z = StandardScaler().fit(x[train]).transform(x)
        target = (y - y[train].mean()) / y[train].std()
        for name, result in found.items():
            if name == "RBF":
                mean, std = rbf(z[train], target[train]).predict(z[test], return_std=True)
            else:
                gp = induced.gaussian_process(network(name), z[train], target[train], learn=LEARN)
                f = gp.predict(z[test])
                mean, std = f["f_mean"][:, 0], np.sqrt(f["f_variance"] + gp.noise)
            result[:, test] = y[train].std() * np.array([mean - target[test], std])
    for name, (error, std) in found.items():
        rmse, coverage = np.sqrt(np.mean(error**2)), np.mean(np.abs(error) < 1.96 * std)
        print(f"diabetes  {name:5s} RMSE {rmse:.1f}  95% intervals cover {coverage:.1%}")


def digits():
    """Half of the images are learnt, by regression on centred one-hot labels."""
    x, y = load_digits(return_X_y=True)
    x, new, y, truth = train_test_split(x / 8 - 1, y, test_size=0.5, random_state=0, stratify=y)
    labels = {"RBF": rbf(x, np.eye(10)[y] - 0.1).predict(new).argmax(axis=1)}
    for name in ("relu", "erf"):
        gp = induced.gaussian_process(network(name), x, y, learn=LEARN, likelihood="categorical")
        labels[name] = gp.predict(new)["label"].to_numpy()
    for name, label in labels.items():
        print(f"digits    {name:5s} accuracy {np.mean(label == truth):.1%} of {len(truth)}")


if __name__ == "__main__":
    diabetes()
    digits()
