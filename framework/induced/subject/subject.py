"""A subject: anything that can be examined."""

from dataclasses import dataclass
from typing import Any, Protocol

from induced.subject.profile import Profile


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

    @property
    def arguments(self) -> str:
        """What to pass after the model, to have it judged in the same way."""
        given = {"likelihood": self.likelihood, "only": self.only}
        listed = "".join(
            f", {name}={value!r}" for name, value in given.items() if value is not None
        )
        return f"x{', y=y' * (self.y is not None)}{listed}"


class Subject(Protocol):
    @property
    def description(self) -> str:
        """One line that says what it is."""

    def profile(self, examination: Examination) -> Profile: ...
