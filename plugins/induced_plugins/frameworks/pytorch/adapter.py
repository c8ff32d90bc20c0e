"""A `torch.nn.Module` behind the seam."""

import contextlib
import functools
import inspect
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.parameter import is_lazy

from induced import Adapter, Batch, InducedError, Parameter, Recording
from induced_plugins.frameworks.pytorch.borrowing import borrowed, copy_of, seeded
from induced_plugins.frameworks.pytorch.gradients import TorchGradients
from induced_plugins.frameworks.pytorch.observer import (
    Observer,
    measurable,
    readable,
    tensors_in,
)
from induced_plugins.frameworks.pytorch.parameters import ACCESS_CODE, declared_use, tensors_held


class Torch(Adapter):
    access_code = ACCESS_CODE
    marks_memory = True

    def __init__(self, model: nn.Module, batch: Batch | None = None, seed: Any = 0) -> None:
        super().__init__(model)
        if any(not is_lazy(p) and p.is_meta for p in model.parameters()):
            raise InducedError("The model is on the meta device, so it has no values to judge.")
        if batch is not None and self.needs_batch(model):
            self.model = copy_of(model)
            self._materialise(batch, seed)
        elif any(isinstance(module, torch.jit.ScriptModule) for module in model.modules()):
            self.model = copy_of(model)  # it cannot be lent stand-ins
        self._named = {
            path: parameter
            for path, parameter in self.model.named_parameters(remove_duplicate=False)
            if parameter.is_floating_point() or parameter.is_complex()
        }

    @classmethod
    def accepts(cls, model: Any) -> bool:
        return isinstance(model, nn.Module)

    @classmethod
    def example(cls) -> tuple[Any, Any]:
        with seeded(0, []):
            model = nn.Sequential(nn.Linear(5, 16, bias=False), nn.ReLU(), nn.Linear(16, 3))
        return model, np.random.default_rng(0).normal(size=(8, 5))

    @classmethod
    def needs_batch(cls, model: nn.Module) -> bool:
        return any(map(is_lazy, model.parameters())) or any(map(is_lazy, model.buffers()))

    @classmethod
    @contextlib.contextmanager
    def building(cls, seed: int, marking: bool) -> Iterator[None]:
        was_on = torch.are_deterministic_algorithms_enabled()
        warned = torch.is_deterministic_algorithms_warn_only_enabled()
        cards = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
        # In this mode torch.empty is filled with NaN. The public switch imports the compiler.
        torch._C._set_deterministic_algorithms(marking or was_on, warn_only=True)
        try:
            with seeded(seed, [torch.device("cuda", card) for card in cards]):
                yield
        finally:
            torch._C._set_deterministic_algorithms(was_on, warn_only=warned)

    @classmethod
    def random_seed(cls) -> int:
        return int(torch.randint(2**31, ()))

    def parameters(self) -> dict[str, Parameter]:
        return self._parameters

    @functools.cached_property
    def _parameters(self) -> dict[str, Parameter]:
        paths: dict[nn.Parameter, list[str]] = {}
        for path, parameter in self._named.items():
            paths.setdefault(parameter, []).append(path)
        modules = dict(self.model.named_modules(remove_duplicate=False))
        return {
            path: Parameter(
                tuple(parameter.shape),
                parameter.requires_grad,
                tuple(ties),
                declared_use(
                    modules[path.rpartition(".")[0]], path.rpartition(".")[2], parameter.shape
                ),
                parameter.is_complex(),
            )
            for parameter, (path, *ties) in paths.items()
        }

    @functools.cached_property
    def _scripted(self) -> set[str]:
        modules = [m for m in self.model.modules() if isinstance(m, torch.jit.ScriptModule)]
        held = {parameter for module in modules for parameter in module.parameters()}
        return {path for path, parameter in self._named.items() if parameter in held}

    def value(self, path: str) -> Any:
        own = self._named[path]
        return (own if own.is_complex() else readable(own)).numpy(force=True)

    def with_values(self, values: Mapping[str, Any]) -> nn.Module:
        model = copy_of(self.model)
        with torch.no_grad():
            for path, value in values.items():
                model.get_parameter(path).copy_(torch.as_tensor(value))
        return model

    def signature(self) -> inspect.Signature:
        try:
            return inspect.signature(self.model.forward)
        except ValueError:  # compiled code has none
            return inspect.signature(self.model.__call__)

    def record(
        self,
        batch: Batch,
        values: Mapping[str, Any],
        learning: Collection[str],
        keep: Collection[str],
        seed: int,
    ) -> Recording:
        recording = self.new_recording(batch)
        with (
            torch.inference_mode(False),
            torch.enable_grad(),
            _eagerly(),
            contextlib.ExitStack() as stack,
        ):
            stand_ins = self._stand_ins(values, learning)
            observer = Observer(
                recording, stack.enter_context(borrowed(self.model, stand_ins, seed))
            )
            stack.callback(self._note_strays, observer)
            for path in self._parameters:
                stand_in = stand_ins[self._named[path]]
                observer.know(stand_in, recording.graph.parameter(path, tuple(stand_in.shape)))
                if stand_in.requires_grad:
                    hook = functools.partial(_take_gradient, recording, path, path in keep)
                    stand_in.register_post_accumulate_grad_hook(hook)
            recording.graph.hidden |= self._scripted
            given = self._on_device(batch)
            for tensor in given.arrays:
                observer.know(
                    tensor, recording.graph.input(tuple(tensor.shape), tensor.is_floating_point())
                )
            self._hook_modules(functools.partial(_after_module, observer))
            if not self.model.training:
                self.model.train()
            with observer:
                result = self.model(*given.arguments, **given.keywords)
            f, others = _take_outputs(observer, given, result)
            heads, paths = recording.heads()
            outputs = [others[node] for node in heads]
            del result, others
            if not observer.custom.nodes.isdisjoint(recording.outline.in_heads):
                # A checkpoint may allow only one backward pass, and only a whole one.
                _pass_back(observer, [f, *outputs], seed)
                return recording
            if own := [stand_ins[self._named[path]] for path in paths if path in learning]:
                _pass_back(observer, outputs, seed, own)
            _pass_back(observer, [f], seed)
        return recording

    def call(
        self, batch: Batch, values: Mapping[str, Any], seed: int, layers: bool, double: bool
    ) -> tuple[Any, dict[str, Any]]:
        dtype = torch.float64 if double else None
        outputs: dict[str, Any] = {}
        calls, last = Counter[str](), [None]

        def keep_output(path: str, module: nn.Module, inputs: Any, result: Any) -> None:
            tensor: Any = next(tensors_in([result]), None)
            if (
                tensor is not None
                and tensor is not last[0]
                and next(module.parameters(), None) is not None
            ):
                calls[path] += 1
                last[0] = tensor
                outputs[f"{path}.z{calls[path] if calls[path] > 1 else ''}"] = (
                    readable(tensor).cpu().numpy().copy()
                )

        # Copies, since nothing here notices a model that writes to its parameters.
        stand_ins = self._stand_ins({p: self.value(p) for p in self._parameters} | dict(values), ())
        with torch.no_grad(), _eagerly(), borrowed(self.model, stand_ins, seed):
            if double:
                self.model.double()
            if layers:
                self._hook_modules(keep_output)
            given = self._on_device(batch, dtype)
            f = Recording.find_output(self.model(*given.arguments, **given.keywords))[0]
        return readable(f).cpu().numpy(), outputs

    def row_gradients(self, batch: Batch) -> TorchGradients:
        learning = [path for path, parameter in self._parameters.items() if parameter.trainable]

        @contextlib.contextmanager
        def lend(values: Mapping[str, Any]) -> Iterator[dict[str, nn.Parameter]]:
            # Copies, as in `call`. TorchScript is a copy already, and keeps its own parameters.
            stand_ins = self._stand_ins({p: self.value(p) for p in learning} | {**values}, learning)
            with _eagerly(), borrowed(self.model, stand_ins, 0):
                yield {
                    p: self._named[p] if p in self._scripted else stand_ins[self._named[p]]
                    for p in learning
                }

        with torch.inference_mode(False):
            return TorchGradients(self.model, self._on_device(batch), lend)

    def _stand_ins(
        self, values: Mapping[str, Any], learning: Collection[str]
    ) -> dict[nn.Parameter, nn.Parameter]:
        stand_ins = {p: nn.Parameter(p.data, False) for p in self.model.parameters()}
        for path in self._parameters:
            own = self._named[path]
            data = (
                torch.tensor(values[path], dtype=own.dtype, device=own.device)
                if path in values
                else own.data
            )
            stand_ins[own] = nn.Parameter(
                data.clone() if data.is_inference() else data, path in learning
            )
        return stand_ins

    def _hook_modules(self, hook: Any) -> None:
        for path, module in self.model.named_modules():
            if path and not isinstance(module, torch.jit.ScriptModule):
                module.register_forward_hook(functools.partial(hook, path))

    def _on_device(self, batch: Batch, dtype: torch.dtype | None = None) -> Batch:
        """Copies, which the model may overwrite; with floats in the model's own precision."""
        first = next((p for p in self.model.parameters() if p.is_floating_point()), torch.empty(0))

        def convert(array: Any) -> torch.Tensor:
            if isinstance(array, torch.Tensor):
                tensor = array.detach().clone()
            else:
                values = np.asarray(array)
                tensor = torch.from_numpy(
                    values.astype(np.int64 if values.dtype.kind in "iu" else values.dtype)
                )
            return tensor.to(
                first.device, (dtype or first.dtype) if tensor.is_floating_point() else None
            )

        return batch.map(convert)

    def _materialise(self, batch: Batch, seed: int) -> None:
        modes = [(module, module.training) for module in self.model.modules()]
        given = self._on_device(batch)
        with torch.no_grad(), seeded(seed % 2**63, []):
            self.model.eval()(*given.arguments, **given.keywords)
        for module, mode in modes:
            module.training = mode
        if self.needs_batch(self.model):
            raise InducedError("This batch does not reach all of the model's lazy layers.")

    def _note_strays(self, observer: Observer) -> None:
        """Trainable tensors that the model holds in plain attributes, where no optimiser looks."""
        for tensor, gradient in observer.strays.items():
            tensor.grad = gradient
        for holder, module in self.model.named_modules() if observer.strays else ():
            for name, value in vars(module).items():
                for path, tensor in (
                    ()
                    if name.startswith("_")
                    else tensors_held(f"{holder}.{name}".lstrip("."), value)
                ):
                    if tensor in observer.strays:
                        observer.recording.strays[path] = tuple(tensor.shape)


def _eagerly() -> contextlib.AbstractContextManager[Any]:
    """Compiled code would hide its operations. Without the compiler imported, there is none."""
    is_loaded = "_dynamo" in vars(torch)
    return torch.compiler.set_stance("force_eager") if is_loaded else contextlib.nullcontext()


def _after_module(
    observer: Observer, path: str, module: nn.Module, inputs: Any, result: Any
) -> None:
    if (tensor := next(tensors_in([result]), None)) is not None:
        with torch._C.DisableTorchFunction():
            observer.returned(path, inputs, tensor)


def _take_outputs(
    observer: Observer, given: Batch, result: Any
) -> tuple[torch.Tensor, dict[Any, torch.Tensor]]:
    """f, and every output by its node."""
    recording, graph = observer.recording, observer.graph
    f, is_logits = recording.find_output(result)
    f = torch.as_tensor(f)
    graph.outputs = [observer.returned("", given.arrays, f) or graph.constant(tuple(f.shape))]
    others = {node: t for t in recording.find_outputs(result) if (node := observer.node_of(t))}
    graph.outputs += others
    observer.is_recording = False
    recording.output(readable(f), is_logits)
    return f, others


def _pass_back(
    observer: Observer, outputs: list[torch.Tensor], seed: int, up_to: Any = None
) -> None:
    if outputs := [output for output in outputs if output.requires_grad]:
        signs = [
            torch.as_tensor(observer.recording.signs(tuple(output.shape), seed + i)).to(output)
            for i, output in enumerate(outputs)
        ]
        # Still observed, so that a checkpointed block runs again without dropout too.
        with observer:
            torch.autograd.backward(outputs, signs, inputs=up_to)


def _take_gradient(recording: Recording, path: str, keep: bool, parameter: torch.Tensor) -> None:
    """Frees each gradient as it comes, so that they are never all held."""
    if parameter.grad is not None:
        with torch._C.DisableTorchFunction():
            own = parameter.grad
            value = own.resolve_conj() if own.is_complex() else measurable(own)
            recording.weight_gradient(path, value, keep)
        parameter.grad = None
