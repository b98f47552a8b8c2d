"""Pooling stays digital, but its commonest kind has a quicker kernel than torch's."""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from photonsim.kernels import pooling, threads

if TYPE_CHECKING:
    from photonsim.network.interception import Interceptor

_TWO, _NONE = (2, (2, 2), [2, 2]), (0, (0, 0), [0, 0])


def _halved(chip: "Interceptor", x: Tensor, size: Any, stride: Any, padding: Any, averages: bool) -> Any:
    usual = size in _TWO and stride in (None, *_TWO) and padding in _NONE
    plain = type(x) is Tensor and x.layout is torch.strided and not x.is_nested and threads.takes(x)
    if not (usual and plain) or threads.differentiating() or chip.origins.of(x):
        return NotImplemented
    fits = x.ndim == 4 and x.numel() and min(x.shape[2:]) > 1 and x.is_contiguous()
    return pooling.halved(x, averages) if fits else NotImplemented


def average(
    chip: "Interceptor", input: Tensor, kernel_size: Any, stride: Any = None, padding: Any = 0,
    ceil_mode: bool = False, count_include_pad: bool = True, divisor_override: int | None = None,
) -> Any:  # fmt: skip
    if ceil_mode or divisor_override is not None:
        return NotImplemented
    return _halved(chip, input, kernel_size, stride, padding, averages=True)


def maximum(
    chip: "Interceptor", input: Tensor, kernel_size: Any, stride: Any = None, padding: Any = 0,
    dilation: Any = 1, ceil_mode: bool = False, return_indices: bool = False,
) -> Any:  # fmt: skip
    if ceil_mode or return_indices or dilation not in (1, (1, 1)):
        return NotImplemented
    return _halved(chip, input, kernel_size, stride, padding, averages=False)
