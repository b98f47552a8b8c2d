"""One weight matrix on the chip: its ranges, its programming, and its passes through the hardware.

In training on an accelerator the host never sees the data, so each decision that depends on it is made
with `kernels.scalars`. The host waits only where the ranges may be due for a new fit.
"""

import copy
import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace

import torch
import torch.distributed as dist
from torch import Tensor
from torch.autograd import forward_ad
from torch.nn.parallel import DistributedDataParallel

from photonsim.chip.tiling import Tiling
from photonsim.kernels import streams
from photonsim.kernels.job import Scaling, Windows
from photonsim.kernels.scalars import (
    Scalar,
    both,
    either,
    held,
    known,
    larger,
    maybe,
    pick,
    placed,
    read,
    surely,
)
from photonsim.nn.codes import Codes
from photonsim.nn.geometry import Geometry
from photonsim.nn.gradients import Backward, OnHardware, through_hardware
from photonsim.nn.hardware import Hardware
from photonsim.nn.program import Program
from photonsim.nn.ranges import Ranges, Seen, fit, saturates
from photonsim.nn.state import LayerState, Tally, read_back

_REFIT_AFTER = (4, 16)  # training steps, and then at every multiple of the next
_REFIT_EVERY = 64
_ADC_GROWTH = 1.3
_ALARMING_SHARE = 0.1
_checksums: ContextVar[dict[str, Scalar] | None] = ContextVar("checksums", default=None)


@contextmanager
def weights_held() -> Iterator[None]:
    """For calls between which no weight can change: each layer then looks at its weights only once."""
    token = _checksums.set({})
    try:
        yield
    finally:
        _checksums.reset(token)


def _checksum(name: str, weights: Tensor) -> Scalar:
    if (taken := _checksums.get()) is None:
        return streams.checksum(weights)
    if name not in taken:
        taken[name] = streams.checksum(weights)
    return taken[name]


def _extremes(windows: Windows, take: Callable[[Tensor], Scalar]) -> tuple[Windows, Scalar, Scalar]:
    """The inputs, their largest magnitude, and whether any is negative.

    A sample that is not finite reads NaN, and sets no range for the others.
    """
    least, greatest = map(take, windows.source.aminmax())
    if not (known(least) and math.isfinite(least + greatest)):
        least, greatest = map(take, windows.source.nan_to_num(0, 0, 0).aminmax())
        windows = windows._replace(source=windows.source.nan_to_num(math.nan, math.nan, math.nan))
    return windows, larger(greatest, -least), least < 0


class PhotonicLayer:
    """The weights stay with the model, which passes them in on each call. Any change of them takes effect."""

    def __init__(self, name: str, hardware: Hardware, seed: int) -> None:
        self.name, self.hardware, self.seed = name, hardware, seed
        self._state, self._tally = LayerState(), Tally()
        self._unread: torch.device | None = None  # the accelerator that may hold some of their numbers
        self._most_steps = 0  # a bound on `steps` while the host does not have that
        self._controls: Tensor | Codes | None = None
        self.program: Program | None = None
        self.tiling: Tiling | None = None  # as of its last call
        self.backward: Backward = "twin"
        self.transposed: PhotonicLayer | None = None  # where the backward pass is on the chip

    @property
    def state(self) -> LayerState:
        """In Python's numbers, so the host waits for an accelerator. So it does for `tally`."""
        self._read_back()
        return self._state

    @property
    def tally(self) -> Tally:
        self._read_back()
        return self._tally

    @property
    def work(self) -> tuple[int, Scalar]:
        """The calls and the vectors of its tally, without waiting."""
        return self._tally.calls, self._tally.vectors

    @property
    def controls(self) -> Tensor | None:
        """The latest. Inference keeps none that follow from the weights alone."""
        return self._controls.controls() if isinstance(self._controls, Codes) else self._controls

    @property
    def lit(self) -> bool:
        """Whether an MZM activation is its input modulator."""
        return self._state.dropout_gain is not None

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
        if not torch.is_grad_enabled() and forward_ad._current_level < 0:
            return through_hardware(x, weight, bias, geometry, self, training, with_gradients)[0]
        output: Tensor = OnHardware.apply(x, weight, bias, geometry, self, training, with_gradients)  # type: ignore[no-untyped-call]
        return output

    def copied(self) -> "PhotonicLayer":
        """A stand-in on the same hardware, whose calls leave this layer as it is."""
        other = copy.copy(self)
        other._state, other._tally = replace(self._state), replace(self._tally)
        return other

    def rewound(self) -> "PhotonicLayer":
        """A stand-in whose next call repeats the last one of this layer, noise and all."""
        other = self.copied()
        other._tally.calls -= 1
        other._state.recent_clipping = 0.0  # it would widen the ADC's range
        return other

    def restore(self, state: LayerState, tally: Tally, controls: Tensor | None) -> None:
        self._state, self._tally, self._controls, self.program = state, tally, controls, None

    def reconnect(self, hardware: Hardware, seed: int | None) -> None:
        self.hardware, self._controls, self.program, self._state.fingerprint = hardware, None, None, None
        if seed is not None:
            self.seed, self._tally = seed, Tally()

    def fit_ranges(self, seen: Seen, weights: Tensor, recent_peak: float = 0.0) -> None:
        self.state.ranges = fit(seen, weights, self.hardware, self.lit, recent_peak)
        self.state.recent_peak = self.state.recent_clipping = 0.0

    def run(
        self, windows: Windows, weights: Tensor, bias: Tensor | None, training: bool, with_gradients: bool
    ) -> tuple[Tensor, Program]:
        """The output as (samples, outputs, places), and the program that gave it."""
        state, hardware, fingerprint = self._state, self.hardware, _checksum(self.name, weights)
        unseen = training and hardware.runs_ahead and not weights.is_cpu
        windows, peak, negative = _extremes(windows, held if unseen else Tensor.item)
        if not unseen:
            fingerprint = read(fingerprint)
            self._read_back()
        if state.ranges is None:  # a branch that the inputs given to `compile` never took
            self.fit_ranges(Seen.of(windows), weights)
        self._working_on(weights)
        earlier = fingerprint if state.fingerprint is None else state.fingerprint
        changed = fingerprint is not earlier and fingerprint != earlier
        if maybe(learning := training and (with_gradients or changed)):
            self._follow(windows, weights, peak, negative, changed, learning)
        assert state.ranges is not None
        ranges = self._widened(state.ranges, peak) if training else state.ranges
        if state.dropout_gain is not None and (training or peak > 1):
            ranges = ranges._replace(input=state.dropout_gain)
        signed = either(ranges.signed > 0, negative)

        program = self._programmed(
            weights, fingerprint, changed, ranges.weight_clip, training or with_gradients
        )
        rank = dist.get_rank() if dist.is_available() and dist.is_initialized() else 0
        key = streams.key(self.seed, self.name, rank, self._tally.calls)
        scaling = (self._scaling if training else self._kept_scaling)(program, ranges, bias, signed)
        output, clipped_inputs, clipped_sums = hardware.multiply(
            program, windows, scaling, signed, self.lit, key
        )

        inputs, passes = windows.count * windows.taps.numel(), 1 + signed
        sums = output.numel() * program.tiling.blocks[2] * passes
        self.count(windows, weights, passes)
        self._tally.add(inputs=inputs, clipped_inputs=clipped_inputs, sums=sums, clipped_sums=clipped_sums)
        if training:
            state.recent_clipping = pick(learning, clipped_sums / sums, state.recent_clipping)
        elif peak * ranges.input_clip > 1.5 * ranges.input and clipped_inputs > _ALARMING_SHARE * inputs:
            warnings.warn(
                f"layer {self.name} clips over {_ALARMING_SHARE:.0%} of its inputs, as its ranges were "
                "fitted to other weights or data; ps.fit_ranges(sim, inputs) fits them again",
                stacklevel=1,
            )
        return output, program

    def _read_back(self) -> None:
        if self._unread is not None:
            read_back(self._state)
            read_back(self._tally)
            self._unread = None

    def _working_on(self, weights: Tensor) -> None:
        """Before numbers that come from the device of `weights` are kept."""
        if (device := None if weights.is_cpu else weights.device) != self._unread:
            self._read_back()
            self._unread = device

    def _kept_scaling(self, program: Program, ranges: Ranges, bias: Tensor | None, signed: bool) -> Scaling:
        """In inference it seldom changes, and on the CPU a bias is quicker to compare than to apply."""
        if not program.scale.is_cpu:
            return self._scaling(program, ranges, bias, signed)
        given = ranges, signed, self.lit, None if bias is None else (bias.dtype, streams.fingerprint(bias))
        if given not in program.scalings:
            program.scalings = {given: self._scaling(program, ranges, bias, signed)}
        return program.scalings[given]

    def _scaling(self, program: Program, ranges: Ranges, bias: Tensor | None, signed: Scalar) -> Scaling:
        chip, floor = self.hardware.chip, 0.0 if self.lit else self.hardware.floor
        gain = program.scale * (ranges.input / (1 - floor))
        if bias is None:
            offset = torch.zeros_like(gain)
        else:
            offset = bias.detach().to(torch.float32, copy=True).expand(gain.numel()).reshape(gain.shape)
        if floor and not surely(signed):  # between two passes, the modulators' floor cancels by itself
            offset = pick(signed, offset, torch.addcmul(offset, gain, program.sums, value=-floor))
        dac_bits = None if self.lit else chip.dac.bits
        return Scaling(
            1 / ranges.input, saturates(self.hardware), dac_bits, chip.adc.bits, ranges.adc, gain, offset
        )

    def _widened(self, ranges: Ranges, peak: Scalar) -> Ranges:
        return ranges if self.lit else ranges._replace(input=larger(ranges.input, ranges.input_clip * peak))

    def count(self, windows: Windows, weights: Tensor, passes: Scalar) -> None:
        self._working_on(weights)
        self.tiling = Tiling.of(weights, self.hardware.chip)
        self._tally.add(calls=1, passes=passes, vectors=passes * windows.count)

    def _follow(
        self, windows: Windows, weights: Tensor, peak: Scalar, negative: Scalar, changed: Scalar,
        learning: Scalar,
    ) -> None:  # fmt: skip
        """In training, ranges grow at once, and are fitted afresh every so many steps."""
        state = self._state
        stepped = both(learning, either(changed, peak != state.last_peak))  # if frozen, by its inputs
        self._most_steps = 1 + (state.steps if known(state.steps) else self._most_steps)
        state.steps = state.steps + stepped
        state.recent_peak = pick(learning, larger(state.recent_peak, peak), state.recent_peak)
        state.last_peak = pick(learning, peak, state.last_peak)
        if self._most_steps in _REFIT_AFTER or self._most_steps % _REFIT_EVERY == 0:
            self._read_back()
            if (changed and state.steps in _REFIT_AFTER) or (stepped and state.steps % _REFIT_EVERY == 0):
                self.fit_ranges(Seen.of(windows), weights, state.recent_peak)
            self._working_on(weights)
        ranges = state.ranges
        assert ranges is not None
        overflowing = both(learning, state.recent_clipping > 2 * ranges.adc_clipping + 0.002)
        ranges = ranges._replace(
            input=pick(learning, self._widened(ranges, peak).input, ranges.input),
            adc=pick(overflowing, ranges.adc * _ADC_GROWTH, ranges.adc),
            signed=larger(ranges.signed, pick(both(learning, negative), 1.0, 0.0)),
        )
        if (ddp := DistributedDataParallel._get_active_ddp_module()) is not None and learning:
            shared = torch.stack([placed(value, weights.device) for value in ranges])
            dist.all_reduce(shared, dist.ReduceOp.MAX, ddp.process_group)
            ranges = Ranges(*(shared.tolist() if known(peak) else shared.unbind()))
        state.ranges = ranges

    def _programmed(
        self, weights: Tensor, fingerprint: Scalar, changed: Scalar, clip: Scalar, keeps_controls: bool
    ) -> Program:
        state, program = self._state, self.program
        stale = state.fingerprint is None or either(changed, clip != state.solved_clip)
        if program is not None and not maybe(stale) and program.scale.device == weights.device:
            if program.controls is not None or (not keeps_controls and self.hardware.has_optics(program)):
                return program
            keeps_controls = True  # they were missed once, for a gradient or as the die drifted
        self.program = program = None  # let go of the old one first
        self.program = program = Program.of(weights, clip, self.hardware.twin, self.controls, stale)
        shared = program.controls is self._controls  # with whoever restored them
        self._controls = program.controls if keeps_controls or shared else self.hardware.compact(program)
        state.fingerprint, state.solved_clip = fingerprint, clip
        self._tally.add(programmings=stale)
        return program
