"""How a layer's input falls into vectors for the chip, and how PyTorch itself computes the layer."""

import functools
import math
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from photonsim.kernels.job import Windows

_REMEMBERED = 1024  # kinds of call
Form = tuple[tuple[int, ...], torch.dtype]
_forms: dict[tuple[object, ...], Form] = {}


class Geometry(Protocol):
    @property
    def groups(self) -> int: ...

    @property
    def neuron_dim(self) -> int:
        """The axis of the outputs, counted from the end."""

    def exact(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor: ...

    def empty_output(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Form:
        """The output's shape and dtype, from PyTorch on no samples, which raises as it would on all."""

    def windows(self, x: Tensor) -> Windows: ...

    def gradients(
        self, grad: Tensor, x: Tensor, weight: Tensor, wanted: tuple[bool, ...]
    ) -> tuple[Tensor | None, ...]:
        """Those for the input, the weight and the bias."""


def matrices(weight: Tensor, groups: int) -> Tensor:
    """A layer's weight as (groups, outputs, inputs), in float32."""
    return in_float32(weight).reshape(groups, weight.shape[0] // groups, -1)


def in_float32(tensor: Tensor) -> Tensor:
    """And detached."""
    tensor = tensor.detach() if tensor.requires_grad else tensor
    return tensor if tensor.dtype == torch.float32 else tensor.float()


def autocast_kind(x: Tensor) -> str | None:
    """The type of its device, if autocast is on there."""
    kind = "cpu" if x.is_cpu else x.device.type
    return kind if torch.is_autocast_enabled(kind) else None


def output_form(x: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry, kind: str | None) -> Form:
    """`geometry.empty_output`, which is remembered for like calls. `kind` is that of `autocast_kind`."""
    call = (
        geometry, kind and torch.get_autocast_dtype(kind),
        x.shape, x.dtype, x.is_cpu or x.device, weight.shape, weight.dtype, weight.is_cpu or weight.device,
        None if bias is None else (bias.shape, bias.dtype, bias.is_cpu or bias.device),
    )  # fmt: skip
    if (form := _forms.get(call)) is None:
        if len(_forms) >= _REMEMBERED:
            _forms.clear()
        form = _forms[call] = geometry.empty_output(
            x, weight.detach(), None if bias is None else bias.detach()
        )
    return form


def _grid(counts: tuple[int, ...], steps: tuple[int, ...], device: torch.device) -> Tensor:
    """Flat offsets of the points of a regular grid."""
    offsets = torch.zeros(1, dtype=torch.int64, device=device)
    for count, step in zip(counts, steps, strict=True):
        offsets = (offsets[:, None] + torch.arange(count, device=device) * step).flatten()
    return offsets


def _source(x: Tensor, features: int) -> Tensor:
    x = in_float32(x).contiguous()
    return x if x.ndim == 2 and x.shape[1] == features else x.view(-1, features)


class Dense:
    groups, neuron_dim = 1, -1

    def exact(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return torch.nn.functional.linear(x, weight, bias)

    def empty_output(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Form:
        return (*x.shape[:-1], len(weight)), self.exact(x.new_empty(0, *x.shape[-1:]), weight, bias).dtype

    def windows(self, x: Tensor) -> Windows:
        inputs = x.shape[-1]
        return Windows(_source(x, inputs), *_pointwise(inputs, x.device))

    def gradients(
        self, grad: Tensor, x: Tensor, weight: Tensor, wanted: tuple[bool, ...]
    ) -> tuple[Tensor | None, ...]:
        rows, given = (
            (grad, x) if x.ndim == 2 else (grad.reshape(-1, len(weight)), x.reshape(-1, x.shape[-1]))
        )
        return (
            grad.matmul(weight) if wanted[0] else None,
            rows.t().mm(given) if wanted[1] else None,
            rows.sum(0) if wanted[2] else None,
        )


@dataclass(frozen=True)
class Convolution:
    """Over any number of dimensions, on a batch that is already padded."""

    kernel: tuple[int, ...]
    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    groups: int

    @property
    def neuron_dim(self) -> int:
        return -1 - len(self.kernel)

    def exact(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        convolve = (torch.conv1d, torch.conv2d, torch.conv3d)[len(self.kernel) - 1]
        return convolve(x, weight, bias, self.stride, 0, self.dilation, self.groups)

    def empty_output(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Form:
        empty = self.exact(x[:0], weight, bias)
        return (len(x), *empty.shape[1:]), torch.nn.functional.linear(
            x.new_empty(0, 1), weight.new_empty(0, 1)
        ).dtype

    def windows(self, x: Tensor) -> Windows:
        return Windows(_source(x, x.shape[1:].numel()), *self.layout(x.shape[1:], x.device))

    @functools.lru_cache(maxsize=_REMEMBERED)  # noqa: B019
    def layout(self, sample: tuple[int, ...], device: torch.device) -> tuple[Tensor, Tensor]:
        """The places and the taps, for samples of this shape."""
        channels, *sizes = sample
        steps = [math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))]
        axes = list(zip(sizes, steps, self.kernel, self.stride, self.dilation, strict=True))
        counts = tuple(
            (size - dilation * (kernel - 1) - 1) // stride + 1 for size, _, kernel, stride, dilation in axes
        )
        places = _grid(counts, tuple(step * stride for _, step, _, stride, _ in axes), device)
        tap_steps = (math.prod(sizes), *(step * dilation for _, step, _, _, dilation in axes))
        taps = _grid((channels, *self.kernel), tap_steps, device).view(self.groups, -1)
        return places, taps

    def gradients(
        self, grad: Tensor, x: Tensor, weight: Tensor, wanted: tuple[bool, ...]
    ) -> tuple[Tensor | None, ...]:
        none = [0] * len(self.kernel)
        return tuple(
            torch.ops.aten.convolution_backward(
                grad,
                x,
                weight,
                [len(weight)],
                self.stride,
                none,
                self.dilation,
                False,
                none,
                self.groups,
                wanted,
            )
        )


@functools.lru_cache(maxsize=_REMEMBERED)
def _pointwise(inputs: int, device: torch.device) -> tuple[Tensor, Tensor]:
    return Convolution((), (), (), 1).layout((inputs,), device)
