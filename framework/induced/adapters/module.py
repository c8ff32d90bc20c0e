"""`from_module`: a Flax NNX, Flax Linen or Equinox module as a network."""

import sys
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax.extend.core import get_opaque_trace_state

from induced.adapters.library import Library, Parameter
from induced.core.checks import real_number
from induced.core.errors import InducedError, unknown
from induced.model.layers import Layer
from induced.model.network import Network, as_key
from induced.model.node import Keywords
from induced.model.passes import InitPass, ModelPass, Pass, current_pass

_DEFAULTS = {"cw": 1.0, "cb": 0.0}
_ROLES = {"cw": "weight", "cb": "bias"}


def from_module(
    module: Any, cw: Any = 1.0, cb: Any = 0.0, batched: bool = False
) -> "ModuleNetwork":
    """Put N(0, cw / fan-in) on a module's weights and N(0, cb) on its biases.

    The module maps one input to its outputs, or all of x if `batched`. `cw` and `cb` may be dicts
    by the path of a parameter or submodule. Other parameters keep their values: see `kept`.
    Given a function from a key to a module, the module's own initialisers are the prior.
    """
    source = Source(module, batched)
    if source.is_factory and (cw, cb) != (1.0, 0.0):
        raise InducedError("A factory keeps its own initialisers. For cw or cb, pass a module.")
    return source.build({}, {} if source.is_factory else {"cw": cw, "cb": cb})


def _library(module: Any, batched: bool) -> Library | None:
    module, extra = module if isinstance(module, tuple) and len(module) == 2 else (module, None)

    def is_from(library: str) -> bool:
        return library in sys.modules and isinstance(module, sys.modules[library].Module)

    if is_from("equinox"):
        from induced.adapters.equinox_module import Equinox

        return Equinox(module, extra)
    if is_from("flax.nnx") or is_from("flax.linen"):
        from induced.adapters.flax_module import NNX, Linen

        return NNX(module, batched) if is_from("flax.nnx") else Linen(module, batched, extra)
    return None


class Source:
    """The user's module or factory. Called with a key, it gives one module to work on."""

    def __init__(self, module: Any, batched: bool) -> None:
        self.module, self.batched = module, batched
        self._fixed = _library(module, batched)
        self.is_factory = self._fixed is None
        # Linen makes its parameters only once it has seen an input.
        library = self(jax.random.key(0))
        self.needs_example = type(library).__name__ == "Linen"
        self.roles: dict[str, str] | None = None
        if not self.needs_example:
            self.parameters(library, jax.random.key(0), None)

    def __call__(self, key: jax.Array) -> Library:
        made = self.module(key) if self.is_factory and callable(self.module) else self.module
        library = self._fixed or _library(made, self.batched)
        if library is None:
            raise InducedError(
                "from_module takes a Flax NNX, Flax Linen or Equinox module, or a function from a "
                f"key to one, but got a {type(made).__name__}."
            )
        return library

    def parameters(self, library: Library, key: jax.Array, x: Any) -> dict[str, Parameter]:
        found = library.parameters(key, self.example(x))
        self.roles = {path: parameter.role for path, parameter in found.items()}
        if not self.is_factory and "weight" not in self.roles.values():
            raise InducedError(
                f"None of the module's parameters ({', '.join(found)}) is a weight whose fan-in is "
                "known. Pass a factory, lambda key: Module(key), to use its own initialisers."
            )
        return found

    def example(self, x: Any) -> Any:
        return x if x is None or self.batched else x[0]

    @property
    def build(self) -> "_Builder":
        return _Builder(self)


@dataclass(frozen=True)
class _Builder:
    source: Source
    name = "from_module"

    def __call__(self, given: dict[str, Any], changes: dict[str, Any]) -> "ModuleNetwork":
        for option in changes.keys() - _DEFAULTS.keys():
            raise unknown("option of from_module", option, _DEFAULTS)
        given = given | {option: _checked(option, value) for option, value in changes.items()}
        root = UserModule(self.source, **(_DEFAULTS | given if given else {}))
        if given and self.source.roles is not None:
            root.variances(self.source.roles)
        return ModuleNetwork(root, self, Keywords(**given))

    def complete(self, given: dict[str, Any]) -> dict[str, Any]:
        roles = self.source.roles
        kept = None if roles is None else [path for path, role in roles.items() if role == "kept"]
        return (_DEFAULTS | given | {"kept": kept} if given else {}) | {
            "batched": self.source.batched
        }


def _checked(option: str, value: Any) -> Any:
    if not isinstance(value, Mapping):
        return real_number(option, value, least=0)
    return {
        str(path).replace("/", "."): real_number(f"{option}[{path!r}]", number, least=0)
        for path, number in value.items()
    }


class UserModule(Layer):
    source: Source
    cw: Any = None  # None: the module's own initialisers
    cb: Any = None

    takes_integers: ClassVar[bool] = True

    def prepared(self, x: Any) -> Layer:
        if self.source.roles is None:
            jax.eval_shape(lambda key, x: self._parameters(key, x) and None, jax.random.key(0), x)
        return self

    def variances(self, roles: dict[str, str]) -> dict[str, Any]:
        """cw or cb for each weight and bias. Of the paths in a dict, the longest that fits wins."""
        found: dict[str, Any] = {}
        for option, role in _ROLES.items():
            given, paths = getattr(self, option), [p for p, r in roles.items() if r == role]
            found |= dict.fromkeys(paths, _DEFAULTS[option] if isinstance(given, dict) else given)
            for prefix in sorted(given, key=len) if isinstance(given, dict) else ():
                inside = [path for path in paths if f"{path}.".startswith(f"{prefix}.")]
                if not inside:
                    raise unknown(f"{role} in {option}:", prefix, paths)
                found |= dict.fromkeys(inside, given[prefix])
        return found

    def __call__(self, name: str, s: jax.Array) -> jax.Array:
        run = current_pass()
        if isinstance(run, ModelPass) and run.delta is not None:
            raise InducedError("delta cannot widen the layers of your own module. Leave it out.")
        library, values = self.draw(run, s)
        key, names = run.key(), []

        def call(x: jax.Array, key: jax.Array | None) -> tuple[Any, list[jax.Array]]:
            taps = _Taps(run, values)
            output = library.call(values, x, key, taps)
            names.extend(taps.names)
            return output, taps.outputs

        if self.source.batched:
            f, outputs = call(s, key)
        else:
            keys = None if key is None else jax.random.split(key, len(s))
            f, outputs = jax.vmap(call, axis_name=library.axis_name)(s, keys)
        if not isinstance(f, jax.Array):
            raise InducedError(f"The module returns a {type(f).__name__}. It must return an array.")
        for site, output in zip(names, outputs):
            if output.shape[:1] == s.shape[:1]:
                run.tap(site, output)
        return f[:, None] if f.ndim == 1 else f

    def draw(self, run: Pass, x: Any) -> tuple[Library, dict[str, Any]]:
        own = self.cw is None
        key = run.key() if own else None
        library, parameters = self._parameters(jax.random.key(0) if key is None else key, x)
        variances = {} if own else self.variances({k: p.role for k, p in parameters.items()})
        values = {}
        for path, (value, role, fan_in) in parameters.items():
            value = jnp.asarray(value, jnp.result_type(float))
            if own:
                value = run.parameter(path, 1.0, value.shape, dist.Delta(value))
            elif role != "kept":
                value = run.parameter(path, variances[path] / max(fan_in, 1), value.shape)
            values[path] = value
        return library, values

    def _parameters(self, key: jax.Array, x: Any) -> tuple[Library, dict[str, Parameter]]:
        library = self.source(key)
        return library, self.source.parameters(library, key, x)


class _Taps:
    """Collects the outputs of submodules that have parameters, in the order they are made."""

    def __init__(self, run: Pass, values: dict[str, Any]) -> None:
        self.run, self.names, self.outputs = run, list[str](), list[jax.Array]()
        self._paths, self._calls = list(values), Counter[str]()
        self._trace_state = get_opaque_trace_state()

    def __call__(self, path: str, output: Any) -> Any:
        if isinstance(output, tuple) and output:
            return (self(path, output[0]), *output[1:]) if type(output) is tuple else output
        if (
            not isinstance(output, jax.Array)
            or not any(name.startswith(f"{path}.") for name in self._paths)
            or (self.outputs and output is self.outputs[-1])
            or get_opaque_trace_state() != self._trace_state  # inside the module's own vmap or scan
        ):
            return output
        self._calls[path] += 1
        self.names.append(f"{path}.z" + (str(self._calls[path]) if self._calls[path] > 1 else ""))
        self.outputs.append(self.run.probed(output, len(self.outputs)))
        return self.outputs[-1]


class ModuleNetwork(Network):
    root: UserModule

    @property
    def kept(self) -> list[str] | None:
        """The parameters that keep their values. For Linen, None until it has seen an x."""
        kept: list[str] | None = self.options.get("kept", [])
        return kept

    def module(self, key: Any = 0, x: Any = None) -> Any:
        """A module of the user's own class, with parameters drawn from this prior.

        For Linen, which needs `x`, the variables to pass to `apply`.
        """
        source, run = self.root.source, InitPass(as_key(key))
        if source.needs_example and x is None:
            raise InducedError("A Linen module needs an input to make its variables. Pass x.")
        x = None if x is None else self._signal(x)
        library, values = self.root.draw(run, x)
        return library.with_values(values, run.key(), source.example(x))
