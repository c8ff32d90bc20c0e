"""A user's training step, run on a borrowed model."""

import contextlib
import inspect
import math
from collections.abc import Iterator, Mapping
from typing import Any, cast

import numpy as np
import torch
from torch import nn

from induced import Batch, FirstPass, Holding, Learner, Recording, Task
from induced_plugins.frameworks.pytorch import optimiser
from induced_plugins.frameworks.pytorch.borrowing import borrowed, devices_of, seeded, stand_in
from induced_plugins.frameworks.pytorch.domains import Domains
from induced_plugins.frameworks.pytorch.inputs import as_tensor, on_first_that_runs
from induced_plugins.frameworks.pytorch.observer import readable
from induced_plugins.frameworks.pytorch.quiet import Quiet
from induced_plugins.frameworks.references import parts_held_by, redirected

_LOSS_SCALE = 2.0**10  # at which float16 is first tried, as a GradScaler would come to


class TorchLearner(Learner):
    """`named` are the parameters of `model` by path, and `given` those of the user's own, which
    differ where that had to be copied."""

    def __init__(
        self,
        model: nn.Module,
        named: Mapping[str, torch.Tensor],
        given: Mapping[str, torch.Tensor],
        like: torch.Tensor,
        task: Task,
        values: Mapping[str, Any],
    ) -> None:
        self._model, self._named, self._given, self._like = model, named, given, like
        self._calls = 0  # that the last step made to the model
        self._task, self._values, self._devices = task, values, devices_of(model)
        self._beside = parts_held_by(task.loss) + parts_held_by(task.step)
        self._learning = {path: own for path, own in given.items() if own.requires_grad}
        self._optimisers = [] if task.optimizer is None else optimiser.optimisers_in(task.optimizer)

    @contextlib.contextmanager
    def started(self) -> Iterator[None]:
        with torch.inference_mode(False), torch.enable_grad():
            self._lent = {p: stand_in(own, self._values.get(p)) for p, own in self._named.items()}
            lent = {
                own[p]: new for own in (self._named, self._given) for p, new in self._lent.items()
            }
            others = (t for t in optimiser.tensors_of(self._optimisers) if t not in lent)
            lent |= {t: stand_in(t) for t in others if not nn.parameter.is_lazy(t)}
            with borrowed(self._model, lent, 0, self._beside) as self._copies:
                if not self._model.training:
                    self._model.train()
                self._loss, self._step = redirected(
                    (self._task.loss, self._task.step), self._copies
                )
                self._twins: list[Any] = []
                self._start: dict[torch.Tensor, torch.Tensor] = {}
                yield
        del self._lent, self._copies, self._loss, self._step, self._twins, self._start

    def first_pass(self) -> FirstPass | None:
        with self.started(), Quiet():
            loss, result, call = self._run(0)
            if loss is None:
                return None
            f, is_alone = _output_of(result), False
            if f is not None and (self._loss or (call and self._calls == 1)):
                self._result = Batch.map_arrays(torch.Tensor.detach, result)
                with contextlib.suppress(RuntimeError):  # a step may differentiate f in x
                    pushes = self._pushes_if_alone()
                    is_alone = pushes is not None
                    if is_alone and np.isfinite(pushes).all() and pushes.any():
                        return FirstPass(loss.item(), None, pushes, call)
            if is_pushed := f is not None and f.requires_grad and not f.is_leaf:
                f.retain_grad()
            self._backward(loss)
            gradients = ((path, lent.grad) for path, lent in self._lent.items())
            logs = {path: _log_mean_square(grad) for path, grad in gradients if grad is not None}
            pushes = _to_numpy(f.grad) if is_pushed and f.grad is not None else None
            return FirstPass(loss.item(), logs, pushes, call, not is_alone)

    def _pushes_if_alone(self) -> Any:
        """The gradient in f, if the loss depends on nothing else that can learn."""
        own, leaves = _output_of(self._result), dict[Any, Any]()

        def free(tensor: torch.Tensor) -> torch.Tensor:
            leaf = tensor.detach().requires_grad_(tensor.is_floating_point())
            return cast(torch.Tensor, leaves.setdefault(tensor, leaf).clone())

        result = Batch.map_arrays(free, self._result)
        loss = self._step_on(result) if self._step else self._loss_of(result, self._targets(0, own))
        if [id(leaf) for leaf in _leaves_of(loss)] != [id(leaves[own])]:
            return None
        return _to_numpy(torch.autograd.grad(loss, leaves[own])[0])

    def _loss_of(self, result: Any, y: Any) -> torch.Tensor:
        return self._mean(self._loss, result, y)

    def _mean(self, loss: Any, *arguments: Any) -> torch.Tensor:
        """Of the user's loss or step."""
        with Domains():
            return torch.as_tensor(self.loss_of(loss(*arguments))).mean()

    def loss_at(self, f: Any) -> tuple[float, Any]:
        own = _output_of(self._result)
        dtype = torch.promote_types(own.dtype, torch.float32)

        def cut(tensor: torch.Tensor) -> torch.Tensor:
            tensor = tensor[: len(f)] if tensor.shape[:1] == own.shape[:1] else tensor
            return tensor.to(dtype) if tensor.dtype == own.dtype else tensor

        is_borrowed = self._beside or self._task.step
        loan = self.started() if is_borrowed else torch.inference_mode(False)
        with loan, torch.enable_grad():
            new = torch.tensor(f, dtype=dtype, device=own.device, requires_grad=True)
            result = Batch.map_arrays(lambda t: new.clone() if t is own else cut(t), self._result)
            if self._task.step:
                value = self._step_on(result)
            else:
                loss: Any = self._loss if self._beside else self._task.loss
                y = Batch.map_arrays(cut, self._targets(0, own))
                value = self._mean(loss, result, y)
            return value.item(), _to_numpy(torch.autograd.grad(value, new)[0])

    def holding(self) -> Holding:
        held = optimiser.tensors_of(self._optimisers) or list(self._learning.values())
        bits = min((8 * tensor.dtype.itemsize for tensor in held), default=32)
        if not self._optimisers:
            return Holding(1e-3, False, bits)
        modules = (part for part in self._beside if isinstance(part, nn.Module))
        known = [
            *self._given.values(),
            *self._beside,
            *(p for m in modules for p in m.parameters()),
        ]
        ids = set(map(id, held))
        missing = [path for path, own in self._learning.items() if id(own) not in ids]
        foreign = len(ids - set(map(id, known)))
        elsewhere = (
            optimiser.held_by_any() if missing and len(missing) < len(self._learning) else ()
        )
        lacking = tuple(path for path in missing if id(self._learning[path]) not in elsewhere)
        group = self._optimisers[0].param_groups[0]
        rate = optimiser.peak_rate(group)
        warms_up = float(group.get("lr") or 0) < rate
        normalises = not isinstance(self._optimisers[0], torch.optim.SGD | torch.optim.ASGD)
        return Holding(rate, warms_up, bits, lacking, foreign, bool(missing), normalises)

    def evaluate(self, item: int, seed: int) -> tuple[float, Any]:
        with seeded(seed, self._devices):
            loss, result, _ = self._run(item)  # with gradients, which a loss may take itself
        f = _output_of(result)
        return loss.item(), None if f is None else _to_numpy(f)

    def step(self, item: int, seed: int, factor: float) -> float:
        if not self._twins:
            self._make_optimisers()
        losses = []

        def closure() -> Any:
            for tensor in self._start:
                tensor.grad = None
            with torch.enable_grad(), seeded(seed, self._devices):
                losses.append(self._run(item)[0])
                self._backward(self._scaler.scale(losses[-1]))
            torch.clear_autocast_cache()
            return losses[-1]

        closure()
        for twin in self._twins:
            for group in twin.param_groups:
                if peak := group.setdefault("induced_peak", optimiser.peak_rate(group)):
                    group["lr"] = factor * peak
            if any(p.default is p.empty for p in inspect.signature(twin.step).parameters.values()):
                twin.step(closure)
            elif any(tensor.grad is not None for tensor in optimiser.tensors_of([twin])):
                self._scaler.step(twin)
        if self._scaler.is_enabled():
            self._scaler.update()
        return float(losses[0].item())

    @torch.no_grad()
    def change(self) -> tuple[float, float]:
        moved = size = still = pushed = 0.0
        for now, start in self._start.items():
            moved += readable(now - start).square().sum().item()
            size += readable(start).square().sum().item()
            if now.grad is not None:
                is_pushed = now.grad.to_dense() != 0
                still += (is_pushed & (now == start)).sum().item()
                pushed += is_pushed.sum().item()
        return math.sqrt(moved / size) if size else math.nan, still / max(pushed, 1)

    def values(self) -> dict[str, Any]:
        return {path: Batch.to_numpy(lent).copy() for path, lent in self._lent.items()}

    def start_from(self, values: Mapping[str, Any]) -> None:
        self._values = values

    def _make_optimisers(self) -> None:
        learning = [self._lent[path] for path in self._learning]
        twins = [optimiser.twin_of(each, dict(self._copies)) for each in self._optimisers]
        self._twins = twins or [torch.optim.Adam(learning, 1e-3)]
        self._start = {t: t.detach().clone() for t in optimiser.tensors_of(self._twins)}
        kind = self._like.device.type
        is_half = (
            torch.is_autocast_enabled(kind) and torch.get_autocast_dtype(kind) is torch.float16
        )
        is_scaled = is_half and all(tensor.dtype is torch.float32 for tensor in self._start)
        self._scaler = torch.amp.GradScaler(kind, _LOSS_SCALE, enabled=is_scaled)

    def _run(self, item: int) -> tuple[Any, Any, Batch | None]:
        """The loss or None, the model's result, and for a `step` what the model was called with."""
        own = self._task.items[item]
        if self._step:
            return self._run_step(own.whole)
        with contextlib.nullcontext() if self._loss else Domains():  # for a loss of its own
            result, batch = on_first_that_runs(
                lambda given: (self._model(*given.arguments, **given.keywords), given),
                own.x,
                self._like,
            )
        f, loss = _output_of(result), Recording.find_loss(result, batch)
        if self._loss:
            loss = self._loss_of(result, self._targets(item, f))
        elif loss is None and self._task.guess:
            value, gradient = self._task.guess(_to_numpy(f), _to_numpy(self._targets(item, f)))
            loss = value + ((f - f.detach()) * torch.as_tensor(gradient).to(f.device)).sum()
        return loss, result, None

    def _run_step(self, whole: Any) -> tuple[Any, Any, Batch | None]:
        calls: list[tuple[Any, Batch | None]] = [(None, None)]
        self._calls = 0

        def note(_: Any, arguments: Any, keywords: Any, result: Any) -> None:
            batch = Batch(arguments, keywords).map(lambda array: as_tensor(array, self._like))
            f, self._calls = _output_of(result), self._calls + 1
            if f is not None and f.requires_grad and any(array.ndim for array in batch.arrays):
                calls.append((result, batch))

        batch = Batch.map_arrays(lambda array: as_tensor(array, self._like).clone(), whole)
        with self._model.register_forward_hook(note, with_kwargs=True):
            loss = self._mean(self._step, self._model, batch)
        return loss, *calls[-1]

    def _step_on(self, result: Any) -> torch.Tensor:
        """The step's loss, were this the model's result."""
        vars(self._model)["forward"] = lambda *_, **__: result  # until the loan ends
        return cast(torch.Tensor, self._run_step(self._task.items[0].whole)[0])

    def _targets(self, item: int, f: torch.Tensor) -> Any:
        y = self._task.items[item].y
        return Batch.map_arrays(lambda array: as_tensor(array, f).to(f.device, copy=True), y)

    def _backward(self, loss: torch.Tensor) -> None:
        """The user's code may reach tensors that were not lent. Their gradients are put back."""
        lent = set(map(id, self._copies.values()))
        strays = {leaf: leaf.grad for leaf in _leaves_of(loss) if id(leaf) not in lent}
        for leaf in strays:
            leaf.grad = None
        try:
            if loss.requires_grad:
                torch.autograd.backward(loss)
        finally:
            for leaf, gradient in strays.items():
                leaf.grad = gradient


def _leaves_of(tensor: torch.Tensor) -> Iterator[torch.Tensor]:
    waiting, seen = [tensor.grad_fn], set[Any]()
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [following for following, _ in node.next_functions]
            if (leaf := getattr(node, "variable", None)) is not None:
                yield leaf


def _output_of(result: Any) -> Any:
    return Recording.find_output(result)[0] if Recording.find_outputs(result) else None


def _to_numpy(tensor: torch.Tensor) -> Any:
    return (
        readable(tensor).numpy(force=True) if tensor.is_floating_point() else tensor.cpu().numpy()
    )


def _log_mean_square(tensor: torch.Tensor) -> float:
    norm = torch.linalg.vector_norm(readable(tensor), dtype=torch.float64).item()
    return float(2 * np.log(norm) - math.log(tensor.numel())) if norm else -math.inf
