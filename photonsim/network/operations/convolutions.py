"""Convolutions and transposed convolutions, over one to three axes."""

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.nn import functional

from photonsim.nn.geometry import Convolution

if TYPE_CHECKING:
    from photonsim.network.interception import Interceptor

Size = int | Sequence[int]


def _per_axis(size: Size, axes: int) -> tuple[int, ...]:
    sizes = tuple(size) if isinstance(size, Sequence) else (int(size),)
    return sizes * axes if len(sizes) == 1 else sizes


def _batch(chip: "Interceptor", input: Tensor, axes: int) -> Tensor:
    if input.ndim == axes + 2:
        return input
    chip.note_batch(None, len(input))
    return input[None]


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
    geometry = Convolution(
        tuple(weight.shape[2:]), _per_axis(stride, axes), _per_axis(dilation, axes), groups
    )
    if padding == "same" and set(geometry.stride) == {1}:
        totals = [step * (size - 1) for size, step in zip(geometry.kernel, geometry.dilation, strict=True)]
    elif isinstance(padding, str):
        if padding != "valid":
            return NotImplemented
        totals = []
    else:
        totals = [2 * size for size in _per_axis(padding, axes)]
    x = _batch(chip, input, axes)
    if any(totals):
        x = functional.pad(
            x, [side for total in reversed(totals) for side in (total // 2, total - total // 2)]
        )
    chip.same_light(input, x)
    output = chip.multiply(chip.name_of(weight, groups=groups), x, weight, bias, geometry)
    return output if input.ndim == axes + 2 else output[0]


def transposed(
    axes: int,
    chip: "Interceptor",
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Size = 1,
    padding: Size = 0,
    output_padding: Size = 0,
    groups: int = 1,
    dilation: Size = 1,
) -> Any:
    """The chip turns each input position into a patch of every output channel, so it multiplies no stuffed
    zeros. The patches are added digitally where they overlap."""
    if weight.ndim != axes + 2 or input.ndim not in (axes + 1, axes + 2):
        return NotImplemented
    x, kernel, ones = _batch(chip, input, axes), weight.shape[2:], (1,) * axes
    options = [_per_axis(size, axes) for size in (stride, padding, output_padding, dilation)]
    strides, paddings, extras, dilations = options
    # On no samples, torch checks the arguments as it would on all, and tells the output's shape.
    torchs = getattr(torch, f"conv_transpose{axes}d")
    channels, *sizes = torchs(x[:0], weight, bias, strides, paddings, extras, groups, dilations).shape[1:]

    matrix = weight.flatten(1).unflatten(0, (groups, -1)).mT.flatten(0, 1)
    matrix = matrix.contiguous().view(*matrix.shape, *ones)
    chip.same_light(input, x)
    name = chip.name_of(matrix, chip.origins.of(weight), groups)
    if name is None:
        chip.neuron_dim = -1 - axes
        return NotImplemented
    patches = chip.multiply(name, x, matrix, None, Convolution(ones, ones, ones, groups))

    output = patches.new_zeros(len(x), channels, *(n + 2 * p for n, p in zip(sizes, paddings, strict=True)))
    spans = [
        [slice(tap * gap, tap * gap + (count - 1) * step + 1, step) for tap in range(taps)]
        for taps, count, step, gap in zip(kernel, x.shape[2:], strides, dilations, strict=True)
    ]
    by_tap = patches.unflatten(1, (channels, kernel.numel())).unbind(2)
    for span, part in zip(itertools.product(*spans), by_tap, strict=True):
        output[(slice(None), slice(None), *span)].add_(part)
    output = functional.pad(output, [-side for side in reversed(paddings) for _ in range(2)])
    if bias is not None:
        output = output + bias.to(output.dtype).view(-1, *ones)
    return output if input.ndim == axes + 2 else output[0]
