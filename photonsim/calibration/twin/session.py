"""Where the readings of a calibration come from: its record first, then the bench."""

import math
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import Tensor

from photonsim.bench import Bench, Limits, safe_on_error
from photonsim.calibration.twin.probe import Probe, check_bench, symbol_noise
from photonsim.calibration.twin.record import Reading, Record
from photonsim.chip import Chip, link
from photonsim.chip.die import Die
from photonsim.errors import InputError
from photonsim.kernels import streams

Progress = Callable[[int, int], None]

_CHANGED = 0.025  # rms, as a transmission: a die that differs from its record by more is not resumed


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

    def expect(self, current_a: float) -> None:
        if self.probe:
            self.probe.expect(current_a)


@contextmanager
def open_session(
    bench: Bench, chip: Chip, previous: Die | None, folder: str | Path | None, on_progress: Progress | None
) -> Iterator[Session]:
    """However it ends, the bench is left in its safe state and no reading is lost."""
    check_bench(bench, chip)
    record = _record(chip, previous, folder)
    try:
        with safe_on_error(bench):
            probe = Probe(bench, chip)
            if record.readings:
                _check_unchanged(probe, record)
            yield Session(record, probe, on_progress)
        bench.make_safe()
    except BaseException as error:
        if record.readings:
            if record.folder is None:
                record.keep_in(Path(tempfile.mkdtemp(prefix="photonsim-measurements-")))
            error.add_note(f"The {len(record.readings)} settings measured are kept in {record.folder}")
        raise


def _record(chip: Chip, previous: Die | None, folder: str | Path | None) -> Record:
    if folder is None:
        return Record(chip, previous)
    if not Record.exists(folder := Path(folder)):
        record = Record(chip, previous)
        record.keep_in(folder)
        return record
    record = Record.load(folder)
    if record.finished():
        raise InputError(f"{folder} holds a finished calibration; refit it, or choose another folder")
    if record.chip != chip or _identity(record.previous) != _identity(previous):
        raise InputError(
            f"{folder} holds the start of another calibration, of chip {record.chip.name} with other figures "
            "or from another twin; resume that one as it was begun, or choose another folder"
        )
    return record


def _identity(twin: Die | None) -> dict[str, int] | None:
    return twin and {name: streams.fingerprint(value) for name, value in twin.deviations.items()}


def _check_unchanged(probe: Probe, record: Record) -> None:
    """Repeat the last reading, so that two dies, or two temperatures, are never fitted as one."""
    chip, before = record.chip.active, record.readings[-1]
    now = probe.read(before.controls, before.bias_v, before.drive_v, before.idle_v)
    change = (now.signal_a - before.signal_a).mean(0) / link.unit_current_a(chip)
    noise = symbol_noise(chip) / math.sqrt(before.drive_v[..., 0, 0].numel())
    jitter = getattr(chip.bank, "programming_noise", 0.0)
    if (change_rms := float(torch.sqrt(change.square().mean()))) > _CHANGED + 4 * (noise + jitter):
        raise InputError(
            f"{record.folder}: the last setting now reads differently, by {change_rms:.2g} of full "
            "transmission, so this is another die or it has drifted; start afresh in another folder"
        )
