"""`initialisers`: a start as code that runs without `induced`."""

from typing import Any

from induced.adapters.module import ModuleNetwork
from induced.adapters.origin import Origin
from induced.adapters.remedy import Remedy
from induced.graph.batch import Batch
from induced.measure.examination import Examination
from induced.tuning.module_code import module_code
from induced.tuning.modules import prior_as_remedies
from induced.tuning.network_code import network_code
from induced.tuning.tune import is_built, mend_module


def initialisers(
    model: Any,
    x: Any,
    y: Any = None,
    *,
    likelihood: str | None = None,
    only: Any = None,
    seed: int = 0,
) -> str:
    """Python source that initialises a variable named `model`, without importing `induced`.

    For a module or a factory, it does what `tune` does with the same arguments, in the model's own
    library. For a network, it draws from the prior that the network has, so tune that first.
    The code checks the model's parameters before it changes any.
    """
    if is_built(model):
        return network_code(model, x)
    asked = Examination(x, y, likelihood, only, seed=seed)
    new = () if isinstance(model, ModuleNetwork) else mend_module(model, asked).remedies
    return remedies_as_code(model, asked, new)


def remedies_as_code(model: Any, asked: Examination, new: tuple[Remedy, ...]) -> str:
    """What has been done to the user's own module, then a network's prior or the new remedies."""
    batch = Batch.of(asked.x)
    origin = model.origin if isinstance(model, ModuleNetwork) else Origin(model)
    if isinstance(model, ModuleNetwork):
        new = () if origin.is_factory else prior_as_remedies(model, batch)
    return module_code(origin, batch, origin.remedies + new, asked.seed)
