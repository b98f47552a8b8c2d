"""The calls of torch that a chip takes over. Each has torch's own signature after the interceptor, and
returns NotImplemented to leave the call to torch."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.nn import functional

from photonsim.network.operations import attention, convolutions, pooling, products, recurrent
from photonsim.nn.activation import Driver, mzm
from photonsim.nn.transfer_curve import transfer

if TYPE_CHECKING:
    from photonsim.network.interception import Interceptor


def _activation(chip: "Interceptor", u: Tensor, rectify: bool, saturate: bool, dim: int | None) -> Tensor:
    return chip.activate(u, Driver(rectify, saturate), dim)


OPERATIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    functional.linear: products.linear,
    **dict.fromkeys((torch.matmul, torch.linalg.matmul, Tensor.matmul, Tensor.__matmul__), products.matmul),
    **dict.fromkeys((torch.mm, Tensor.mm), products.mm),
    **dict.fromkeys((torch.mv, Tensor.mv), products.mv),
    **dict.fromkeys((torch.addmm, Tensor.addmm), products.addmm),
    torch.conv1d: partial(convolutions.convolution, 1),
    torch.conv2d: partial(convolutions.convolution, 2),
    torch.conv3d: partial(convolutions.convolution, 3),
    torch.conv_transpose1d: partial(convolutions.transposed, 1),
    torch.conv_transpose2d: partial(convolutions.transposed, 2),
    torch.conv_transpose3d: partial(convolutions.transposed, 3),
    functional.multi_head_attention_forward: attention.multi_head,
    **{getattr(torch, kind): partial(recurrent.network, step) for kind, step in recurrent.STEPS.items()},
    **{
        getattr(torch, f"{kind}_cell"): partial(recurrent.cell, step)
        for kind, step in recurrent.STEPS.items()
    },
    functional.avg_pool2d: pooling.average,
    functional.max_pool2d: pooling.maximum,
    mzm: _activation,
    transfer: lambda chip, u, curve: chip.activate(u, curve, curve.dim),
}
