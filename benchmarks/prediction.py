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

FITS = [
    ("relu, defaults", "relu", ()),
    ("relu", "relu", ("cw", "cb")),
    ("erf", "erf", ("cw", "cb")),
]


def network(activation):
    return induced.network("mlp", depth=3, activation=activation, cb=0.1)


def rbf(x, y):
    kernel = ConstantKernel() * RBF(np.sqrt(x.shape[1])) + WhiteKernel(0.1)
    return GaussianProcessRegressor(kernel).fit(x, y)


def diabetes():
    """Five folds, so that each row is predicted once. induced gets y as it comes."""
    x, y = load_diabetes(return_X_y=True, scaled=False)
    found = {}
    for train, test in KFold(5, shuffle=True, random_state=0).split(x):
        z = StandardScaler().fit(x[train]).transform(x)
        centre, spread = y[train].mean(), y[train].std()
        mean, std = rbf(z[train], (y[train] - centre) / spread).predict(z[test], return_std=True)
        rows = {"RBF": centre + spread * np.array([mean, mean - 1.96 * std, mean + 1.96 * std])}
        for name, activation, learn in FITS:
            gp = induced.gaussian_process(network(activation), z[train], y[train], learn=learn)
            rows[name] = gp.predict(z[test])[["f_mean", "y_lower", "y_upper"]].to_array()[..., 0]
        for name, values in rows.items():
            found.setdefault(name, np.empty((3, len(y))))[:, test] = values
    for name, (mean, lower, upper) in found.items():
        rmse, coverage = np.sqrt(np.mean((mean - y) ** 2)), np.mean((lower < y) & (y < upper))
        print(f"diabetes  {name:14s} RMSE {rmse:.1f}  95% intervals cover {coverage:.1%}")


def digits():
    """Half of the images are learnt, by regression on centred one-hot labels."""
    x, y = load_digits(return_X_y=True)
    x, new, y, truth = train_test_split(x / 8 - 1, y, test_size=0.5, random_state=0, stratify=y)
    labels = {"RBF": rbf(x, np.eye(10)[y] - 0.1).predict(new).argmax(axis=1)}
    for name, activation, learn in FITS:
        learn = [*learn, "noise"]
        gp = induced.gaussian_process(network(activation), x, y, None, learn, "categorical")
        labels[name] = gp.predict(new)["label"].to_numpy()
    for name, label in labels.items():
        print(f"digits    {name:14s} accuracy {np.mean(label == truth):.1%} of {len(truth)}")


if __name__ == "__main__":
    diabetes()
    digits()
