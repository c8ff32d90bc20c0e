"""`gaussian_process`: the Bayesian posterior of an infinitely wide network."""

from typing import Any

from induced.core import limits
from induced.core.checks import whole_number
from induced.core.errors import InducedError
from induced.inference.data import as_data, computed, is_lazy
from induced.inference.latent_process import LatentProcess, latent_process
from induced.inference.noise import no_noise, stated_noise
from induced.inference.regression import GaussianProcess, regression
from induced.inference.variances import names_to_learn
from induced.inference.workers import workers_for
from induced.networks.network import Network, require_network

# The most rows of an exact fit, and how many stand for more. Other likelihoods need many fits.
_OF_REGRESSION, _OF_OTHERS = (10_000, 2000), (5000, 1000)
_COPIES = 4  # times as many matrices as the full fit holds, but of the inducing rows' size


def gaussian_process(
    net: Network,
    x: Any,
    y: Any,
    noise: Any = None,
    learn: Any = (),
    likelihood: Any = "gaussian",
    inducing: int | None = None,
    client: Any = None,
) -> GaussianProcess | LatentProcess:
    """The network at infinite width, given y. It is computed in float64.

    y is (input,) or (input, neuron). Under the Gaussian likelihood the result is exact. `noise` is
    then a variance in y's units, which may be 0: a number, or one for each row or output. None
    learns one for each output. Any other `likelihood`, a name or a function of f, is
    approximated, by expectation propagation for classes and variationally for the rest, and its own
    parameters are learnt. Classes with a `noise` are fitted by a regression on their centred
    one-hot rows, which is quicker and gives no probabilities.

    `learn` lists any of "cw", "cb", "noise" and "features", a scale for each column of x. They are
    chosen to maximise the evidence.

    `inducing` is how many rows stand for a long table, which makes the result approximate. By
    default 2,000 stand for more than 10,000, or under other likelihoods 1,000 for more than 5,000.
    `inducing=len(x)` asks for the full fit. The workers of a Dask `client` share the rows of such a
    table, and for a lazy x so do those of the default client.

    A prior that can reach y is used as stated. Any other is shifted and scaled to it, and the
    result's `shift` and `scale` say how. All results are in y's units.
    """
    net, workers = require_network(net), workers_for(client, is_lazy(x))
    data = as_data(x, y, likelihood)
    names, noise = names_to_learn(learn, "features"), stated_noise(computed(noise), data)
    if "features" in names and net.root.takes_integers and data.inputs.values.dtype.kind in "iu":
        raise InducedError("This network reads x as whole numbers, so they cannot be scaled.")
    has_noise = noise is not None or "noise" in names
    if has_noise and not data.can_be_regressed:
        raise no_noise(data)
    if has_noise or data.likelihood.is_gaussian:
        inducing = _inducing(inducing, len(data.y), 3 if names else 2, *_OF_REGRESSION)
        return regression(net, data, noise, names, inducing, workers)
    if count := data.likelihood.class_count:
        data = data.for_outputs((data.outputs,))
    if data.classes is not None and len(data.classes) < (count or 2):
        raise InducedError(
            f"y holds only {', '.join(map(str, data.classes))}, so the other classes have no "
            "names. Give rows of each class."
        )
    inducing = _inducing(inducing, len(data.y), 2 * data.outputs + 4, *_OF_OTHERS)
    return latent_process(net, data, names, inducing, workers)


def _inducing(asked: int | None, rows: int, matrices: int, most: int, usual: int) -> int | None:
    """None for the full fit, which holds so many matrices of the kernel's size."""
    size = 8 * matrices * rows**2
    if asked is None:
        asked = rows if rows <= most and size <= limits.memory() else usual
    if (count := whole_number("inducing", asked)) >= rows:
        what = f"A Gaussian process on {rows:,} rows"
        limits.require_memory(what, size, "Give inducing, a smaller number of rows.")
        return None
    size = 8 * _COPIES * matrices * count**2
    limits.require_memory(f"A Gaussian process on {count:,} inducing rows", size, "Lower inducing.")
    return count
