"""A multilayer perceptron of gated linear units."""

from typing import Any

import induced
from induced import Dense, Input, Pointwise, Product, Serial, Tap
from induced_plugins.architectures.parts import PriorFamily


def glu(
    *,
    depth: int = 4,
    width: int = 256,
    outputs: int = 1,
    activation: induced.Activation,
    prior: PriorFamily,
    cw: Any,
    cb: Any,
) -> induced.Layer:
    """`depth - 1` hidden layers activation(gate(s)) * up(s), and a Dense that reads out.

    A list of cw has one entry for each affine map (gate, up, gate, up, ..., readout), or one for
    each layer, which its gate and up share.
    """
    cw, cb = (
        [v[i // 2] for i in range(2 * depth - 1)] if isinstance(v, list) and len(v) == depth else v
        for v in (cw, cb)
    )
    *hidden, last = induced.priors(prior, cw, cb, 2 * depth - 1)
    if last.pairs_neurons:
        raise induced.InducedError(
            "A gate multiplies two signals, so neurons in opposite pairs do not make a glu linear. "
            "Choose another prior, such as 'orthogonal'."
        )

    def block(gate: induced.Prior, up: induced.Prior) -> induced.Layer:
        opened = Serial(Dense(width, gate, "gate"), Pointwise(activation))
        return Serial(Product(opened, Dense(width, up, "up")), Tap())

    return Serial(
        Input("input", "feature"),
        induced.stack(map(block, hidden[::2], hidden[1::2])),
        Dense(outputs, last),
        Tap(),
    )
