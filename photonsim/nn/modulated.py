"""Activations on real modulators: forward through theirs, backward through the twin's curve."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from photonsim.chip.die import Die
from photonsim.chip.modulators import Modulators
from photonsim.devices import modulator
from photonsim.kernels import threads
from photonsim.kernels.blockwise import blockwise
from photonsim.kernels.readout import Readout
from photonsim.kernels.sine_squared import FusedSine
from photonsim.kernels.transfers import uploaded
from photonsim.nn.activation import MZM, Driver, drive_limits, driven
from photonsim.nn.transfer_curve import TransferCurve

Curve = Driver | TransferCurve
Detector = Callable[[Tensor], Tensor]


class _Reading(NamedTuple):
    """How one call's light is read back."""

    readout: Readout | None = None
    key: int = 0
    detector: Detector | None = None

    def __call__(
        self, curve: Callable[[Tensor], Tensor], u: Tensor, span: float = 1.0, peak: float = 1.0
    ) -> Tensor:
        """In plain torch, with no gradient. `span` and `peak` are the ranges of the DAC and the ADC."""
        readout, dtype = self.readout or Readout(), torch.promote_types(u.dtype, torch.float32)
        light = blockwise(lambda part: curve(readout.drive(u[part].to(dtype), span)), u).to(dtype)
        if self.readout is not None:
            light = self.detector(light) if self.detector else readout.detected(light, self.key)
            light = readout.converted(light, peak)
        return light.to(u.dtype)


class _Row(NamedTuple):
    """The modulators that serve one layer's neurons, which lie along `dim`."""

    real: Modulators
    believed: Modulators
    driver: Driver
    dim: int
    fused: FusedSine | None  # where a kernel can stand in for torch
    believed_floor: float

    @classmethod
    def of(cls, real: Modulators, believed: Modulators, driver: Driver, dim: int) -> "_Row":
        fits = real.curve is None and threads.takes(real.v_pi_v)
        fused = FusedSine(real.v_pi_v, real.v_null_v, real.floor, drive_limits(*driver)) if fits else None
        return cls(real, believed, driver, dim, fused, float(believed.floor))

    def __call__(self, u: Tensor, reading: _Reading) -> Tensor:
        if not threads.differentiating():
            return self.light(u, reading)
        light: Tensor = _Modulated.apply(u, (self, reading))  # type: ignore[no-untyped-call]
        return light

    def light(self, u: Tensor, reading: _Reading) -> Tensor:
        """With autograd off."""
        if self.fused and not reading.detector and u.dtype == torch.float32:
            return self.fused.light(u, self.dim, reading.readout, reading.key)
        return reading(lambda drive: self.real.transmission(driven(drive, *self.driver)), u.detach())


class Activations:
    """The activation modulators of a die, driven as its twin believes them to be.

    A `detector` takes the place of the readout's own noise.
    """

    def __init__(
        self, die: Die, twin: Die, readout: Readout | None, detector: Detector | None = None
    ) -> None:
        real, believed = Modulators.of(die, "activation"), Modulators.of(twin, "activation")
        # The driver applies null + u·V_π as the twin has them, so in terms of u each curve is a little off.
        v_pi, v_null = real.v_pi_v / believed.v_pi_v, (real.v_null_v - believed.v_null_v) / believed.v_pi_v
        self._all, self._believed = real._replace(v_pi_v=v_pi, v_null_v=v_null), believed
        self.readout, self._detector = readout, detector
        self._serving: dict[tuple[object, ...], _Row] = {}

    def __call__(self, u: Tensor, curve: Curve, dim: int, key: int) -> Tensor:
        """Light over its peak. Neuron n, along `dim`, is served by modulator n modulo their number."""
        batch = u.reshape(1, -1) if u.ndim < 2 else u[None] if dim % u.ndim == 0 else u
        dim = -1 if u.ndim < 2 else dim % u.ndim - u.ndim
        driver = curve if isinstance(curve, Driver) else Driver(rectify=False, saturate=False)
        if (row := self._serving.get(form := (batch.shape[dim], dim, u.device, u.dtype, driver))) is None:
            chosen = torch.arange(batch.shape[dim], device="cpu") % self._all.v_pi_v.numel()
            chosen, dtype = chosen.view(-1, *[1] * (-1 - dim)), torch.promote_types(u.dtype, torch.float32)
            v_pi, v_null = (uploaded(values.take(chosen), u.device, dtype) for values in self._all[:2])
            real = self._all._replace(v_pi_v=v_pi, v_null_v=v_null)
            row = self._serving[form] = _Row.of(real, self._believed, driver, dim)
        reading = _Reading(self.readout, key, self._detector)
        light = (
            row(batch, reading)
            if isinstance(curve, Driver)
            else _through_curve(batch, curve, row.real, reading)
        )
        return light if batch is u else light.view(u.shape)


def _through_curve(u: Tensor, curve: TransferCurve, real: Modulators, reading: _Reading) -> Tensor:
    """Each device shifts and stretches the curve, as it would an MZM's. Gradients are the curve's own."""
    span, peak = curve.converter_ranges
    with torch.no_grad():
        light = reading(
            lambda drive: curve.function(((drive - real.v_null_v) / real.v_pi_v).to(u.dtype)), u, span, peak
        )
    if not torch.is_grad_enabled():
        return light
    believed = curve.function(u)
    return light + (believed - believed.detach())


@functools.cache
def _ideal_row(driver: Driver) -> _Row:
    ideal = Modulators(one := torch.ones(1, dtype=torch.float32, device="cpu"), 0 * one, None, None)
    return _Row.of(ideal, ideal, driver, 0)  # one modulator serves all


class FusedMZM(MZM):
    """An ideal MZM in one pass each way. It trains faster on a CPU, but torch cannot trace or export it."""

    @threads.eager
    def forward(self, u: Tensor) -> Tensor:
        if u.ndim == 4 and u.stride(1) == 1 and not u.is_contiguous():  # channels last
            return self.forward(u.permute(0, 2, 3, 1).contiguous()).permute(0, 3, 1, 2)
        if not (u.is_cpu and u.dtype == torch.float32 and u.ndim and u.numel()):
            return super().forward(u)
        return _ideal_row(Driver(self.rectify, self.saturate))(u, _Reading())


class _Modulated(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, u: Tensor, call: tuple[_Row, _Reading]) -> Tensor:
        ctx.save_for_backward(u)
        ctx.row, reading = call
        return call[0].light(u, reading)

    @staticmethod
    @threads.eager
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        """The curve is flat wherever the driver limits, so that needs no mask."""
        (u,), row = ctx.saved_tensors, ctx.row
        believed, twice = row.believed, torch.is_grad_enabled()
        if row.fused and believed.curve is None and not twice and u.dtype == grad.dtype == torch.float32:
            return row.fused.gradient(u, grad, row.believed_floor), None

        def through(part: slice) -> Tensor:
            voltage = driven(u[part], *row.driver)
            return grad[part] * modulator.slope(
                u=voltage, extinction_db=believed.extinction_db, curve=believed.curve
            )

        return through(slice(None)) if twice else blockwise(through, u), None
