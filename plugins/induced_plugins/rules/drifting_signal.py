"""A signal whose size at the start depends on the size of the model."""

from collections.abc import Iterator

from induced import Finding, Profile, Rule
from induced_plugins.rules.shared import symptoms
from induced_plugins.rules.shared.growing import as_power, at_layer, name_of, off_layers
from induced_plugins.rules.shared.wording import and_others

EXPLANATION = """
`induced.scaling` finds that a layer's output at the start grows with the size of the model, or that
a hidden layer's shrinks. A larger model then starts somewhere else than the one that you tuned.

The usual causes are a standard deviation that is fixed whatever the width, such as 0.02; Xavier's
rule in a first layer; and residual branches that are not made smaller as blocks are added.
`at(size)` corrects the starting values. Under Adam it lets one that is too small grow at first.

Ignore it if you will train only at the sizes that were measured, and tune each by itself.
"""


def find(profile: Profile) -> Iterator[Finding]:
    growth = profile.growth
    assert growth
    growing = off_layers(growth, "signal", growth.LIMIT)
    # Outputs and branches may rightly start ever smaller, and so may biases, as PyTorch's do.
    shrinking = off_layers(growth, "unbiased", -growth.LIMIT).query("is_hidden and on_route")
    for off, column, verb in ((growing, "signal", "grow"), (shrinking, "unbiased", "shrink")):
        if len(off):
            row = off.iloc[0]
            message = (
                f"At the start, the activations of {name_of(row)} {verb} "
                f"{as_power(growth, row, column)}.{and_others(len(off), 'layer')}"
            )
            yield at_layer(row, "drifting_signal", message, row[column])


RULE = Rule(find, needs=("growth",), symptoms=(symptoms.BY_SIZE,), explanation=EXPLANATION)
