"""The MZM activation on real modulators: forward through theirs, backward through the twin's curve."""

from typing import Any

import torch
from torch import Tensor

from photonsim.chip.die import Die
from photonsim.chip.modulators import Modulators
from photonsim.devices import modulator
from photonsim.kernels.blockwise import blockwise
from photonsim.nn.activation import driven


class Activations:
    """The activation modulators of a die, driven as its twin believes them to be."""

    def __init__(self, die: Die, twin: Die) -> None:
        real, believed = Modulators.of(die, "activation"), Modulators.of(twin, "activation")
        # The driver applies null + u·V_π as the twin has them, so in terms of u each curve is a little off.
        v_pi, v_null = real.v_pi_v / believed.v_pi_v, (real.v_null_v - believed.v_null_v) / believed.v_pi_v
        self._all, self._believed = real._replace(v_pi_v=v_pi, v_null_v=v_null), believed
        self._serving: dict[tuple[object, ...], Modulators] = {}

    def __call__(self, u: Tensor, rectify: bool, saturate: bool, dim: int) -> Tensor:
        """Light over its peak. Neuron n, along `dim`, is served by modulator n modulo their number."""
        batch = u.reshape(1, -1) if u.ndim < 2 else u[None] if dim % u.ndim == 0 else u
        dim = -1 if u.ndim < 2 else dim % u.ndim - u.ndim
        if (key := (batch.shape[dim], dim, u.device, u.dtype)) not in self._serving:
            chosen = (torch.arange(batch.shape[dim]) % self._all.v_pi_v.numel()).view(-1, *[1] * (-1 - dim))
            like = u.new_empty(0, dtype=torch.promote_types(u.dtype, torch.float32))
            v_pi, v_null = (values.take(chosen).to(like) for values in self._all[:2])
            self._serving[key] = self._all._replace(v_pi_v=v_pi, v_null_v=v_null)
        light: Tensor = _Modulated.apply(batch, self._serving[key], self._believed, rectify, saturate)
        return light if batch is u else light.view(u.shape)


class _Modulated(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, u: Tensor, curve: Modulators, believed: Modulators, rectify: bool, saturate: bool
    ) -> Tensor:
        ctx.save_for_backward(u)
        ctx.shape = {"extinction_db": believed.extinction_db, "curve": believed.curve}
        ctx.driver = (rectify, saturate)
        return blockwise(lambda part: curve.transmission(driven(u[part], rectify, saturate)), u).to(u.dtype)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        (u,) = ctx.saved_tensors

        def through(
            part: slice,
        ) -> Tensor:  # the curve is flat wherever the driver limits, so it needs no mask
            return grad[part] * modulator.slope(u=driven(u[part], *ctx.driver), **ctx.shape)

        return (
            through(slice(None)) if torch.is_grad_enabled() else blockwise(through, u),
            None,
            None,
            None,
            None,
        )
