"""Running a layer on a bench: load each tile, send every vector through it, and add up what is read."""

from dataclasses import replace
from itertools import product
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from photonsim.bench import Bench, SimulatedBench, safe_on_error
from photonsim.chip import link
from photonsim.chip.die import Die
from photonsim.chip.modulators import Modulators
from photonsim.devices.converter import adc_steps
from photonsim.errors import InputError
from photonsim.kernels.job import Reading, Scaling, Windows
from photonsim.nn.hardware import Hardware
from photonsim.nn.program import Program

_VALUES_AT_ONCE = 1 << 18
_ROUNDING = 1e-6  # of a limit's span: how far float32 may put a value past it
_ADVICE = {
    "controls": "state the drivers' real range in the chip, or lower its bank.weight_range",
    "bias_v": "each modulator is biased at its null",
    "drive_v": "each modulator swings from its null to its peak",
}


class BenchHardware(Hardware):
    def __init__(self, bench: Bench, twin: Die) -> None:
        super().__init__(bench.chip, twin)
        self.bench, self._modulators = bench, Modulators.of(twin, "input")
        self._bias_v = self._within("bias_v", self._modulators.v_null_v)
        self._within("drive_v", self._modulators.drive_v(torch.tensor([0.0, 1.0]).double().view(2, 1, 1)))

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
        if not isinstance(self.bench, SimulatedBench):
            return {}
        return {
            "time_s": torch.tensor(self.bench.time_s(), dtype=torch.float64),
            "noise": self.bench.noise.get_state(),
        }

    def restore(self, state: dict[str, Tensor]) -> None:
        if isinstance(self.bench, SimulatedBench):
            self.bench.die = replace(self.bench.die, time_s=float(state["time_s"]))
            self.bench.noise.set_state(state["noise"])

    def multiply(
        self, program: Program, windows: Windows, scaling: Scaling, signed: bool, lit: bool, key: int
    ) -> Reading:
        with safe_on_error(self.bench):
            return self._multiply(
                program, windows, scaling._replace(saturates=True), (1, -1) if signed else (1,), lit
            )

    def _multiply(
        self, program: Program, windows: Windows, scaling: Scaling, signs: tuple[int, ...], lit: bool
    ) -> Reading:
        bench, tiling, modulators = self.bench, program.tiling, self._modulators
        groups, row_blocks, columns = tiling.blocks
        unit_a = link.unit_current_a(self.twin.chip) * self.chip.bank.weight_range
        top = scaling.adc_range * (1 - 1.5 / adc_steps(scaling.adc_bits)) if scaling.adc_bits else torch.inf
        bench.set_bias(self._bias_v)
        bench.set_gain(scaling.adc_range * unit_a)

        sums = windows.source.new_zeros(windows.count, groups * row_blocks, tiling.height)
        batches = torch.arange(windows.count, device=sums.device).split(
            _VALUES_AT_ONCE // tiling.width // tiling.cores
        )
        clipped_inputs = clipped_sums = 0
        assert program.controls is not None
        for turn, controls in enumerate(program.controls):
            bench.set_controls(self._within("controls", controls))
            first = turn * tiling.cores
            tiles = [divmod(tile, columns) for tile in range(first, min(first + tiling.cores, tiling.tiles))]
            for sign, chosen in product(signs, batches):
                levels = torch.zeros(len(chosen), tiling.cores, tiling.width, dtype=torch.float64)
                for core, (block, column) in enumerate(tiles):
                    taps = windows.taps[
                        block // row_blocks, column * tiling.width : (column + 1) * tiling.width
                    ]
                    level, clipped = scaling.levels(sign * windows.vectors(chosen, taps).cpu())
                    levels[:, core] = pad(level, (0, tiling.width - len(taps)))
                    clipped_inputs += clipped if block % row_blocks == 0 else 0
                if lit:  # the modulator is to give this very light, floor included
                    levels = ((levels - self.floor) / (1 - self.floor)).clamp(min=0)
                currents = (
                    bench.send(self._within("drive_v", modulators.drive_v(levels.nan_to_num()))) / unit_a
                )
                currents = currents.masked_fill(levels.isnan().any(-1, keepdim=True), torch.nan).to(sums)
                for core, (block, _) in enumerate(tiles):
                    sums[chosen, block] += sign * currents[:, core]
                    rows = tiling.outputs - block % row_blocks * tiling.height
                    clipped_sums += int((currents[:, core, :rows].abs() > top).sum())
        return Reading(
            scaling.output(sums.unflatten(1, (groups, row_blocks)), windows), clipped_inputs, clipped_sums
        )
