"""The MZM activation on real modulators: forward through theirs, backward through the twin's curve."""

import math
from typing import Any

import torch
from torch import Tensor

from photonsim.chip.modulators import Modulators
from photonsim.kernels.blockwise import blockwise
from photonsim.nn.activation import driven


def modulated(
    u: Tensor, real: Modulators, believed: Modulators, rectify: bool, saturate: bool, dim: int
) -> Tensor:
    """Neuron n, along `dim`, is served by modulator n modulo their number. The result is light over its peak."""
    batch = u.reshape(1, -1) if u.ndim < 2 else u[None] if dim % u.ndim == 0 else u
    dim = -1 if u.ndim < 2 else dim % u.ndim - u.ndim
    serving = (torch.arange(batch.shape[dim]) % real.v_pi_v.numel()).view(-1, *[1] * (-1 - dim))
    # The driver applies null + u·V_π as the twin has them, so in terms of u the curve is a little off.
    v_pi, v_null = real.v_pi_v / believed.v_pi_v, (real.v_null_v - believed.v_null_v) / believed.v_pi_v
    precision = torch.promote_types(u.dtype, torch.float32)
    curve = real._replace(
        v_pi_v=v_pi.take(serving).to(u.device, precision),
        v_null_v=v_null.take(serving).to(u.device, precision),
    )
    light: Tensor = _Modulated.apply(batch, curve, believed.floor, rectify, saturate)
    return light if batch is u else light.view(u.shape)


class _Modulated(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, u: Tensor, curve: Modulators, floor: float, rectify: bool, saturate: bool
    ) -> Tensor:
        ctx.save_for_backward(u)
        ctx.floor, ctx.driver = floor, (rectify, saturate)
        return blockwise(lambda part: curve.transmission(driven(u[part], rectify, saturate)), u).to(u.dtype)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        (u,) = ctx.saved_tensors

        def through(
            part: slice,
        ) -> Tensor:  # the curve is flat wherever the driver limits, so it needs no mask
            slope = torch.sin(driven(u[part], *ctx.driver) * math.pi) * (math.pi / 2 * (1 - ctx.floor))
            return grad[part] * slope

        return (
            through(slice(None)) if torch.is_grad_enabled() else blockwise(through, u),
            None,
            None,
            None,
            None,
        )
