"""One weight matrix on the chip: its ranges, its programming, and its passes through the hardware."""

import copy
import math
import warnings
from dataclasses import dataclass, replace

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from photonsim.chip.tiling import Tiling
from photonsim.kernels import streams
from photonsim.kernels.job import Scaling, Windows
from photonsim.nn.geometry import Geometry
from photonsim.nn.gradients import Backward, OnHardware
from photonsim.nn.hardware import Hardware
from photonsim.nn.program import Program
from photonsim.nn.ranges import Ranges, Seen, fit, saturates

_REFIT_AFTER = (4, 16)  # training steps, and then at every multiple of the next
_REFIT_EVERY = 64
_ADC_GROWTH = 1.3
_ALARMING_SHARE = 0.1


@dataclass
class Tally:
    """What a layer has done since it was compiled."""

    calls: int = 0  # also the counter of its noise
    passes: int = 0
    vectors: int = 0  # over all passes
    programmings: int = 0
    inputs: int = 0
    clipped_inputs: int = 0
    sums: int = 0
    clipped_sums: int = 0


@dataclass
class LayerState:
    """All that decides a layer's next output, beside its weights, its controls and the hardware."""

    ranges: Ranges | None = None
    dropout_gain: float | None = None  # if an MZM's light is its input: what dropout multiplies that by
    steps: int = 0  # of training
    last_peak: float = 0.0  # the largest input of the last of them
    recent_peak: float = 0.0  # the largest input in training since the ranges were fitted
    recent_clipping: float = 0.0  # the share of sums that the ADC clipped in the last training call
    fingerprint: int | None = None  # of the weights that the controls were solved for
    solved_clip: float | None = None  # and their clip


class PhotonicLayer:
    """The weights stay with the model, which passes them in on each call. Any change of them takes effect."""

    def __init__(self, name: str, hardware: Hardware, seed: int) -> None:
        self.name, self.hardware, self.seed = name, hardware, seed
        self.state, self.tally = LayerState(), Tally()
        self.controls: Tensor | None = None
        self.program: Program | None = None
        self.tiling: Tiling | None = None  # as of its last call
        self.backward: Backward = "twin"
        self.transposed: PhotonicLayer | None = None  # where the backward pass is on the chip

    @property
    def lit(self) -> bool:
        """Whether an MZM activation is its input modulator."""
        return self.state.dropout_gain is not None

    def __call__(
        self,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        geometry: Geometry,
        training: bool,
        with_gradients: bool,
    ) -> Tensor:
        if not (x.numel() and weight.numel()):
            return geometry.exact(x, weight, bias)
        output: Tensor = OnHardware.apply(x, weight, bias, geometry, self, training, with_gradients)  # type: ignore[no-untyped-call]
        return output

    def copied(self) -> "PhotonicLayer":
        """A stand-in on the same hardware, whose calls leave this layer as it is."""
        other = copy.copy(self)
        other.state, other.tally = replace(self.state), replace(self.tally)
        return other

    def reconnect(self, hardware: Hardware, seed: int | None) -> None:
        self.hardware, self.controls, self.program, self.state.fingerprint = hardware, None, None, None
        if seed is not None:
            self.seed, self.tally = seed, Tally()

    def fit_ranges(self, seen: Seen, weights: Tensor, recent_peak: float = 0.0) -> None:
        self.state.ranges = fit(seen, weights, self.hardware, self.lit, recent_peak)
        self.state.recent_peak = self.state.recent_clipping = 0.0

    def run(
        self, windows: Windows, weights: Tensor, bias: Tensor | None, training: bool, with_gradients: bool
    ) -> tuple[Tensor, Program]:
        """The output as (samples, outputs, places), and the program that gave it."""
        state, hardware, fingerprint = self.state, self.hardware, streams.fingerprint(weights)
        least, greatest = map(float, windows.source.aminmax())
        if not math.isfinite(least + greatest):  # a bad sample reads NaN, and sets no range for the others
            least, greatest = map(float, windows.source.nan_to_num(0, 0, 0).aminmax())
            windows = windows._replace(source=windows.source.nan_to_num(math.nan, math.nan, math.nan))
        peak = max(greatest, -least)
        if state.ranges is None:  # a branch that the inputs given to `compile` never took
            self.fit_ranges(Seen.of(windows), weights)
        changed = state.fingerprint not in (None, fingerprint)
        if learning := training and (changed or with_gradients):
            self._follow(windows, weights, peak, least < 0, changed)
        assert state.ranges is not None
        ranges = self._widened(state.ranges, peak) if training else state.ranges
        if state.dropout_gain is not None and (training or peak > 1):
            ranges = ranges._replace(input=state.dropout_gain)
        signed = bool(ranges.signed or least < 0)

        program = self._programmed(weights, fingerprint, ranges.weight_clip)
        rank = dist.get_rank() if dist.is_available() and dist.is_initialized() else 0
        key = streams.key(self.seed, self.name, rank, self.tally.calls)
        scaling = self._scaling(program, ranges, bias, signed)
        output, clipped_inputs, clipped_sums = hardware.multiply(
            program, windows, scaling, signed, self.lit, key
        )

        inputs = windows.count * windows.taps.numel()
        sums = output.numel() * program.tiling.blocks[2] * (1 + signed)
        self.count(windows, weights, 1 + signed)
        self.tally.inputs += inputs
        self.tally.clipped_inputs += clipped_inputs
        self.tally.sums += sums
        self.tally.clipped_sums += clipped_sums
        if learning:
            state.recent_clipping = clipped_sums / sums
        elif clipped_inputs > _ALARMING_SHARE * inputs and peak * ranges.input_clip > 1.5 * ranges.input:
            warnings.warn(
                f"layer {self.name} clips over {_ALARMING_SHARE:.0%} of its inputs, as its ranges were "
                "fitted to other weights or data; ps.fit_ranges(sim, inputs) fits them again",
                stacklevel=1,
            )
        return output, program

    def _scaling(self, program: Program, ranges: Ranges, bias: Tensor | None, signed: bool) -> Scaling:
        chip, floor = self.hardware.chip, 0.0 if self.lit else self.hardware.floor
        gain = program.scale * (ranges.input / (1 - floor))
        if bias is None:
            offset = torch.zeros_like(gain)
        else:
            offset = bias.detach().float().expand(gain.numel()).reshape(gain.shape)
        if floor and not signed:  # between two passes, the modulators' floor cancels by itself
            offset = torch.addcmul(offset, gain, program.sums, value=-floor)
        dac_bits = None if self.lit else chip.dac.bits
        return Scaling(
            1 / ranges.input, saturates(self.hardware), dac_bits, chip.adc.bits, ranges.adc, gain, offset
        )

    def _widened(self, ranges: Ranges, peak: float) -> Ranges:
        return ranges if self.lit else ranges._replace(input=max(ranges.input, ranges.input_clip * peak))

    def count(self, windows: Windows, weights: Tensor, passes: int) -> None:
        self.tiling = Tiling.of(weights, self.hardware.chip)
        self.tally.calls += 1
        self.tally.passes += passes
        self.tally.vectors += passes * windows.count

    def _follow(self, windows: Windows, weights: Tensor, peak: float, signed: bool, changed: bool) -> None:
        """In training, ranges grow at once, and are fitted afresh every so many steps."""
        state = self.state
        stepped = changed or peak != state.last_peak  # a frozen layer sees steps only in its inputs
        state.steps += stepped
        state.recent_peak, state.last_peak = max(state.recent_peak, peak), peak
        if (changed and state.steps in _REFIT_AFTER) or (stepped and state.steps % _REFIT_EVERY == 0):
            self.fit_ranges(Seen.of(windows), weights, state.recent_peak)
        assert state.ranges is not None
        ranges = self._widened(state.ranges, peak)
        overflowing = state.recent_clipping > 2 * ranges.adc_clipping + 0.002
        ranges = ranges._replace(
            adc=ranges.adc * _ADC_GROWTH if overflowing else ranges.adc,
            signed=max(ranges.signed, float(signed)),
        )
        if (ddp := DistributedDataParallel._get_active_ddp_module()) is not None:
            shared = torch.tensor(ranges, dtype=torch.float64, device=weights.device)
            dist.all_reduce(shared, dist.ReduceOp.MAX, ddp.process_group)
            ranges = Ranges(*shared.tolist())
        state.ranges = ranges

    def _programmed(self, weights: Tensor, fingerprint: int, clip: float) -> Program:
        solved = (self.state.fingerprint, self.state.solved_clip) == (fingerprint, clip)
        if not solved or self.program is None or self.program.controls.device != weights.device:
            self.program = None  # let go of the old one first
            self.program = Program.of(weights, clip, self.hardware.twin, self.controls, solved)
            self.controls, self.state.fingerprint, self.state.solved_clip = (
                self.program.controls,
                fingerprint,
                clip,
            )
            self.tally.programmings += not solved
        return self.program
