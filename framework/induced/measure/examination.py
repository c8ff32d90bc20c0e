"""What a model is examined with."""

from dataclasses import dataclass
from typing import Any

from induced.core import limits
from induced.core.checks import checked_seed, whole_number
from induced.core.errors import InducedError
from induced.measure.loss import checked_likelihood


@dataclass(frozen=True)
class Examination:
    """The arguments of `diagnose`, checked but for x and y."""

    x: Any
    y: Any = None
    likelihood: str | None = None
    only: Any = None
    draws: int | None = None
    seed: int = 0
    rows: int | None = None
    progress: bool | None = None

    def __post_init__(self) -> None:
        if isinstance(self.y, int | float):
            raise InducedError(
                f"y must hold a target for each row, got {self.y!r}. Pass draws and seed by name."
            )
        checked_likelihood(self.likelihood)
        object.__setattr__(self, "seed", checked_seed(self.seed))
        for name, most in (("draws", limits.DRAWS_IN_MEMORY), ("rows", limits.REPORT_ROWS)):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, whole_number(name, value, most=most))

    @property
    def arguments(self) -> str:
        """What to pass after the model, to have it judged in the same way."""
        given = {"likelihood": self.likelihood, "only": self.only}
        listed = "".join(
            f", {name}={value!r}" for name, value in given.items() if value is not None
        )
        return f"x{', y=y' * (self.y is not None)}{listed}"
