"""Asking what a value is, without waiting for a library that its owner has not imported."""

import sys
from typing import Any


def is_instance(value: Any, dotted_class: str) -> bool:
    """Nothing can be of a class whose module has not been imported."""
    module, _, name = dotted_class.rpartition(".")
    return isinstance(value, getattr(sys.modules.get(module), name, ()))
