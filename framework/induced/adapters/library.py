"""What `from_module` needs from a module library."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple, Protocol

import jax

from induced.model.passes import TRACING

BATCH_AXIS = "induced_inputs"
Tapper = Callable[[str, Any], Any]  # (a submodule's path, its output) -> the output to go on with


class Parameter(NamedTuple):
    value: jax.Array
    role: str = "kept"  # or "weight" or "bias"
    fan_in: int = 1


class Library(Protocol):
    """One module of one library. Parameters go by their dotted paths."""

    @property
    def axis_name(self) -> Any:
        """The name under which batch normalisation looks for the inputs."""

    def parameters(self, key: jax.Array, example: Any) -> dict[str, Parameter]: ...

    def with_values(self, values: dict[str, Any], key: jax.Array, example: Any) -> Any:
        """What the user would train: a module, or Linen's variables."""

    def call(self, values: dict[str, Any], x: Any, key: jax.Array | None, tap: Tapper) -> Any:
        """With `key` None, dropout is off."""


def dotted(path: Any) -> str:
    return ".".join(map(str, path))


def with_biases(parameters: dict[str, Parameter]) -> dict[str, Parameter]:
    """Mark the biases: only those beside a weight, so a normalisation's shift is kept."""
    weighted = {path.rpartition(".")[0] for path, p in parameters.items() if p.role == "weight"}
    return {
        path: p._replace(role="bias") if owner in weighted and name.startswith("bias") else p
        for path, p in parameters.items()
        for owner, _, name in [path.rpartition(".")]
    }


@contextmanager
def tapping(submodules: dict[str, Any], tap: Tapper) -> Iterator[None]:
    """Pass the outputs of these instances through `tap`, for libraries that have no such hook.

    Their classes' `__call__` is wrapped meanwhile; other instances behave as before.
    """
    paths = {id(module): path for path, module in submodules.items()}

    def wrapped(original: Callable[..., Any]) -> Callable[..., Any]:
        def call(self: Any, *arguments: Any, **keywords: Any) -> Any:
            output = original(self, *arguments, **keywords)
            return tap(paths[id(self)], output) if id(self) in paths else output

        return call

    with TRACING, ExitStack() as undo:
        for cls in {type(module) for module in submodules.values() if callable(module)}:
            if "__call__" in vars(cls):
                undo.callback(type.__setattr__, cls, "__call__", vars(cls)["__call__"])
            else:
                undo.callback(type.__delattr__, cls, "__call__")
            type.__setattr__(cls, "__call__", wrapped(cls.__call__))
        yield
