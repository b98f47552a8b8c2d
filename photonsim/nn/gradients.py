"""The backward pass of a photonic layer. It goes straight through programming, noise and converters."""

from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, Literal

import torch
from torch import Tensor

from photonsim.chip.tiling import Tiling
from photonsim.kernels.job import Windows
from photonsim.kernels.taps import SHARP, Taps
from photonsim.kernels.threads import eager
from photonsim.nn.geometry import Geometry, autocast_kind, matrices, output_form
from photonsim.nn.program import Program

if TYPE_CHECKING:
    from photonsim.nn.layer import PhotonicLayer

_AS_IT_IS = nullcontext()

Backward = Literal["twin", "chip", "die"]
"""What carries errors back to a layer's input: the matrices that the twin expects, digitally; the chip, with
the weights transposed; or the matrices that a simulated die really applies, which no laboratory knows."""


def send_errors(layer: "PhotonicLayer", errors: Tensor, weights: Tensor) -> Tensor:
    """(vectors, groups, inputs) through (groups, outputs, inputs) on the chip, as (vectors, groups, outputs).

    Errors span orders of magnitude, so each vector is scaled to fill the DAC, and its result scaled back.
    """
    errors = errors.detach().float()
    peaks = errors.abs().amax(-1, keepdim=True)
    windows = Windows.of(errors / peaks.clamp(min=1e-30))
    if layer.hardware.exact:
        layer.count(Tiling.of(weights, layer.hardware.chip), windows.count, passes=2)
        return torch.einsum("vgi,goi->vgo", errors, weights)
    output, _ = layer.run(
        windows, weights.contiguous().flatten(0, 1), None, training=True, with_gradients=True
    )
    return output.view(*errors.shape[:2], -1) * peaks


def _by_vector(
    grad: Tensor, x: Tensor, weight: Tensor, applied: Tensor, taps: Taps, ctx: Any
) -> tuple[Tensor | None, ...]:
    """Each vector's error goes back through the matrix, on the chip or not, and then through the taps."""
    geometry, transposed, program, wanted = (
        ctx.geometry,
        ctx.layer.transposed,
        ctx.program,
        ctx.needs_input_grad,
    )
    windows, twice = geometry.windows(x), torch.is_grad_enabled()
    errors = grad.float().reshape(len(windows.source), -1, len(windows.places)).mT
    errors = errors.reshape(windows.count, geometry.groups, -1)
    with torch.enable_grad():
        given = x if twice and x.requires_grad else x.detach().requires_grad_()
        parts = [windows._replace(source=given.float().reshape(windows.source.shape)).unfolded()]
        if taps != SHARP:
            parts.append(program.encoding.interference(parts[0].nan_to_num(0, 0, 0), program.scales, taps))
    of_x = of_weight = None
    if wanted[0]:
        if transposed is None:
            back = torch.einsum("vgo,goi->vgi", errors, applied.float().reshape(*errors.shape[1:], -1))
        else:
            back = send_errors(transposed, errors, matrices(weight, geometry.groups).mT)
        (of_x,) = torch.autograd.grad(
            parts, given, [back, back.nan_to_num(0, 0, 0)][: len(parts)], create_graph=twice
        )
    if wanted[1]:
        of_weight = torch.einsum("vgo,vgi->goi", errors, sum(parts)).reshape(weight.shape)
    return of_x, of_weight, errors.sum(0).flatten() if wanted[2] else None


def _without_autocast(kind: str | None) -> AbstractContextManager[None]:
    return torch.autocast(kind, enabled=False) if kind else _AS_IT_IS


def through_hardware(
    x: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry, layer: "PhotonicLayer", *modes: bool
) -> tuple[Tensor, Program | None]:
    """The forward pass, with gradients off."""
    if layer.hardware.exact:
        return geometry.exact(x, weight, bias).clone(), None
    kind = autocast_kind(x)
    shape, dtype = output_form(x, weight, bias, geometry, kind)
    with _without_autocast(kind):
        output, program = layer.run(geometry.windows(x), weight, bias, *modes)
    output.resize_(*shape)  # a view would refuse an in-place activation
    return output if dtype == output.dtype else output.to(dtype), program


class OnHardware(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        call: tuple[Geometry, "PhotonicLayer", bool, bool],
    ) -> Tensor:
        geometry, layer, _, _ = call
        output, ctx.program = through_hardware(x, weight, bias, *call)
        ctx.geometry, ctx.layer = geometry, layer
        if ctx.program is not None and ctx.needs_input_grad[0] and layer.transposed is None:
            ctx.program.awaited += 1
        ctx.save_for_backward(x, weight)
        return output

    @staticmethod
    @eager
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), layer, program = ctx.saved_tensors, ctx.layer, ctx.program
        for_x, _, _ = wanted = ctx.needs_input_grad[:3]
        taps = SHARP if program is None else layer.hardware.learned_taps(layer.reads, layer.backward == "die")
        on_chip, applied = layer.transposed is not None, weight
        with _without_autocast(autocast_kind(x)):
            if for_x and program is not None and not on_chip:
                if layer.backward == "die":
                    applied = program.applied_by(layer.hardware.target).reshape(weight.shape)
                else:
                    applied = program.believed(weight.shape)
                program.awaited -= not torch._C._autograd._get_current_graph_task_keep_graph()
                applied = applied + (weight - weight.detach()) if torch.is_grad_enabled() else applied
            if taps != SHARP or (for_x and on_chip):
                return *_by_vector(grad, x, weight, applied, taps, ctx), None
        if not x.dtype == applied.dtype == grad.dtype:
            x, applied = x.to(grad.dtype), applied.to(grad.dtype)
        return *ctx.geometry.gradients(grad, x, applied, wanted), None
