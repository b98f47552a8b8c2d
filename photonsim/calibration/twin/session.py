"""Where the readings of a calibration come from: its record first, then the bench."""

from collections.abc import Callable

import torch
from torch import Tensor

from photonsim.bench import Limits
from photonsim.calibration.twin.probe import Probe
from photonsim.calibration.twin.record import Reading, Record
from photonsim.calibration.twin.samples import Samples, weight_drive
from photonsim.chip import Chip
from photonsim.chip.die import Die
from photonsim.errors import InputError
from photonsim.kernels import streams

Progress = Callable[[int, int], None]


def shares(chip: Chip, stage: str, count: int) -> Tensor:
    """For each cell, `count` values spread evenly over [0, 1], in an order of its own."""
    shape = (2, count, chip.cores, chip.bank.outputs, chip.bank.inputs)
    order, within = torch.rand(shape, generator=streams.generator("calibration", stage), dtype=torch.float64)
    return torch.add(order.argsort(0), within) / count


class Session:
    """With no probe, it only replays the record."""

    def __init__(
        self, record: Record, probe: Probe | None = None, on_progress: Progress | None = None
    ) -> None:
        self.record, self.probe, self.on_progress = record, probe, on_progress
        self.limits = probe.bench.limits if probe else Limits.of(record.chip)
        self.planned = 1

    def read(self, stage: str, controls: Tensor, *volts: Tensor) -> list[Reading]:
        """The readings of a stage, of which those that the record lacks are taken now, at `volts`."""
        record, probe = self.record, self.probe
        while not record.finished(stage):
            if probe is None:
                raise InputError(
                    f"{record.folder}: the measurements stop in the {stage} stage; resume them on the bench"
                )
            symbols = probe.symbols
            reading = probe.read(controls[len(record.stages[stage])], *volts)
            notes = {"time_s": probe.bench.time_s(), "full_scale_a": probe.full_scale_a}
            record.add(stage, reading, planned=len(controls), symbols=probe.symbols - symbols, **notes)
            if self.on_progress:
                self.on_progress(sum(map(len, record.stages.values())), self.planned)
        return record.stages[stage]

    def programmed(self, twin: Die, stage: str, count: int, effort: int = 1) -> tuple[Tensor, Samples]:
        """Uniform random weights, and what the die made of the twin's settings for them."""
        count = len(self.record.stages[stage]) if self.record.finished(stage) else count
        wanted = 2 * shares(twin.chip, stage, count) - 1
        readings = self.read(stage, twin.solve(wanted.float()), *weight_drive(twin, effort))
        return wanted, Samples.of(readings, twin)

    def expect(self, current_a: float) -> None:
        if self.probe:
            self.probe.expect(current_a)
