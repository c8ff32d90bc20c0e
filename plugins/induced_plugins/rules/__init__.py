"""The rules that ship with `induced`. Each file holds all that is known about one finding."""

import importlib

# Causes before consequences, which is the order of a verdict's findings.
_CODES = (
    "uninitialised",
    "no_targets",
    "not_finite",
    "no_gradient",
    "symmetric",
    "input_scale",
    "vanishing",
    "exploding",
    "ordered",
    "vanishing_gradients",
    "exploding_gradients",
    "chaotic",
    "saturated",
    "overconfident",
    "too_narrow",
    "dead",
    "unseen",
    "slow",
    "unreliable",
)
RULES = {code: importlib.import_module(f"{__name__}.{code}").RULE for code in _CODES}
