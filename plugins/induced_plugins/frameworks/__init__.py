"""The libraries of modules that ship with `induced`. None is imported until its user has."""

import importlib
from typing import Any

from induced import Framework
from induced_plugins.frameworks.flax_prior_code import prior_code as flax_code
from induced_plugins.frameworks.pytorch.prior_code import prior_code as torch_code


def _framework(module: str, own_module: str, adapter: str, prior_code: Any = None) -> Framework:
    def load() -> Any:
        return getattr(importlib.import_module(f"{__name__}.{own_module}"), adapter)

    return Framework(module, load, prior_code)


FRAMEWORKS = {
    "torch": _framework("torch", "pytorch.adapter", "Torch", torch_code),
    "flax_nnx": _framework("flax.nnx", "flax_nnx", "NNX", flax_code),
    "flax_linen": _framework("flax.linen", "flax_linen", "Linen"),
    "equinox": _framework("equinox", "equinox_module", "Equinox"),
}
