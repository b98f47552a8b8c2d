"""Calibrating a die through a bench."""

import warnings
from pathlib import Path

import torch

from photonsim.bench import Bench
from photonsim.calibration.twin import procedure
from photonsim.calibration.twin.probe import checked
from photonsim.calibration.twin.record import Record
from photonsim.calibration.twin.result import Calibration
from photonsim.calibration.twin.resuming import open_session
from photonsim.calibration.twin.session import Progress, Session
from photonsim.chip import Chip
from photonsim.chip.die import Die, checked_twin
from photonsim.errors import InputError
from photonsim.kernels.placement import Device, chosen


def calibrate(
    bench: Bench, chip: Chip, *, measurements: str | Path | None = None, device: Device = "auto"
) -> Die:
    """Measure the die on a bench, and return its twin. `chip` is its datasheet.

    Each reading is saved in the folder `measurements` as it arrives, and a folder that was left unfinished
    is resumed. `characterize` returns the validation's figures too. The fit runs on `device`: `"cpu"`,
    `"cuda"` or `"cuda:N"`, and with `"auto"` on a GPU if there is one.
    """
    return _twin_of(characterize(bench, checked(chip, Chip), measurements=measurements, device=device))


def recalibrate(
    bench: Bench, twin: Die, *, measurements: str | Path | None = None, device: Device = "auto"
) -> Die:
    """A fresh twin of a die that has drifted since `twin` was fitted, from a few settings."""
    return _twin_of(characterize(bench, checked(twin, Die), measurements=measurements, device=device))


@torch.no_grad()
def characterize(
    bench: Bench,
    start: Chip | Die,
    *,
    measurements: str | Path | None = None,
    on_progress: Progress | None = None,
    device: Device = "auto",
) -> Calibration:
    """Calibrate from a chip's datasheet, or recalibrate from a twin. The result takes `write_report`."""
    on = chosen(device)
    if isinstance(start, Die):
        with open_session(bench, start.chip, start, measurements, on_progress) as session:
            return procedure.recalibration(session, start, on)
    with open_session(bench, checked(start, Chip), None, measurements, on_progress) as session:
        return procedure.calibration(session, start, on)


@torch.no_grad()
def refit(measurements: str | Path, chip: Chip | None = None, *, device: Device = "auto") -> Calibration:
    """Redo a fit from its saved readings, with no bench. `chip` is a corrected datasheet."""
    on, record = chosen(device), Record.load(Path(measurements))
    if record.previous is not None:
        if chip is not None:
            raise InputError(f"{measurements} is a recalibration, which keeps the chip of its twin")
        return procedure.recalibration(Session(record), record.previous, on)
    chip = record.chip if chip is None else checked(chip, Chip)
    checked_twin(chip, record.chip)
    return procedure.calibration(Session(record), chip, on)


def _twin_of(result: Calibration) -> Die:
    for warning in result.warnings:
        warnings.warn(warning, stacklevel=3)
    return result.twin
