"""How each step gets its gradients, and what happens to the hardware between steps."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from photonsim.chip import Chip
from photonsim.kernels import streams
from photonsim.network.interception import is_compiled, runtime_of
from photonsim.network.runtime import connect
from photonsim.network.state import restore_runtime, runtime_state
from photonsim.training.spending import Spent

LossOf = Callable[[nn.Module], Tensor]


class Method:
    """Backpropagation, for a digital model or a compiled one."""

    def __init__(self, model: nn.Module) -> None:
        self.model, self.description = model, type(self).__name__  # a checkpoint serves one description

    def gradients(self, step: int, loss_of: LossOf) -> Tensor:
        """Fill each parameter's `grad`, and return the loss. Steps count from 1."""
        loss = loss_of(self.model)
        torch.autograd.backward(loss)
        return loss

    def spent(self) -> Spent:
        """What training has taken of a real chip so far."""
        return Spent()

    def state(self) -> dict[str, Any]:
        """Plain values and tensors: all that a resumed run needs beside the weights and the optimizer."""
        return {"runtime": runtime_state(self.model)} if is_compiled(self.model) else {}

    def restore(self, state: dict[str, Any], step: int) -> None:
        """Go on after this many steps."""
        if "runtime" in state:
            header, tensors = state["runtime"]
            restore_runtime(self.model, header, tensors, "the checkpoint")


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
        super().restore(state, step)

    def _draw(self, step: int) -> None:
        runtime_of(self.model).use(
            connect(self._chip, self._twin, streams.key("fresh die", self._seed, step))
        )
