"""One forward pass with every layer and modulator passed through a function of ours."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from photonsim.errors import InputError
from photonsim.init.curve import Transfer, TransferCurve
from photonsim.network.inputs import Inputs
from photonsim.nn import mzm

WEIGHTED = nn.Linear | nn.Conv1d | nn.Conv2d | nn.Conv3d
NORMS = nn.BatchNorm1d | nn.BatchNorm2d | nn.BatchNorm3d | nn.GroupNorm | nn.LayerNorm

Tap = Callable[[str, Any, Tensor, Callable[[Tensor], Tensor]], Tensor]
"""Gets a call's name, its layer or curve, its input and the function that carries it out."""


def tapped(model: nn.Module, inputs: Inputs, tap: Tap) -> Any:
    """The model's output in training mode. Dropout draws the same masks each time, from a stream of its own.

    Normalization layers update their statistics, so pass a copy.
    """
    calls = _Calls(tap)
    with ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng())
        torch.manual_seed(0)
        for name, module in model.named_modules():
            scales = isinstance(module, NORMS) and module.weight is not None
            if scales or isinstance(module, WEIGHTED | TransferCurve):
                stack.callback(setattr, module, "forward", module.forward)
                part = module.function if isinstance(module, TransferCurve) else module
                module.forward = partial(calls.through, name, part, module.forward)
        stack.enter_context(calls)
        inputs = Inputs.of(inputs.kwargs or inputs.args).suited_to(model)
        try:
            return model.train()(*inputs.args, **inputs.kwargs)
        except InputError:
            raise
        except (RuntimeError, TypeError, IndexError, ValueError) as error:
            raise InputError(f"the model cannot take inputs of shape {inputs.shapes}: {error}") from error


class _Calls(TorchFunctionMode):
    """As a mode, it sees `nn.MZM` modules and calls of `nn.mzm` alike."""

    def __init__(self, tap: Tap) -> None:
        self.tap, self.busy = tap, False

    def through(self, name: str, part: Any, forward: Callable[[Tensor], Tensor], input: Tensor) -> Tensor:
        self.busy = True  # a curve of the user's may itself call `mzm`
        output = self.tap(name, part, input, forward)
        self.busy = False
        return output

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is mzm and not self.busy:
            curve = _ideal(*args[1:3])
            return self.through("MZM", curve, curve, args[0])
        return func(*args, **(kwargs or {}))


@cache
def _ideal(rectify: bool, saturate: bool) -> Transfer:
    """One function for each kind of driver, so that what is worked out for one modulator serves the rest."""
    return partial(mzm, rectify=rectify, saturate=saturate)


def by_unit(values: Tensor, axis: int) -> Tensor:
    """A row for each neuron or channel, of its values over the batch and the image."""
    return values.detach().movedim(axis, 0).flatten(1).double()


def signal_variance(values: Tensor, axis: int) -> float:
    """The variance about each neuron's own mean: a constant offset carries no signal."""
    rows = by_unit(values, axis)
    return float((rows - rows[:, :1]).var(1, correction=0).mean())


def unit_axis(layer: nn.Module) -> int:
    """The axis of a layer's output that its bias runs along."""
    return -1 if isinstance(layer, nn.Linear | nn.LayerNorm) else 1
