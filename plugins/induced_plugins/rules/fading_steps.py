"""Layers that cease to move as the model grows."""

from collections.abc import Iterator

from induced import Finding, Profile, Rule
from induced_plugins.rules.shared import growing, symptoms
from induced_plugins.rules.shared.growing import at_layer

EXPLANATION = """
`induced.scaling` finds that the first steps change a layer by less, the larger the model is. A
large model then keeps the random features that it started with, and learns as a kernel method does.

The usual causes are one rate that is lowered for all layers as the width grows, plain SGD on an
input layer, and an epsilon that is no longer small beside the gradients. `at(size)` gives each
parameter its own rate.

Ignore it if you want that regime, as in a study of the neural tangent kernel.
"""

# Under a correct rule, a step that does not line up with its signal at all still fades as the root
# of the width. So that much of a weight's own effect is no fault.
_OWN_LIMIT = -0.75


def find(profile: Profile) -> Iterator[Finding]:
    growth = profile.growth
    assert growth
    # One of ever more blocks rightly does ever less.
    off = growing.off_layers(growth, "step", -growth.LIMIT)
    off = off.query("(is_hidden or is_readout) and not is_repeated")
    own = growing.off_parameters(growth, _OWN_LIMIT).query("role == 'weight'")
    if len(off) or len(own):
        row, message, power = growing.first_change(growth, off, own, "shrinks")
        yield at_layer(row, "fading_steps", message, power)


RULE = Rule(find, needs=("growth",), symptoms=(symptoms.BY_SIZE,), explanation=EXPLANATION)
