"""One thing that a check has found."""

from typing import Any, NamedTuple


class _Fields(NamedTuple):
    code: str
    message: str
    layer: int
    value: float
    fix: str


class Finding(_Fields):
    """A fault of a start.

    `code` names its kind, `message` says what was measured, and `value` is that number. `where`
    is the path of the module or parameter at which the trouble starts, and `layer` its place
    among the layers, counted from 1. `fix` is a line of Python, or a comment that says what to do.

    It unpacks to its first five fields, without `where`.
    """

    where: str

    def __new__(
        cls, code: str, message: str, layer: int, value: float, fix: str, where: str = ""
    ) -> "Finding":
        finding = super().__new__(cls, code, message, layer, value, fix)
        finding.where = where
        return finding

    @classmethod
    def _make(cls, fields: Any) -> "Finding":  # type: ignore[override]
        return cls(*fields)

    def _asdict(self) -> dict[str, Any]:
        return super()._asdict() | {"where": self.where}

    def _replace(self, **changes: Any) -> "Finding":
        return Finding(**(self._asdict() | changes))

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}, where={self.where!r})"


# A start with only these findings will train, so its verdict is still ok.
REMARKS = frozenset({"slow", "unreliable"})
