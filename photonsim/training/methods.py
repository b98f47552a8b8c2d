"""How each step gets its gradients, and what happens to the hardware between steps."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from photonsim.chip import Chip
from photonsim.errors import InputError
from photonsim.kernels import streams
from photonsim.network.interception import runtime_of
from photonsim.network.model_checks import taking
from photonsim.network.runtime import connect
from photonsim.training.samples import Samples
from photonsim.training.spending import Spent
from photonsim.training.task import Task


@dataclass(frozen=True)
class LossOf:
    """Called with a network, it runs one step's `batch` through that, and returns the `task`'s mean loss."""

    batch: Samples
    task: Task
    penalty: Callable[[], Tensor | float]
    first: bool
    """Whether this is a run's first step, in which the task is checked against the outputs."""

    def __call__(self, network: nn.Module) -> Tensor:
        if self.first:
            with taking(tuple(self.batch.tensors[0].shape)):
                outputs = self.batch.outputs_of(network)
            self.task.check_pairing(outputs, self.batch.labels)
        else:
            outputs = self.batch.outputs_of(network)
        loss, penalty = self.task.mean_loss(outputs, self.batch.labels), self.penalty()
        return loss + penalty if isinstance(penalty, Tensor) or penalty else loss


class Method:
    """Backpropagation, for a digital model or a compiled one. A training rule of your own is a subclass.

    Attributes:
        model: the model that is being trained.
    """

    def __init__(self, model: nn.Module) -> None:
        self.model, self.description = model, type(self).__name__  # a checkpoint serves one description

    def gradients(self, step: int, loss_of: LossOf) -> Tensor:
        """Fill each parameter's `grad`, and return the loss.

        Args:
            step: the step's number, from 1.
            loss_of: `loss_of(self.model)` runs the step's batch and gives its loss. `loss_of.batch` is that
                batch.
        """
        loss = loss_of(self.model)
        if not loss.requires_grad:
            raise InputError(
                "the loss has no gradient: it is not differentiable, or all the weights are frozen. "
                "Only SPSA can train on a loss that has none"
            )
        torch.autograd.backward(loss)
        return loss

    def spent(self) -> Spent:
        """What training has taken of a real chip so far."""
        return Spent()

    def state(self) -> dict[str, Any]:
        """A dict of the tensors and plain values that it keeps between steps, so that a run can resume."""
        return {}

    def restore(self, state: dict[str, Any], step: int) -> None:
        """Take back what `state` gave, to go on after this many steps."""


class FreshDies(Method):
    """Backpropagation on another simulated die of the chip at each step, so that no one die is learned."""

    def __init__(self, sim: nn.Module, chip: Chip, twin: Chip | None, seed: int) -> None:
        super().__init__(sim)
        self._chip, self._twin, self._seed = chip, twin, seed

    def gradients(self, step: int, loss_of: LossOf) -> Tensor:
        self._draw(step)
        return super().gradients(step, loss_of)

    def restore(self, state: dict[str, Any], step: int) -> None:
        self._draw(step)

    def _draw(self, step: int) -> None:
        runtime_of(self.model).refitted().use(
            connect(self._chip, self._twin, streams.key("fresh die", self._seed, step))
        )
