"""The two ways in which the functions that take a model and its data are called."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])


def taking_targets(function: F) -> F:
    """Lets `net` be named `model`, and y, likelihood and only follow x by position.

    The third place is also that of a whole number, which no y can be mistaken for.
    """

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        if "model" in keywords and not arguments:
            keywords["net"] = keywords.pop("model")
        third, *rest = arguments[2:] or (0,)
        is_targets = isinstance(third, list | tuple) or getattr(third, "ndim", 0) > 0
        if is_targets or (third is None and all(isinstance(v, str | None) for v in rest[:1])):
            return function(
                *arguments[:2], **dict(zip(("y", "likelihood", "only"), arguments[2:])), **keywords
            )
        return function(*arguments, **keywords)

    return cast(F, call)
