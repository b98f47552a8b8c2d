"""A bank with no particular circuit: each cell has a gain and an offset, and leaks into its neighbours.

own_i = gain_i · bent(control_i) + offset_i        weight_i = own_i + crosstalk_i · (own_{i−1} + own_{i+1})
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from photonsim.chip.banks.base import Bank, Circumstances, Response, Results, Surroundings
from photonsim.chip.datasheet import Datasheet
from photonsim.chip.parts import BehavioralBank
from photonsim.chip.variation import Variation
from photonsim.devices.converter import symmetric, symmetric_steps
from photonsim.kernels import threads
from photonsim.kernels.cells import FusedCells
from photonsim.kernels.transfers import uploaded

_NEWTON_STEPS, _LEAST_SLOPE = 8, 0.2


def bent(controls: Tensor, bend: Tensor) -> Tensor:
    """c + (1 − c²)(a + b·c), which leaves ±1 where they are. The last axis of `bend` holds a and b."""
    return controls + (1 - controls.square()) * (bend[..., 0] + bend[..., 1] * controls)


def _unbent(wanted: Tensor, bend: Tensor) -> Tensor:
    controls, (a, b) = wanted, bend.unbind(-1)
    for _ in range(_NEWTON_STEPS):
        slope = (1 + b - controls * (2 * a + 3 * b * controls)).clamp(min=_LEAST_SLOPE)
        controls = (controls + (wanted - bent(controls, bend)) / slope).clamp(-1, 1)
    return controls


def _spec(chip: Datasheet) -> BehavioralBank:
    assert isinstance(chip.bank, BehavioralBank)
    return chip.bank


class Behavioral(Bank):
    perfectible, remembers, follows_warming, temporaries = True, False, True, 0.25

    def __init__(
        self, chip: Datasheet, deviations: Mapping[str, Tensor], warming_k: float, device: torch.device
    ) -> None:
        self.spec = spec = _spec(chip)
        self.steps = symmetric_steps(spec.bits) if spec.bits else 0.0
        self.control_step = 1 / self.steps if self.steps else 0.0
        self.jitters = bool(spec.programming_noise)
        gain = 1 + deviations["cell.gain"]
        offset, self.warming_k = deviations["cell.offset"] * spec.weight_range, warming_k
        crosstalk = (spec.crosstalk * (1 + deviations["cell.crosstalk"])).clamp(0, 0.45)
        # A tile is handled as one flat run of cells, with no leak between the end of a row and the next.
        column = torch.arange(spec.inputs, device=crosstalk.device)
        leaks = (crosstalk * (column > 0)).flatten(1), (crosstalk * (column < spec.inputs - 1)).flatten(1)
        self.gain, self.cold_offset, self.from_left, self.from_right = (
            uploaded(figure, device) for figure in (gain, offset, *leaks)
        )
        self.bend = uploaded(deviations["cell.bend"], device) if deviations["cell.bend"].any() else None
        # Each round of `solve` shrinks its error by twice the crosstalk; stop well under a control's step.
        shrink, precision = 2 * float(crosstalk.max()), 2.0 ** -((spec.bits or 21) + 2)
        self.rounds = max(1, math.ceil(math.log(precision) / math.log(shrink)) - 1) if shrink else 0
        figures = self.gain, self.cold_offset, self.from_left, self.from_right
        self._fused = FusedCells(*figures) if self.bend is None and threads.takes(*figures) else None

    def _drift(self, warming_k: float) -> float:
        return self.spec.drift_per_k * warming_k * self.spec.weight_range

    @property
    def offset(self) -> Tensor:
        return self.cold_offset + self._drift(self.warming_k)

    @staticmethod
    def variations(chip: Datasheet) -> list[Variation]:
        spec, error = _spec(chip), chip.calibration.error_rms
        shape = (chip.cores, spec.outputs, spec.inputs)
        return [  # gain and offset each leave half of the squared error; uniform weights have variance 1/3
            Variation("cell.gain", shape, spec.gain_spread, error * math.sqrt(3 / 2)),
            Variation("cell.offset", shape, spec.offset_spread, error * math.sqrt(1 / 2)),
            Variation("cell.crosstalk", shape, spec.crosstalk_spread, None),
            Variation("cell.bend", (*shape, 2), spec.bend_spread, 0.0, optional=True),
        ]

    @staticmethod
    def control_limits(chip: Datasheet) -> tuple[float, float]:
        return -1.0, 1.0

    def solve(self, weight: Tensor, start: Tensor | None) -> Tensor:
        if fused := self._fused_for(weight):
            controls = weight.new_empty(weight.shape)
            fused.solve(weight, controls, None, self._drift(self.warming_k), self.rounds, self.steps)
            return controls
        own = weight
        for _ in range(self.rounds):
            own = self._plus_leak(weight, own, -1)
        controls = (own - self.offset).div_(self.gain).clamp_(-1, 1)
        return self.quantized(controls if self.bend is None else _unbent(controls, self.bend))

    def quantized(self, controls: Tensor) -> Tensor:
        return symmetric(value=controls, bits=self.spec.bits) if self.spec.bits else controls

    def respond(self, controls: Tensor) -> Response:
        if fused := self._fused_for(controls):
            weight = controls.new_empty(controls.shape)
            fused.respond(controls, None, lambda: self._drift(self.warming_k), weight)
            return Response(weight, None)
        own = torch.addcmul(
            self.offset, self.gain, controls if self.bend is None else bent(controls, self.bend)
        )
        return Response((self._plus_leak(own, own, 1) if self.rounds else own).clamp_(-1, 1), None)

    def solve_in_one_pass(self, tiles: Tensor, die: Surroundings, start: Tensor | None, notes: Any) -> bool:
        if fused := tiles.is_contiguous() and self._fused_for(tiles):
            fused.solve(tiles, tiles, die.row_gain, self._drift(self.warming_k), self.rounds, self.steps)
        return bool(fused)

    def respond_in_one_pass(
        self, controls: Tensor, die: Surroundings, use: Circumstances, out: Results
    ) -> bool:
        if use.before is not None or not (fused := controls.is_contiguous() and self._fused_for(controls)):
            return False
        gain = die.row_gain if use.gain == 1 else die.row_gain * use.gain
        fused.respond(controls, gain, lambda: self._drift(die.warming_k()), out.weights, use.used, out.sums)
        if out.totals is not None and use.used is not None:  # no light is lost, so a row's total is its gain
            (cores, _, channels), used = gain.shape, use.used.numpy()
            means = (
                gain.numpy().cumsum(-1)
                * np.float32(use.of_totals)
                / np.arange(1, channels + 1, dtype=np.float32)
            )
            out.totals.numpy()[:] = means[np.arange(cores), :, np.minimum(used, channels) - 1]
        return True

    def jittered(self, controls: Tensor, source: torch.Generator) -> Tensor:
        if not self.jitters:
            return controls
        noise = torch.randn(controls.shape, generator=source, device=source.device).to(controls)
        return controls + noise * (self.spec.programming_noise * self.spec.weight_range)

    def _plus_leak(self, base: Tensor, own: Tensor, sign: int) -> Tensor:
        result, own = base.flatten(2).clone(), own.flatten(2)
        result[..., 1:].addcmul_(self.from_left[:, 1:], own[..., :-1], value=sign)
        result[..., :-1].addcmul_(self.from_right[:, :-1], own[..., 1:], value=sign)
        return result.view(base.shape)

    def _fused_for(self, tiles: Tensor) -> FusedCells | None:
        """None where only torch can do the work."""
        return self._fused if threads.takes(tiles) else None
