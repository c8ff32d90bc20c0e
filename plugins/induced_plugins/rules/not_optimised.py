"""Parameters that the optimiser does not hold."""

from collections.abc import Iterator
from dataclasses import replace

from induced import Finding, Profile, Rule
from induced_plugins.rules.shared import symptoms
from induced_plugins.rules.shared.wording import (
    and_others,
    at_parameter,
    in_order,
)

EXPLANATION = """
A trainable parameter is in no optimiser, so it will never change. If the optimiser also holds
tensors that the model does not have, it was made for other parameters, and that is a fault.
Otherwise it is a risk.

The usual cause is an optimiser that was made before a layer was replaced, or before the model was
copied or mended. Make the optimiser last.

If the parameter is meant to stay fixed, freeze it. If another optimiser steps it, pass both in a
list.
"""


def find(profile: Profile) -> Iterator[Finding]:
    holding, table = profile.optimiser, profile.parameters
    assert holding is not None
    # With `step`, a parameter that has no gradient may belong to another step.
    learns = table["learning"].isin(("now", "after a step"))
    if paths := in_order(profile, table.index.isin(holding.lacking) & learns):
        message = f"The optimiser does not hold {paths[0]}.{and_others(len(paths), 'parameter')}"
        fix = "# hand it to the optimiser, or freeze it if it is meant to stay fixed"
        if holding.foreign:
            message += f" It holds {holding.foreign:,} tensors that the model does not have."
            fix = "# make the optimiser after the last change to the model, from model.parameters()"
        found = at_parameter(profile, paths[0], "not_optimised", message, len(paths), fix)
        yield replace(found, severity="fault" if holding.foreign else "risk")


RULE = Rule(
    find, needs=("optimiser",), symptoms=(symptoms.NO_FALL, symptoms.SLOW), explanation=EXPLANATION
)
