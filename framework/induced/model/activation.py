"""Activations: a pointwise JAX function, and what its author knows about it."""

import dis
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from induced.core.checks import is_sequence, real_number
from induced.core.errors import InducedError, unknown
from induced.model.node import Keywords, Node, evolve, is_traced

Function = Callable[..., Any]


class Activation(Node):
    """A pointwise function `fn(z, **parameters)`, written with JAX.

    `kinks` are the z at which it or its slope jumps, or a function of the parameters that
    returns them. They are optional: undeclared ones are searched for.

    `kernel(k1, k2, rho, **parameters)` is an optional closed form of <fn(z1) fn(z2)> for
    Gaussians of variances k1 and k2 and correlation rho; `slope_kernel` is that of
    <fn'(z1) fn'(z2)>.
    """

    fn: Function
    kinks: Function
    kernel: Function | None
    slope_kernel: Function | None
    name: str
    given: Keywords
    captured: str  # what fn reads from outside, so that compiled code never outlives a change

    def __init__(
        self,
        fn: Function,
        kinks: Sequence[float] | Function = (),
        *,
        kernel: Function | None = None,
        slope_kernel: Function | None = None,
        name: str | None = None,
    ) -> None:
        if not callable(fn):
            raise InducedError(
                f"An activation is a registered name, an Activation or a JAX function, got {fn!r}."
            )
        vars(self).update(
            fn=fn,
            kinks=kinks if callable(kinks) else _Constant(_as_kinks(kinks)),
            kernel=kernel,
            slope_kernel=slope_kernel,
            name=name or getattr(fn, "__name__", type(fn).__name__),
            given=Keywords(),
            captured=_captured_numbers(fn),
        )

    def __call__(self, z: Any) -> jax.Array:
        z = jax.numpy.asarray(z)
        z = z.astype(jax.numpy.result_type(z, float))
        return jax.numpy.asarray(self.fn(z, **vars(self.given)), z.dtype)

    @property
    def parameters(self) -> dict[str, Any]:
        """The function's keywords, with their defaults where none was given."""
        defaults = {key: p.default for key, p in self._keywords().items()}
        merged = defaults | vars(self.given)
        return {k: v for k, v in merged.items() if v is not inspect.Parameter.empty}

    @property
    def label(self) -> str:
        """The name and given parameters, as the command line takes them."""
        return labelled(self.name, vars(self.given))

    def __repr__(self) -> str:
        return f"Activation({self.label})"

    def with_parameters(self, **parameters: Any) -> "Activation":
        keywords = self._keywords()
        given = dict(vars(self.given))
        for key, value in parameters.items():
            if key not in keywords:
                raise unknown(f"parameter of {self.name}", key, keywords)
            given[key] = _as_parameter(f"{key} of {self.name}", value, keywords[key].default)
        return evolve(self, given=Keywords(**given))

    def with_own_keywords(self, fn: Function) -> Function:
        """`fn` with those of this activation's parameters that it accepts filled in."""
        accepted = inspect.signature(fn).parameters
        takes_all = any(p.kind is p.VAR_KEYWORD for p in accepted.values())
        keywords = {k: v for k, v in self.parameters.items() if takes_all or k in accepted}
        return lambda *arguments: fn(*arguments, **keywords)

    def declared_kinks(self) -> tuple[float, ...]:
        return _as_kinks(self.with_own_keywords(self.kinks)())

    def require_traceable(self) -> None:
        z = jax.ShapeDtypeStruct((2, 3), np.float32)
        try:
            shape = jax.eval_shape(type(self).__call__, self, z).shape
        except Exception as error:
            raise InducedError(
                f"The activation {self.label} cannot be traced by JAX: "
                f"{str(error).splitlines()[0]} Write it with jax.numpy, with jnp.where in place "
                "of `if`, and give every parameter a value."
            ) from error
        if shape != z.shape:
            raise InducedError(
                f"The activation {self.label} is not pointwise: it maps shape {z.shape} to {shape}."
            )

    def _keywords(self) -> dict[str, inspect.Parameter]:
        _, *rest = inspect.signature(self.fn).parameters.values()
        return {p.name: p for p in rest if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}


class _Constant(tuple[float, ...]):
    """Fixed kinks. Being callable makes them static, and lets them be read like computed ones."""

    def __call__(self) -> tuple[float, ...]:
        return tuple(self)


def _captured_numbers(fn: Function) -> str:
    """The globals and closure variables that a plain function reads, where they are numbers."""
    if not inspect.isfunction(fn):
        return ""
    written = {step.argval for step in dis.get_instructions(fn) if step.opname.startswith("STORE")}
    outside = inspect.getclosurevars(fn)
    numbers = {
        name: np.asarray(value).tolist()
        for name, value in {**outside.globals, **outside.nonlocals}.items()
        if isinstance(value, int | float | np.number | np.ndarray | jax.Array)
        and name not in written
        and not is_traced(value)
    }
    return repr(sorted(numbers.items()))


def labelled(name: str, parameters: dict[str, Any]) -> str:
    listed = ",".join(f"{key}={value}" for key, value in parameters.items())
    return f"{name}:{listed}" if listed else name


def _as_kinks(kinks: Any) -> tuple[float, ...]:
    return tuple(real_number("A kink", k) for k in (kinks if is_sequence(kinks) else [kinks]))


def _as_parameter(name: str, value: Any, default: Any) -> Any:
    """Numbers become floats, and so leaves. Whole numbers stay where the default is one."""
    if isinstance(default, float) or isinstance(value, float):
        return real_number(name, value)
    if isinstance(value, int) and not isinstance(value, bool) and not isinstance(default, int):
        return float(value)
    return value
