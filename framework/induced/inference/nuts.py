"""NumPyro's NUTS, one step at a time.

`MCMC.run` without a progress bar is one compiled loop, during which Python hears no Ctrl-C.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.infer import NUTS, init_to_sample

from induced.core.errors import InducedError
from induced.core.progress import progress_bar

Groups = dict[str, dict[str, Any]]


def run_nuts(
    model: Callable[..., None],
    arguments: tuple[Any, ...],
    record: Callable[[jax.Array, Any], Groups],
    key: jax.Array,
    *,
    chains: int,
    warmup: int,
    draws: int,
    target_accept: float,
    progress: bool | None,
) -> Groups:
    """`record(key, latent)` of each draw, and "sample_stats", with the axes (chain, draw, ...)."""
    kernel = NUTS(model, target_accept_prob=target_accept, init_strategy=init_to_sample)
    first, later = jax.random.split(key)
    try:
        state = kernel.init(jax.random.split(first, chains), warmup, None, arguments, {})
    except RuntimeError as error:
        if "initial parameters" not in str(error):
            raise
        raise InducedError(
            "Networks drawn from this prior overflow on x, so NUTS has nowhere to start. "
            "Standardise x, and see induced.diagnose."
        ) from error
    constrain = kernel.postprocess_fn(arguments, {})
    step = jax.jit(lambda state: kernel.sample(state, arguments, {}))

    @jax.jit
    def recorded(state: Any, draw: int) -> Groups:
        keys = jax.random.split(jax.random.fold_in(later, draw), chains)
        # A chain at a time, so that the hidden layers of all are never held together.
        groups: Groups = jax.lax.map(lambda one: record(one[0], constrain(one[1])), (keys, state.z))
        return groups | {"sample_stats": _statistics(state)}

    kept = []
    with progress_bar(progress, iterable=range(-warmup, draws), desc="NUTS", unit="step") as bar:
        for draw in bar:
            state = step(state)
            if draw >= 0:
                kept.append(jax.tree.map(np.array, recorded(state, draw)))
            else:
                state.i.block_until_ready()  # or steps would queue up, and delay a Ctrl-C
    groups: Groups = jax.tree.map(lambda *each: np.stack(each, axis=1), *kept)
    return groups


def _statistics(state: Any) -> dict[str, jax.Array]:
    """Under ArviZ's names."""
    return {
        "diverging": state.diverging,
        "energy": state.energy,
        "lp": -state.potential_energy,
        "acceptance_rate": state.accept_prob,
        "step_size": state.adapt_state.step_size,
        "n_steps": state.num_steps,
        "tree_depth": jnp.frexp(state.num_steps.astype(float))[1],
    }
