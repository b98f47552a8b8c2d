"""Scoring a model."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Annotated, Any

import torch
from pydantic import AliasChoices, Field
from torch import Tensor, nn
from torch.utils._pytree import tree_map

from photonsim.errors import InputError
from photonsim.kernels.placement import device_of
from photonsim.kernels.transfers import all_finite
from photonsim.network.interception import is_compiled, runtime_of
from photonsim.network.model_checks import check_module, modes_kept, taking
from photonsim.nn.hardware import SLIGHT_INTERFERENCE
from photonsim.training.loaders import Data, Loader, source
from photonsim.training.samples import Samples
from photonsim.training.scorers import Scorer, main_output
from photonsim.training.task import Task, applied


@dataclass(frozen=True, repr=False)
class Score:
    """What `evaluate` returns.

    Attributes:
        loss: the task's mean loss.
        metric: the task's metric. It is also an attribute under its own name, such as `error_pct` or `mse`.
        name: that name.
        others: the task's further metrics, by name.
    """

    loss: float
    metric: Annotated[float, Field(validation_alias=AliasChoices("metric", "error_pct"))]  # its older name
    name: str = "error_pct"
    others: dict[str, float] = field(default_factory=dict, hash=False)

    def by_name(self) -> dict[str, float]:
        """The metric, the loss, and then the task's other metrics."""
        return {self.name: self.metric, "loss": self.loss, **self.others}

    def __getattr__(self, name: str) -> float:
        known = self.by_name() if "others" in vars(self) else {}  # a copy is asked before it is filled
        if name not in known:
            raise AttributeError(f"this score has no {name!r}, but {', '.join(known)}")
        return known[name]

    def __repr__(self) -> str:
        values = {"loss": self.loss} | self.by_name()
        return f"Score({', '.join(f'{name}={value!r}' for name, value in values.items())})"

    @classmethod
    def missing(cls, name: str, others: Any = ()) -> "Score":
        """NaN throughout."""
        return cls(math.nan, math.nan, name, dict.fromkeys(others, math.nan))


def evaluate(
    model: nn.Module, samples: Data, batch_size: int = 512, *, task: Task | str = "classification"
) -> Score:
    """Score one pass in `eval()` mode. Outputs that are not finite give NaN, never a guess.

    Args:
        model: a digital or a compiled model.
        samples, task: as in `train`.
        batch_size: how many of `Samples` go through the model at once.
    """
    check_module(model)
    task, device, finite = Task.of(task), device_of(model), True
    loss = None if task.loss is None else _Mean(task.loss, task, of_all=False)
    metric = None if task.metric is None else _Mean(task.metric, task, of_all=True)
    others = {name: _Mean(function, task, of_all=True) for name, function in task.others.items()}
    with evaluating(model), torch.no_grad():
        for number, batch in enumerate(_as_sent(source(samples), model).in_order(batch_size)):
            batch = batch.to(device)
            with taking(tuple(batch.tensors[0].shape)):
                outputs = batch.outputs_of(model)
            if not number:
                task.check_pairing(outputs, batch.labels)
            if finite := finite and all_finite(main_output(outputs)):
                for mean in filter(None, [loss, metric, *others.values()]):
                    mean.add(outputs, batch.labels)
    if not finite:
        return Score.missing(task.name, others)
    mean_loss = math.nan if loss is None else loss.value()
    overall = task.overall(mean_loss if metric is None else metric.value())
    return Score(mean_loss, overall, task.name, {name: mean.value() for name, mean in others.items()})


def _as_sent(data: Samples | Loader, model: nn.Module) -> Samples | Loader:
    """Where neighbours in time interfere, those of a sample's own class would leak its label."""
    if not (isinstance(data, Samples) and is_compiled(model)):
        return data
    taps = runtime_of(model).hardware.taps(1, of_die=True)
    return data.draw(len(data), seed=0) if taps.error > SLIGHT_INTERFERENCE else data


class _Mean:
    """Of a function over batches.

    A metric that gives one number, such as an rms or a correlation, need not be a mean. So it is `of_all`:
    the batches are kept, and it is applied to them together.
    """

    def __init__(self, function: Scorer, task: Task, of_all: bool) -> None:
        self._function, self._task, self._of_all = function, task, of_all
        self._sum, self._count, self._kept = 0.0, 0.0, list[tuple[Any, Tensor]]()

    def add(self, outputs: Any, labels: Tensor) -> None:
        values = None if self._kept else applied(self._function, outputs, labels).cpu().double()
        if values is None or (self._of_all and not values.ndim and (len(labels) > 1 or not self._count)):
            self._kept.append((outputs, labels))
            return
        weights = self._task.weights(labels)
        weights = values.new_ones(len(labels)) if weights is None else weights.cpu()
        self._sum, self._count = (
            self._sum + float((values * weights).sum()),
            self._count + float(weights.sum()),
        )

    def value(self) -> float:
        if not self._kept:
            return self._sum / self._count if self._count else math.nan
        try:
            whole = tree_map(
                lambda *parts: torch.cat(parts) if torch.is_tensor(parts[0]) else parts[0], *self._kept
            )
        except (RuntimeError, ValueError) as error:
            raise InputError(
                f"batches of several shapes need a metric with a value for each sample: {error}"
            ) from None
        return float(applied(self._function, *whole).mean())


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Put a model in `eval()` mode, then each of its modules back as it was."""
    with modes_kept(model):
        model.eval()
        yield
