"""First steps that do more, the larger the model is."""

import math
from collections.abc import Iterator

from induced import Finding, Profile, Rule
from induced_plugins.rules.shared import growing, symptoms
from induced_plugins.rules.shared.growing import at_layer
from induced_plugins.rules.shared.wording import and_others, at_output

EXPLANATION = """
`induced.scaling` finds that the first steps change a layer's output by more, the larger the model
is. The rate that suits the small model is then too high for the large one.

This is what an ordinary model does under one rate for all its layers. A wide layer sums over more
weights that have all moved the same way, and a deep model sums over more blocks. `at(size)` gives
each parameter its own rate. For a `mup` model, use `MuAdam` or `MuSGD`.

It is only a note where nothing but the output grows, by following the hidden layers, and the
optimiser normalises its steps as Adam does. A smaller readout would stop that, but trains worse.

Ignore it if you will tune the rate again at the large size.
"""

# Of a layer's whole change. A bias before batch norm has nothing but rounding for its gradient.
_NEGLIGIBLE = math.log(1e-3)


def find(profile: Profile) -> Iterator[Finding]:
    growth = profile.growth
    assert growth and profile.optimiser
    off = growing.off_layers(growth, "step", growth.LIMIT)
    own = growing.off_parameters(growth, growth.LIMIT)
    whole = growth.layers["log_step"][own["acts_in"]].to_numpy()
    own = own[~(own["log_own"] < whole + _NEGLIGIBLE)]
    if off.empty and own.empty:
        if growth.broke_at is not None:
            message = f"The first steps are finite at size {growth.sizes[0]}, and not at size "
            message += f"{growth.broke_at}."
            yield at_output(profile, "growing_steps", message, math.inf, growing.FIX)
        return
    row, message, power = growing.first_change(growth, off, own, "grows")
    others = and_others(len({*off.index, *own["acts_in"]}), "layer")
    # Changes that line up with a readout of the usual size add up to the root of the width.
    only_follows = own.empty and off["is_readout"].all() and off["step"].max() < 0.5 + growth.LIMIT
    is_by_width = not growth.layers["is_repeated"].any() and growth.broke_at is None
    is_mild = only_follows and is_by_width and profile.optimiser.normalises
    yield at_layer(row, "growing_steps", message + others, power, "note" if is_mild else None)


RULE = Rule(find, needs=("growth",), symptoms=(symptoms.BY_SIZE,), explanation=EXPLANATION)
