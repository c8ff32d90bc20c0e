"""A Keras model on the PyTorch backend, behind a plain module that holds its weights."""

import contextlib
import functools
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import keras
import torch
from torch import nn

from induced import Batch, Task
from induced_plugins.frameworks.keras3 import optimiser
from induced_plugins.frameworks.keras3.losses import CompiledLoss, as_loss
from induced_plugins.frameworks.keras3.model import KerasAdapter, Runner, layers_of
from induced_plugins.frameworks.pytorch.adapter import Torch


class KerasOnTorch(KerasAdapter, Torch):
    def __init__(self, model: Any, batch: Batch | None = None, seed: Any = 0) -> None:
        self._take(model, batch, seed)
        for runner in self._noisy, self._quiet:
            for layer in layers_of(runner.model).values():
                if isinstance(layer, keras.layers.RNN):
                    vars(layer)["inner_loop"] = functools.partial(_loop, layer)
                elif isinstance(layer, keras.layers.TorchModuleWrapper):
                    _lend_weights(layer)
        self._values = {path: weight.value for path, weight in self._weights.items()}
        plain = Torch(self._front(), batch, seed)
        vars(self).update(vars(plain))

    @classmethod
    @contextlib.contextmanager
    def building(cls, seed: int, marking: bool) -> Iterator[None]:
        with super().building(seed, False), Torch.building(seed, False):
            yield

    def _front(self, tensors: Mapping[str, Any] | None = None, **options: bool) -> "_Front":
        return _Front(tensors or self._values, (self._noisy, self._quiet), **options)

    def call(
        self, batch: Batch, values: Mapping[str, Any], seed: int, layers: bool, double: bool
    ) -> tuple[Any, dict[str, Any]]:
        return Torch(self._front(shows_layers=layers)).call(batch, values, seed, layers, False)

    def learner(self, task: Task, values: Mapping[str, Any]) -> Any:
        task = replace(task, loss=as_loss(task.loss))
        if task.step:
            task = replace(task, step=functools.partial(_step, task.step))
        paths = [path for path, parameter in self.parameters().items() if parameter.trainable]
        own = self._as_the_optimiser_knows_them()
        if isinstance(task.optimizer, keras.optimizers.Optimizer):
            task = replace(task, optimizer=_Optimizer(task.optimizer, [own[p] for p in paths]))
        tensors = {path: weight.value for path, weight in own.items()}  # which it only borrows
        front = self._front(tensors, is_penalised=isinstance(task.loss, CompiledLoss))
        return Torch(front).learner(task, values)


def _loop(layer: Any, sequences: Any, initial_state: Any, mask: Any, training: bool = False) -> Any:
    """Keras loops in Python, and its steps would be taken for layers. An observer is shown one
    operation instead, with the arguments of PyTorch's own."""

    def run(sequences: Any) -> Any:
        return type(layer).inner_loop(layer, sequences, initial_state, mask, training)

    if not torch.overrides.has_torch_function((sequences,)):
        return run(sequences)
    weights = [
        weight.value.flatten() if "bias" in weight.name else weight.value.movedim(-1, 0)
        for weight in layer.weights
    ]
    shown = sequences, initial_state, weights, run, True  # which has its batch first
    return torch.overrides.handle_torch_function(rnn_tanh, (sequences,), *shown)


def _lend_weights(wrapper: Any) -> None:
    """The module inside reads its own parameters, and not the values of a stateless scope."""
    weights = dict(zip(wrapper.module.parameters(), wrapper.weights))
    held = (module._parameters for module in wrapper.module.modules())
    places = [(own, n, weights[p]) for own in held for n, p in own.items() if p is not None]

    def lend(*_: Any) -> None:
        for own, name, weight in places:
            own[name] = weight.value

    wrapper.module.register_forward_pre_hook(lend, prepend=True)


def rnn_tanh(sequences: Any, state: Any, weights: Any, run: Any, batch_first: bool) -> Any:
    """By this name an observer knows it for a loop over time."""
    return run(sequences)


class _Holder(nn.Module):
    """Has a layer's weights at its path, and shows that layer's output to hooks."""

    def forward(self, output: Any) -> Any:
        return output


class _Front(nn.Module):
    def __init__(
        self,
        values: Mapping[str, Any],
        runners: tuple[Runner, Runner],
        is_penalised: bool = False,
        shows_layers: bool = False,
    ) -> None:
        super().__init__()
        self._runners, self._is_penalised, self._shows_layers = runners, is_penalised, shows_layers
        self._holders: dict[str, Any] = {}
        for path, value in values.items():
            holder: nn.Module = self
            *names, last = path.split(".")
            for depth, name in enumerate(names, 1):
                holder = holder._modules.setdefault(name, _Holder())  # type: ignore[assignment]
                self._holders[".".join(names[:depth])] = holder
            holder._parameters[last] = value

    def forward(self, *arguments: Any, **keywords: Any) -> Any:
        runner, values, seed = self.state()
        tap = self._tap if self._shows_layers else None
        return runner(values, Batch(arguments, keywords), seed, tap, self._is_penalised)

    def state(self) -> tuple[Runner, dict[str, Any], int]:
        """Keras may drop by a mask of its own, so PyTorch's dropout is asked whether it is on."""
        (noisy, quiet), probe = self._runners, torch.ones(())
        is_off = nn.functional.dropout(probe, quiet.dropout or 1e-9, self.training) is probe
        values = dict(self.named_parameters())
        return quiet if is_off else noisy, values, torch.randint(2**30, ()).item()  # type: ignore[return-value]

    def _tap(self, path: str, output: Any) -> Any:
        return self._holders[path](output) if path in self._holders else output


def _step(step: Any, front: _Front, batch: Any) -> Any:
    runner, values, seed = front.state()
    with runner.holding(values, seed) as model:
        return step(model, batch)


class _Optimizer(torch.optim.Optimizer):
    """A Keras optimiser as one of PyTorch's. Each copy of it steps a twin of its own."""

    def __init__(self, optimizer: Any, weights: list[Any]) -> None:
        now, peak = optimiser.rates_of(optimizer)
        super().__init__([weight.value for weight in weights], {"lr": now, "initial_lr": peak})
        self._twin: Any = None
        self._users: Any = lambda: (optimizer, weights)  # which a deep copy of this then shares

    def step(self, closure: Any = None) -> Any:
        group = self.param_groups[0]
        if self._twin is None:
            optimizer, weights = self._users()
            lent = {id(weight.value): tensor for weight, tensor in zip(weights, group["params"])}
            self._twin = optimiser.twin_of(optimizer, weights, lent, lambda: group["lr"])
        pairs = [(t.grad, w) for t, w in zip(group["params"], self._twin[1]) if t.grad is not None]
        with torch.no_grad():
            self._twin[0].apply(*zip(*pairs))
