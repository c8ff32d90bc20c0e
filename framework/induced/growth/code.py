"""A correction as Python that does not import induced. `Scaling.at` runs this very text."""

import inspect
import textwrap
from typing import Any

from induced.adapters.adapter import Adapter
from induced.growth.correction import Correction
from induced.growth.matching import matches

_TEMPLATE = '''\
import re

import numpy as np

BASE = {base!r}  # the size at which the rate was tuned

# The starting value, the rate and epsilon are multiplied by size / BASE to these powers. In a
# pattern, * stands for a number, and the slice takes some of its matches in their order.
POWERS = [
{rows}
]


{matches}

def scaled(model, optimizer, size):
    """For a new model and optimiser of this size, before any step and before any scheduler."""

    def result():
        return model

{access}
{optimiser}
    starts, factors = {{}}, dict.fromkeys(shapes, (1.0, 1.0))
    for pattern, part, *powers in POWERS:
        if not matches(shapes, pattern, slice(None)) and size != BASE:
            raise ValueError(f"Nothing was changed: model has no parameter like {{pattern}}.")
        for path in matches(shapes, pattern, part):
            starts[path], *factors[path] = ((size / BASE) ** power for power in powers)
    optimizer = regrouped(model, optimizer, factors)
    for path, factor in starts.items():
        if factor != 1:
            write(path, read(path) * factor)
    return result(), optimizer


# model, optimizer = scaled(*build(size), size)
'''


def as_code(correction: Correction, base: Any, kind: type[Adapter]) -> str:
    rows = (
        f"    ({group.pattern!r}, slice({', '.join(map(repr, group.part))}), "
        f"{powers.start}, {powers.rate}, {powers.epsilon}),"
        for group, powers in correction.items()
    )
    source = inspect.getsource(matches)
    access, optimiser = (
        textwrap.indent(code.replace("\n\n\n", "\n\n"), "    ")
        for code in (kind.access_code, kind.optimiser_code)
    )
    return _TEMPLATE.format(
        base=base,
        rows="\n".join(rows),
        matches="def matches(paths, pattern, part):\n" + source.partition("\n")[2],
        access=access,
        optimiser=optimiser,
    )


def run_code(code: str, model: Any, optimizer: Any, size: Any) -> tuple[Any, Any]:
    names: dict[str, Any] = {}
    exec(compile(code, "<Scaling.code>", "exec"), names)
    model, optimizer = names["scaled"](model, optimizer, size)
    return model, optimizer
