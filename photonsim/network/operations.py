"""The calls of torch that a chip takes over. Each has torch's own signature after the interceptor, and
returns NotImplemented to leave the call to torch."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.nn import functional

from photonsim.nn.activation import mzm
from photonsim.nn.geometry import Convolution, Dense

if TYPE_CHECKING:
    from photonsim.network.interception import Interceptor

Size = int | Sequence[int]


def linear(chip: "Interceptor", input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Any:
    if weight.ndim != 2:
        return NotImplemented
    return chip.multiply(chip.name_of(weight), input, weight, bias, Dense())


def per_axis(size: Size, axes: int) -> tuple[int, ...]:
    sizes = (size,) if isinstance(size, int) else tuple(size)
    return sizes * axes if len(sizes) == 1 else sizes


def convolution(
    axes: int,
    chip: "Interceptor",
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Size = 1,
    padding: Size | str = 0,
    dilation: Size = 1,
    groups: int = 1,
) -> Any:
    if weight.ndim != axes + 2 or input.ndim not in (axes + 1, axes + 2):
        return NotImplemented
    geometry = Convolution(tuple(weight.shape[2:]), per_axis(stride, axes), per_axis(dilation, axes), groups)
    if padding == "same" and set(geometry.stride) == {1}:
        totals = [step * (size - 1) for size, step in zip(geometry.kernel, geometry.dilation, strict=True)]
    elif isinstance(padding, str):
        if padding != "valid":
            return NotImplemented
        totals = []
    else:
        totals = [2 * size for size in per_axis(padding, axes)]
    x = input if input.ndim == axes + 2 else input[None]
    if any(totals):
        x = functional.pad(
            x, [side for total in reversed(totals) for side in (total // 2, total - total // 2)]
        )
    chip.same_light(input, x)
    output = chip.multiply(chip.name_of(weight), x, weight, bias, geometry)
    return output if input.ndim == axes + 2 else output[0]


def activation(chip: "Interceptor", u: Tensor, rectify: bool, saturate: bool, dim: int | None) -> Tensor:
    return chip.activate(u, rectify, saturate, dim)


OPERATIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    functional.linear: linear,
    torch.conv1d: partial(convolution, 1),
    torch.conv2d: partial(convolution, 2),
    torch.conv3d: partial(convolution, 3),
    mzm: activation,
}
