"""One weight matrix on the chip: its encoding, its programming, and its passes through the hardware."""

import copy
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from torch import Tensor

from photonsim.chip.tiling import Tiling
from photonsim.kernels import threads
from photonsim.kernels.job import Windows
from photonsim.kernels.transfers import Count, downloaded
from photonsim.nn.encoding import Encoding, Extremes, Observed, Scheme, fitted
from photonsim.nn.encoding.choice import may_fix_a_range
from photonsim.nn.geometry import Geometry, matrices
from photonsim.nn.gradients import Backward, OnHardware, through_hardware
from photonsim.nn.hardware import Hardware
from photonsim.nn.program import Program
from photonsim.nn.sending import Sender
from photonsim.nn.state import LayerState, call_key
from photonsim.nn.tally import CallWork, ClippingWarning, Tally, heavy_clipping
from photonsim.nn.weight_changes import checksum


class _Clipping(NamedTuple):
    """Of one call. In training on an accelerator, the host reads it as the next call begins."""

    work: CallWork
    clipped: tuple[Count, Count]
    learning: bool


class PhotonicLayer:
    """The weights stay with the model, which passes them in on each call. Any change of them takes effect."""

    def __init__(self, name: str, hardware: Hardware, seed: int, scheme: Scheme, reads: int) -> None:
        self.name, self.hardware, self.seed, self.scheme, self.reads = name, hardware, seed, scheme, reads
        self._state, self._tally = LayerState(), Tally()
        self._unread: _Clipping | None = None
        self._controls: Tensor | None = None
        self._sender = Sender()
        self._exact: tuple[object, CallWork] | None = None  # the latest call that PyTorch made, by its form
        self.program: Program | None = None
        self.tiling: Tiling | None = None  # as of its last call
        self.backward: Backward = "twin"
        self.transposed: PhotonicLayer | None = None  # where the backward pass is on the chip

    def __getstate__(self) -> dict[str, Any]:
        """A copy may share its tensors, or move them, so no recording may write to them any more."""
        self._sender = Sender()
        if self.program is not None:
            self.program.freeze()
        return vars(self) | {"_sender": Sender()}

    @property
    def state(self) -> LayerState:
        """The host may wait for an accelerator, here and for `tally`."""
        self._note_clipping()
        return self._state

    @property
    def tally(self) -> Tally:
        self._note_clipping()
        return self._tally

    @property
    def work(self) -> tuple[int, int, float]:
        """The calls, the vectors and the digital operations of its tally, without waiting."""
        return self._tally.calls, self._tally.vectors, self._tally.operations

    @property
    def encoding(self) -> Encoding:
        assert self._state.encoding is not None
        return self._state.encoding

    @property
    def controls(self) -> Tensor | None:
        """The latest, from which the next are solved. Inference keeps none that follow from the weights."""
        controls = self._controls
        changing = self.program is not None and self.program.recording is not None
        return controls.clone() if changing and controls is not None else controls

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
        if self.hardware.exact:  # here only to be counted, unless errors go back through the chip
            self._count_exact(x, weight, geometry)
            if self.transposed is None:
                return geometry.exact(x, weight, bias)
        if not threads.differentiating():
            return through_hardware(x, weight, bias, geometry, self, training, with_gradients)[0]
        output: Tensor = OnHardware.apply(x, weight, bias, (geometry, self, training, with_gradients))  # type: ignore[no-untyped-call]
        return output

    def _count_exact(self, x: Tensor, weight: Tensor, geometry: Geometry) -> None:
        form = geometry, x.shape, weight.shape, self.reads, (encoding := self._state.encoding)
        if self._exact is not None and self._exact[0] == form:
            self._count(self._exact[1])
        else:
            tiling = Tiling.of(matrices(weight, geometry.groups), self.hardware.chip)
            passes = self.hardware.link.passes(bool(encoding and encoding.ranges.signed))
            self._exact = form, self.count(tiling, geometry.windows(x).count, passes)

    def copied(self) -> "PhotonicLayer":
        """A stand-in on the same hardware, whose calls leave this layer as it is."""
        other = copy.copy(self)
        other._state, other._tally = replace(self._state), replace(self._tally)
        other.hardware = self.hardware.copied()
        return other

    def rewound(self) -> "PhotonicLayer":
        """A stand-in whose next call repeats the last one of this layer, noise and all."""
        other = self.copied()
        other._tally.calls -= 1
        other.hardware = self.hardware.rewound()
        other._state.recent_clipping, other._unread = 0.0, None  # it would widen the ADC's range
        return other

    def restore(self, state: LayerState, tally: Tally, controls: Tensor | None) -> None:
        self._state, self._tally, self._controls, self.program = state, tally, controls, None
        self._sender = Sender()

    def reconnect(self, hardware: Hardware, seed: int, afresh: bool) -> None:
        self.hardware, self.seed, self._controls, self.program = hardware, seed, None, None
        self._state.fingerprint, self._sender, self._exact = None, Sender(), None
        if afresh:
            self._tally, self._unread = Tally(), None

    def place(self, first_core: int) -> None:
        if first_core != self._state.first_core:
            self._state.first_core, self._state.fingerprint = first_core, None

    def fit(self, observed: Observed, weights: Tensor, recent_peak: float = 0.0) -> None:
        state, expected = self.state, self.hardware.expected
        state.encoding = fitted(
            self.scheme, observed, weights, expected, lit=self.lit, reads=self.reads, recent_peak=recent_peak
        )
        state.recent_peak, state.recent_clipping, state.shared = 0.0, 0.0, False

    def run(
        self, windows: Windows, weight: Tensor, bias: Tensor | None, training: bool, with_gradients: bool
    ) -> tuple[Tensor, Program]:
        """The output as (samples, outputs, places), and the program that gave it."""
        state, summed = self._state, checksum(self.name, weight, not with_gradients)

        def fit(recent_peak: float = 0.0) -> None:
            self.fit(Observed.of(windows), matrices(weight, windows.taps.shape[0]), recent_peak)

        if state.encoding is None:  # a branch that the inputs given to `compile` never took
            fit()
        fingerprint, extremes = self._inspect(windows, summed, training)
        changed = state.fingerprint not in (None, fingerprint)
        if learning := training and (with_gradients or changed):
            state.follow(extremes, changed, fit, weight.device)
        encoding = self._for_this_call(extremes, training)
        program = self._programmed(weight, fingerprint, encoding, windows, training, with_gradients)
        program.training = training
        key = call_key(self.seed, self.name, self._tally.calls)
        reading, work = self._sender.send(
            self.hardware, program, encoding, windows, bias, extremes, self.reads, self.lit, key
        )
        self._account(work, reading[1:], learning)
        return reading.output, program

    def _inspect(self, windows: Windows, summed: int | Tensor, training: bool) -> tuple[int, Extremes | None]:
        """The weights' fingerprint, and the inputs' extremes if they matter: one wait for an accelerator.

        In training they tell a fixed range how far to grow, and a frozen layer that a step has begun.
        """
        new_weights = isinstance(summed, int) and self._state.fingerprint not in (None, summed)
        matter = self.encoding.watches_inputs or (
            training and (not new_weights or may_fix_a_range(self.scheme, self.hardware.chip))
        )
        bounds: Sequence[Any] = Extremes.on_device(windows) if matter else ()
        clipped = self._unread.clipped if self._unread else ()
        if clipped or not windows.source.is_cpu:
            (summed,), *found = downloaded(summed, *bounds, *clipped)
            bounds = found[: len(bounds)]
            if clipped:
                self._note_clipping((int(found[-2][0]), int(found[-1][0])))
        return int(summed), Extremes(*bounds) if bounds else None

    def _for_this_call(self, extremes: Extremes | None, training: bool) -> Encoding:
        encoding, gain = self.encoding, self._state.dropout_gain
        if extremes is None:
            return encoding
        if gain is not None:
            return encoding.with_ranges(input=gain) if training or extremes.peak > 1 else encoding
        return encoding.holding(extremes) if training else encoding

    def _programmed(
        self, weight: Tensor, fingerprint: int, encoding: Encoding, windows: Windows, training: bool,
        with_gradients: bool,
    ) -> Program:  # fmt: skip
        state, program, hardware, key = self._state, self.program, self.hardware, encoding.control_key
        stale = state.fingerprint != fingerprint or state.solved_for != key
        keeps_controls = training or with_gradients
        if program is not None and not stale and program.scales.rows.device == weight.device:
            if program.controls is not None or not (
                keeps_controls or hardware.needs_controls(windows.count, program)
            ):
                self._controls = program.controls if training else self._controls
                return program
            keeps_controls = True  # they were missed once, for a gradient or as the die drifted
        self.program, same_tiles = None, state.solved_for == key and state.fingerprint is not None
        if program is not None and same_tiles and program.follows(weight):
            state.fingerprint = None  # an interrupted update leaves controls that suit no weights
            program.update()
        else:
            for_errors = keeps_controls and (program is None or program.carried_errors)
            program, self._sender = None, Sender()  # let go of the old one first
            program = self._new_program(
                weight, encoding, windows, stale, training, keeps_controls, for_errors
            )
        self.program, state.fingerprint, state.solved_for = program, fingerprint, key
        self._tally.programmings += stale
        return program

    def _new_program(
        self, weight: Tensor, encoding: Encoding, windows: Windows, stale: bool, training: bool,
        keeps_controls: bool, for_errors: bool,
    ) -> Program:  # fmt: skip
        state, hardware, weights = self._state, self.hardware, matrices(weight, windows.taps.shape[0])
        tiling, start = encoding.tiling(weights, hardware.chip, state.first_core), self.controls
        # The controls of its first weights are no start for others, if only inference has used them.
        changed = stale and state.fingerprint is not None
        forgotten = hardware.loads_ahead and start is None and not (training or changed)
        dispensable = forgotten or (stale and not hardware.twin.bank(weights).remembers)
        needed = keeps_controls or hardware.needs_controls(windows.count)
        program = Program.of(
            weights, encoding, hardware.twin, tiling, start, stale, keeps_controls, for_errors,
            hardware.load if dispensable and not needed else None,
        )  # fmt: skip
        program.follow(weight, weights)
        self._controls = None if forgotten else program.controls
        return program

    def count(self, tiling: Tiling, vectors: int, passes: float) -> CallWork:
        """A call that PyTorch has made in its place."""
        adc = self.hardware.chip.readout == "adc"
        self._count(work := CallWork.of(tiling, vectors, passes, self.reads, self._state.encoding, adc))
        return work

    def _count(self, work: CallWork) -> None:
        self.tiling = work.tiling
        self._tally.add(work)

    def _account(self, work: CallWork, clipped: tuple[Count, Count], learning: bool) -> None:
        self._count(work)
        if isinstance(clipped[0], int) and isinstance(clipped[1], int):
            self._note(work, clipped[0], clipped[1], learning)
        else:
            self._unread = _Clipping(work, clipped, learning)
            if not learning:
                self._note_clipping()

    def _note_clipping(self, clipped: tuple[int, int] | None = None) -> None:
        if (call := self._unread) is not None:
            inputs, sums = clipped or (int(count[0]) for count in downloaded(*call.clipped))
            self._unread = None
            self._note(call.work, inputs, sums, call.learning)

    def _note(self, work: CallWork, inputs: int, sums: int, learning: bool) -> None:
        """How many were clipped."""
        self._tally.add_clipping(work, inputs, sums)
        if learning:  # the ADC's range will grow at the next step
            self._state.recent_clipping, sums = sums / work.sums, 0
        if (inputs or sums) and (
            warning := heavy_clipping(self.name, self.encoding.ranges, inputs / work.inputs, sums / work.sums)
        ):
            warnings.warn(warning, ClippingWarning, stacklevel=1)
