"""Counting the multiply-adds that torch itself carries out."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten


def _contraction(operand: int) -> Callable[[Any, Any], int]:
    return lambda args, result: result.numel() * args[operand].shape[-1]


def _convolution(args: Any, result: Any) -> int:
    x, weight, transposed = args[0], args[1], args[6]
    return int((x if transposed else result).numel() * math.prod(weight.shape[1:]))


def _attention(args: Any, result: Any) -> int:
    query, key, value = args[:3]
    return int(math.prod(query.shape[:-1]) * key.shape[-2] * (key.shape[-1] + value.shape[-1]))


_MACS: dict[Any, Callable[[Any, Any], int]] = {
    **dict.fromkeys((aten.mm, aten.bmm, aten.mv, aten.dot), _contraction(0)),
    **dict.fromkeys((aten.addmm, aten.baddbmm, aten.addmv), _contraction(1)),
    aten.convolution: _convolution,
    aten._scaled_dot_product_flash_attention_for_cpu: _attention,
    aten._scaled_dot_product_flash_attention: _attention,
    aten._scaled_dot_product_efficient_attention: _attention,
    aten._scaled_dot_product_cudnn_attention: _attention,
}


class MacCounter(TorchDispatchMode):
    """Sees each multiply after torch has broken it down, whatever function asked for it."""

    def __init__(self, report: Callable[[int], None]) -> None:
        super().__init__()
        self._report = report

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # otherwise the first use imports all of torch.compile, which takes seconds

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if count := _MACS.get(func.overloadpacket):
            self._report(count(args, result))
        return result
