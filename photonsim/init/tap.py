"""One forward pass with every layer and modulator passed through a function of ours."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from photonsim.init.curve import MzmCurve, Transfer, TransferCurve
from photonsim.init.layers import NORMS, WEIGHTED
from photonsim.network.given import taking
from photonsim.network.inputs import Inputs
from photonsim.nn import mzm

Tap = Callable[[str, Any, Tensor, Transfer], Tensor]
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
        with taking(inputs.shapes):
            return model.train()(*inputs.args, **inputs.kwargs)


class _Calls(TorchFunctionMode):
    """As a mode, it sees `nn.MZM` modules and calls of `nn.mzm` alike."""

    def __init__(self, tap: Tap) -> None:
        self.tap, self.busy = tap, False

    def through(self, name: str, part: Any, forward: Transfer, input: Tensor) -> Tensor:
        self.busy = True  # a curve of the user's may itself call `mzm`
        output = self.tap(name, part, input, forward)
        self.busy = False
        return output

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is mzm and not self.busy:
            curve = MzmCurve(*args[1:3])
            return self.through("MZM", curve, curve, args[0])
        return func(*args, **(kwargs or {}))
