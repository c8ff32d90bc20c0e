"""The libraries of modules that ship with `induced`. None is imported until its user has."""

import importlib
from typing import Any

from induced import Framework


def _framework(module: str, own_module: str, adapter: str) -> Framework:
    def load() -> Any:
        return getattr(importlib.import_module(f"{__name__}.{own_module}"), adapter)

    return Framework(module, load)


FRAMEWORKS = {
    "torch": _framework("torch", "pytorch.adapter", "Torch"),
    "flax_nnx": _framework("flax.nnx", "flax_nnx", "NNX"),
    "flax_linen": _framework("flax.linen", "flax_linen", "Linen"),
    "equinox": _framework("equinox", "equinox_module", "Equinox"),
}
