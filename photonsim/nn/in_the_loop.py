"""Running a layer on a bench: load each tile, send every vector through it, and add up what is read."""

from collections.abc import Iterator, Sequence
from typing import Any, Self

import torch
from torch import Tensor

from photonsim.bench import Bench, SimulatedBench, safe_on_error
from photonsim.chip import link, wiring
from photonsim.chip.channel import Channel
from photonsim.chip.die import Die
from photonsim.chip.modulators import Modulators
from photonsim.chip.tiling import Tiling
from photonsim.devices.converter import adc_steps
from photonsim.errors import InputError
from photonsim.kernels.job import Reading, Scaling, Windows
from photonsim.kernels.passes import Call, Pass
from photonsim.kernels.taps import Taps
from photonsim.nn.hardware import Hardware
from photonsim.nn.program import Program

_VALUES_AT_ONCE = 1 << 18
_ROUNDING = 1e-6  # of a limit's span: how far float32 may put a value past it
_UNTELLING_BITS = 3  # up to which so many sums get an ADC's last codes that those tell nothing of clipping
_ADVICE = {
    "controls": "state the drivers' real range in the chip, or lower its bank.weight_range",
    "bias_v": "each modulator is biased at its null",
    "drive_v": "each modulator swings from its null to its peak, and for fields to the peak on either side",
}


class BenchHardware(Hardware):
    def __init__(self, bench: Bench, twin: Die) -> None:
        super().__init__(bench.chip, twin)
        self.bench, self._modulators = bench, Modulators.of(twin, "input")
        if isinstance(bench, SimulatedBench):
            self._use_activations_of(bench.die, bench.detect_activations)
        channels = Channel.of(self.chip).light, self.believed_channel.light
        self._reach = max(max(taps.before, taps.after) for taps in channels)
        self._bias_v = self._within("bias_v", self._modulators.v_null_v)
        ends = torch.tensor([self.link.least_level, 1], dtype=torch.float64, device="cpu")
        self._within("drive_v", self._modulators.drive_v(ends.view(2, 1, 1)))

    def _within(self, name: str, values: Tensor) -> Tensor:
        """Clamping would compute with other numbers than the model's, so a narrower limit is an error."""
        least, greatest = getattr(self.bench.limits, name)
        values = values.detach().cpu().double()
        clamped = values.clamp(least, greatest)
        if not ((clamped - values).abs() <= _ROUNDING * (greatest - least)).all():
            raise InputError(
                f"this model needs {name} from {values.min():.6g} to {values.max():.6g}, but the "
                f"bench's limits are {least:g} to {greatest:g}; {_ADVICE[name]}"
            )
        return clamped

    def __deepcopy__(self, memo: Any) -> Self:
        return self  # copies of a model share the one bench

    @property
    def target(self) -> Bench:
        return self.bench

    def advance(self, seconds: float) -> None:
        if not isinstance(self.bench, SimulatedBench):
            raise InputError("a real bench keeps its own time, which cannot be advanced")
        self.bench.advance(seconds)

    def state(self) -> dict[str, Tensor]:
        return super().state() | (self.bench.state() if isinstance(self.bench, SimulatedBench) else {})

    def restore(self, state: dict[str, Tensor]) -> None:
        super().restore(state)
        if isinstance(self.bench, SimulatedBench):
            self.bench.restore(state)

    def converters(self, lit: bool) -> tuple[Scaling, float]:
        plain, floor = super().converters(lit)
        return plain._replace(saturates=True), floor

    def multiply(self, call: Call, program: Program, passes: Sequence[Pass], reads: int, lit: bool) -> None:
        tiling = program.tiling
        unit_a = link.unit_current_a(self.twin.chip) * self.chip.bank.weight_range
        collectors = [_Collector(one, tiling, reads, self.equalizer(reads), self._reach) for one in passes]
        assert program.controls is not None
        self._held = self._held.after(program.controls, tiling, program.token)
        turns = *program.controls[:-1], *self._held.turn(program.controls)
        with safe_on_error(self.bench):
            self.bench.set_bias(self._bias_v)
            self.bench.set_gain(passes[0].scaling.adc_range * unit_a)
            for turn, controls in enumerate(turns):
                self.bench.set_controls(
                    self._within("controls", wiring.controls_to_bench(self.twin.chip.wiring, controls))
                )
                for collector in collectors:
                    for chosen in collector.batches:
                        levels = collector.levels(turn, chosen)
                        currents = self._send(levels, lit) / unit_a
                        collector.add(turn, chosen, currents, self._offsets(levels, lit))
        for one, collector in zip(passes, collectors, strict=True):
            call.add(collector.reading(), one.samples, one.tallied)

    def _offsets(self, levels: Tensor, lit: bool) -> Tensor | float:
        """What the twin expects each row to read beside its sum, in each symbol."""
        if not self.link.offset:
            return 0.0
        floor, levels = self.floor, levels.nan_to_num().clamp(max=1)
        above = (levels - floor).clamp(min=0) if lit else (1 - floor) * levels
        return self.link.lift * (self.believed_channel.light(above) + floor).sum(-1, keepdim=True)

    def _send(self, levels: Tensor, lit: bool) -> Tensor:
        if lit:  # the modulator is to give this very light, floor included
            levels = ((levels - self.floor) / (1 - self.floor)).clamp(min=0)
        drive_v = self._modulators.drive_v(levels.nan_to_num().clamp(-1, 1))
        currents_a = self.bench.send(self._within("drive_v", drive_v))
        currents_a = wiring.rows_from_bench(self.twin.chip.wiring, currents_a)
        return currents_a.masked_fill(levels.isnan().any(-1, keepdim=True), torch.nan)


def _place(part: range, whole: range) -> slice:
    return slice(part.start - whole.start, part.stop - whole.start)


class _Collector:
    """One pass: the levels for the tiles of each turn, and the sums of what is read.

    It is sent in batches, each with the neighbours that reach into it: those of the equalizer, and `reach`
    symbols more.
    """

    def __init__(self, one: Pass, tiling: Tiling, reads: int, equalizer: Taps, reach: int) -> None:
        self._equalizer, self._overlap = equalizer, -(-reach // reads)
        self._tiling, self._reads, self._windows, self._scaling = tiling, reads, one.windows, one.scaling
        self._sent, self._block = one.windows, one.scaling.block
        if self._block is not None:
            self._spread = self._block.blocks.spread(one.windows.unfolded())
            self._sent = Windows.of(self._spread.levels)
        count, source = one.windows.count, one.windows.source
        self._sums = source.new_zeros(count, *tiling.blocks[:2], tiling.height)
        self._clipped_inputs = self._clipped_sums = 0
        at_once = max(1, _VALUES_AT_ONCE // tiling.width // tiling.cores // reads)
        self.batches = [range(start, min(start + at_once, count)) for start in range(0, count, at_once)]

    def _with_neighbours(self, chosen: range) -> range:
        """Beyond the ends of the pass they are dark, and sent only for the equalizer to read."""
        start, stop = max(chosen.start - self._overlap, 0), min(chosen.stop + self._overlap, self._sent.count)
        return range(start - self._equalizer.before, stop + self._equalizer.after)

    def _tiles(self, turn: int) -> Iterator[tuple[int, int, int, int]]:
        """Each tile's core, group, row block and column block."""
        tiling, (_, row_blocks, columns) = self._tiling, self._tiling.blocks
        for tile in range(turn * tiling.cores, min((turn + 1) * tiling.cores, tiling.tiles)):
            yield (
                (tiling.first_core + tile) % tiling.cores,
                *divmod(tile // columns, row_blocks),
                tile % columns,
            )

    def levels(self, turn: int, chosen: range) -> Tensor:
        """Of each symbol of a batch."""
        width, sent = self._tiling.width, self._with_neighbours(chosen)
        real = range(max(sent.start, 0), min(sent.stop, self._sent.count))
        numbers = torch.arange(real.start, real.stop, device=self._sums.device)
        levels = torch.zeros(len(sent), self._tiling.cores, width, dtype=torch.float64, device="cpu")
        for core, group, row_block, column in self._tiles(turn):
            taps = self._sent.taps[group, column * width : (column + 1) * width]
            inputs = self._sent.vectors(numbers, taps).cpu()
            levels[_place(real, sent), core, : len(taps)] = self._scaling.levels(inputs)[0]
            if not row_block:
                self._clipped_inputs += self._reads * int(
                    self._scaling.levels(inputs[_place(chosen, real)])[1]
                )
        return levels.repeat_interleave(self._reads, 0)

    def add(self, turn: int, chosen: range, currents: Tensor, offsets: Tensor | float) -> None:
        bits, full_scale = self._scaling.adc_bits, self._scaling.adc_range
        top = full_scale * (1 - 1.5 / adc_steps(bits)) if bits and bits > _UNTELLING_BITS else torch.inf
        own, vectors = _place(chosen, self._with_neighbours(chosen)), slice(chosen.start, chosen.stop)
        results = self._equalizer((currents - offsets).unflatten(0, (-1, self._reads)).mean(1))[own]
        currents = currents.unflatten(0, (-1, self._reads))
        for core, group, row_block, column in self._tiles(turn):
            read = results[:, core].to(self._sums)
            rows = self._tiling.outputs - row_block * self._tiling.height
            self._clipped_sums += int((currents[own, :, core, :rows].abs() > top).sum())
            if self._block is not None:
                read = read * self._spread.spans[vectors, group, column, None]
                read = read * self._block.gain[group, row_block, column]
            self._sums[vectors, group, row_block] += read

    def reading(self) -> Reading:
        sums = self._sums if self._block is None else self._sums + self._block.offsets(*self._spread[1:])
        return Reading(self._scaling.output(sums, self._windows), self._clipped_inputs, self._clipped_sums)
