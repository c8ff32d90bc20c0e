"""The profile: all that was measured of a start, as plain data."""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from induced.graph.paths import owner

# The columns of `Profile.signals`, with the value that stands where there is nothing to say.
SIGNAL_COLUMNS: dict[str, Any] = {
    "path": "",  # of the module, or for a nameless sum that of the last layer that adds to it
    "site": "",  # its name in a run
    "layer": 1,  # its place in `layers`, from 1
    "is_listed": True,  # it has a row of its own there
    "is_judged": True,  # it lies inside `only`
    "kind": "map",
    "weights": (),  # the paths of its parameters
    "fed_by": (),  # the positions of the nearest layers before it
    "neurons": 0,
    "log_variance": math.nan,  # of the mean square
    "log_distance": math.nan,  # of |z - z'|^2 / (|z|^2 + |z'|^2) between inputs
    "log_angle": math.nan,  # of 1 less the cosine between inputs
    "log_gradient": math.nan,  # of its squared norm, once zero weights have taken their first step
    "log_first_gradient": math.nan,  # the same before that step
    "log_memory": math.nan,  # of the squared gradient at the first position over that at the last
    "is_finite": True,
    "gradient_is_finite": True,
    "feeds_norm": False,  # it reaches a normalisation with no weights between
    "after_norm": False,  # there is one on the step to it along its route
    "after_pooling": False,  # that step pools, selects or marks positions
    "flat": math.nan,  # the share of its entries at which the next activation is flat
    "flat_at_both_ends": math.nan,
    "offset": math.nan,  # the square of that activation's value at 0 over its slope
    "one_hot": math.nan,  # of the attention whose scores it feeds: 0 if even, 1 if one-hot
    "attention": "",  # the path of that attention
    "copies": 0.0,  # the share of its neurons that repeat another and will go on doing so
    "dead": 0.0,  # the share of draws in which the signal is lost here or before
    "fluctuation": math.nan,  # the standard deviation of log variance over draws
}
PARAMETER_COLUMNS: dict[str, Any] = {
    "shape": (),
    "mean": 0.0,
    "std": math.nan,
    "gradient": math.nan,  # its root mean square
    "trainable": True,
    "ties": (),  # its other paths
    "role": "other",
    "fan_in": 0,
    "not_finite": 0,  # entries
    "uninitialised": False,
    "learning": "",  # one of LEARNING
    "layer": 1,
    "judged": True,
}
LEARNING = {
    "now": "it has a gradient",
    "after a step": "it has one once the zero weights after it have moved",
    "frozen": "it is not trainable, or lies outside `only`",
    "zero factors": "zeros keep its gradient at 0, and no step moves them",
    "cut off": "no gradient can pass from the output to it",
    "never used": "the model does not use it, whatever the batch",
    "unregistered": "the model uses it but does not list it",
    "other output": "it feeds f, but only another output gives it a gradient",
    "not reached": "this batch does not reach it",
}


def table(
    rows: list[dict[str, Any]], columns: Mapping[str, Any], index: Any = None
) -> pd.DataFrame:
    data = {name: [row.get(name, blank) for row in rows] for name, blank in columns.items()}
    kinds = {name: type(blank) for name, blank in columns.items() if isinstance(blank, int | float)}
    typed = {name: np.array(v, kinds[name]) if name in kinds else v for name, v in data.items()}
    return pd.DataFrame(typed, index)


class Loss(NamedTuple):
    """The first loss, beside that of a constant guess. NaN stands for what is not known."""

    likelihood: str  # empty where only the model knows what its loss is
    first: float
    constant: float  # of even odds, or of y's mean
    targets: str  # in words: what it was measured against
    excess: float = math.nan  # over outputs of 0; for squared errors, the logarithm of their ratio
    has_targets: bool = True  # some label counts

    @property
    def in_words(self) -> str:
        if math.isnan(self.constant):
            return f"The model's own loss is {self.first:.3g}."
        return f"The first loss is {self.first:.3g}, and a constant guess has {self.constant:.3g}."


@dataclass(frozen=True, kw_only=True)
class Advice:
    """The lines that mend a model, in the words that suit its kind."""

    variable: str = "model"
    arguments: str = "x"  # those that the model was examined with
    is_mutable: bool = False
    standardise: str = ""  # for an x that is far from the scale of 1; else empty

    def tune(self) -> str:
        if self.is_mutable:  # a copy would be unknown to an optimiser that is already made
            return f"induced.tune({self.variable}, {self.arguments}, inplace=True)"
        return f"{self.variable} = induced.tune({self.variable}, {self.arguments})"

    def rescale(self, log_gain: float, layers: int, whose: str = "each hidden layer's") -> str:
        """For a variance that changes by exp(log_gain) over so many layers."""
        return self.tune()

    def recentre(self) -> str:
        """For a layer whose output is large, and mostly the same for all inputs."""
        return self.tune()

    def restart(self) -> str:
        """For a start that needs another kind of weights, not another scale."""
        return self.tune()

    def soften(self) -> str:
        """For outputs that are too confident."""
        return self.tune()

    def expose(self) -> str:
        """For a model that is mostly unseen."""
        return "# give a batch that reaches the rest, or name the part to judge with only="

    def widen(self, factor: int) -> str:
        return f"width *= {factor}  # of the hidden layers, in your model"

    def draw_more(self, draws: int) -> str:
        return f"induced.diagnose({self.variable}, {self.arguments}, draws={draws})"


@dataclass(frozen=True, eq=False, repr=False)
class Profile:
    """What was measured of a start, whatever its library. A check reads this and nothing else.

    `layers` and `parameters` are tables by path. `signals` is the finer table behind `layers`,
    by position and in logarithms, with the nameless sums of residual connections too. `routes`
    lists positions in it: the way from the input to f first, then those from other inputs,
    through long branches and to other outputs.
    """

    signals: pd.DataFrame
    routes: tuple[tuple[int, ...], ...]
    list_parameters: Callable[[], pd.DataFrame]
    has_values: bool  # parameters were measured, and are not only described by their priors
    draws: int = 1
    rows: int = 1
    averages_draws: bool = False  # figures are means over draws, which rare draws can carry
    loss: Loss | None = None
    unseen_share: float = 0.0  # of the parameters
    notes: tuple[str, ...] = ()  # what was not seen or not checked
    sources: Mapping[str, str] = field(default_factory=dict)  # "theory", "draws" or "values"
    why_draws: str | None = None  # the reason that theory gave
    advice: Advice = field(default_factory=Advice)

    # Signals or steps that differ 100-fold are more than one learning rate can serve.
    HEALTHY_GAIN: ClassVar = 1e4
    # A typical draw then has a third of the mean variance, and one in twenty is off 20-fold.
    HEALTHY_FLUCTUATION: ClassVar = 1.5

    @property
    def judges_outputs(self) -> bool:
        """Whether the loss says if the outputs are too large."""
        return self.loss is not None and not math.isnan(self.loss.excess)

    @functools.cached_property
    def parameters(self) -> pd.DataFrame:
        return self.list_parameters().rename_axis("path")

    @functools.cached_property
    def layers(self) -> pd.DataFrame:
        signals = self.signals.assign(on_route=self.signals.index.isin(self.routes[0]))
        listed = signals[signals["is_listed"]]
        call = listed.groupby("path").cumcount() + 1
        paths = [path if n == 1 else f"{path}#{n}" for path, n in zip(listed["path"], call)]
        logs = {
            "variance": "log_variance",
            "distance": "log_distance",
            "gradient": "log_first_gradient",
        }
        with np.errstate(over="ignore"):
            columns = {name: np.exp(listed[log].to_numpy()) for name, log in logs.items()}
        for name in ("fluctuation", "dead", "flat", "one_hot", "kind", "on_route"):
            columns[name] = listed[name].to_numpy()
        names = signals["path"].to_numpy()
        columns["fed_by"] = [tuple(dict.fromkeys(names[list(at)])) for at in listed["fed_by"]]
        columns["held_by"] = [owner(path) for path in listed["path"]]
        return pd.DataFrame(columns, pd.Index(paths, name="path"))

    @functools.cached_property
    def columns(self) -> dict[str, Any]:
        """`signals` as arrays, which are quicker to index."""
        return {name: column.to_numpy() for name, column in self.signals.items()}
