"""A residual network of dense blocks."""

from typing import Any

import induced
from induced import Dense, Input, Pointwise, Residual, Serial, Tap
from induced_plugins.architectures.parts import PriorFamily, optional_norm


def resnet(
    *,
    blocks: int = 10,
    width: int = 256,
    outputs: int = 1,
    skip: float = 1.0,
    branch: float = 1.0,
    norm: str | None = None,
    norm_eps: float = 1e-5,
    activation: induced.Activation,
    prior: PriorFamily,
    cw: Any,
    cb: Any,
) -> induced.Layer:
    """A Dense, then `blocks` times z <- skip z + branch Dense(activation(z)), then a readout
    Dense(activation(z)). Layer norm comes before each activation."""
    first, *inner, last = induced.priors(prior, cw, cb, blocks + 2)
    between = [*optional_norm(norm, norm_eps), Pointwise(activation)]
    scales = induced.real_number("skip", skip), induced.real_number("branch", branch)
    return Serial(
        Input("input", "feature"),
        Dense(width, first),
        Tap(),
        induced.stack(
            Serial(Residual(Serial(*between, Dense(width, each)), *scales), Tap()) for each in inner
        ),
        *between,
        Dense(outputs, last),
        Tap(),
    )
