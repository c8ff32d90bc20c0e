"""A Bayesian network: fitted by NUTS, then predicting on new rows."""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS, Predictive

import induced

rng = np.random.default_rng(0)
x = rng.uniform(-2, 2, (40, 1))
y = np.sin(2 * x[:, 0]) + rng.normal(0, 0.1, 40)

net = induced.network("mlp", depth=2, width=8, activation="tanh", cb=1.0)


def model(x, y=None):
    cw = numpyro.sample("cw", dist.LogNormal(1.0, 0.5))
    f = net.replace(cw=cw).model(x)
    numpyro.sample("y", dist.Normal(f[:, 0], 0.1), obs=y)


mcmc = MCMC(NUTS(model, max_tree_depth=8), num_warmup=300, num_samples=300, progress_bar=False)
mcmc.run(jax.random.key(0), x, y)

new = np.linspace(-1.5, 1.5, 5).reshape(-1, 1)
f = Predictive(model, mcmc.get_samples(), return_sites=["f"])(jax.random.key(1), new)["f"][..., 0]
for at, mean, std in zip(new[:, 0], f.mean(axis=0), f.std(axis=0)):
    print(f"x = {at:5.2f}: f = {mean:5.2f} +- {std:.2f}, truth {np.sin(2 * at):5.2f}")
assert np.abs(f.mean(axis=0) - np.sin(2 * new[:, 0])).max() < 0.2
