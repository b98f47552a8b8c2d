"""The way from a laser to a detector: how much current a channel gives, and the noise beside it."""

from dataclasses import dataclass
from typing import Self

from photonsim.chip.chip import Chip
from photonsim.devices import detector, laser
from photonsim.devices.units import from_db


def row_share(chip: Chip) -> float:
    """The share of a modulator's output that reaches one row of its bank."""
    return from_db(-chip.link.path_loss_db) / chip.bank.outputs


def row_power_w(chip: Chip) -> float:
    """The power of one channel, at its modulator's peak, as it enters a row."""
    return chip.laser.power_mw * 1e-3 * from_db(-chip.modulator.insertion_loss_db) * row_share(chip)


def stages_w(chip: Chip) -> dict[str, float]:
    """The power of one channel, at its modulator's peak, after each stage of the link."""
    row_w = row_power_w(chip)
    return {
        "laser": chip.laser.power_mw * 1e-3,
        "modulator": row_w / row_share(chip),
        "path": row_w * chip.bank.outputs,
        "split among the rows": row_w,
        "a weight of 1": row_w * chip.bank.weight_range,
    }


def unit_current_a(chip: Chip) -> float:
    """The current of one channel at its modulator's peak, through a transmission of 1."""
    return row_power_w(chip) * chip.detector.responsivity_a_per_w


@dataclass(frozen=True)
class Noise:
    """Variances with the unit current as their unit, since amperes squared underflow."""

    dark: float  # of a detector with no light: thermal noise, and the dark current's shot noise
    shot: float  # added for each unit of current in either diode
    rin: float  # of a channel's power, over its square

    @classmethod
    def of(cls, chip: Chip) -> Self:
        chip = chip.active
        unit_a, bandwidth_hz = unit_current_a(chip), chip.detector.bandwidth_ghz * 1e9
        dark = detector.thermal_noise_variance(
            density_a_per_sqrt_hz=chip.detector.thermal_noise_pa_per_sqrt_hz * 1e-12,
            bandwidth_hz=bandwidth_hz,
        ) + detector.shot_noise_variance(
            current_a=chip.detector.dark_current_na * 1e-9, bandwidth_hz=bandwidth_hz
        )
        shot = rin = 0.0
        if "shot" not in chip.disabled:
            shot = detector.shot_noise_variance(current_a=unit_a, bandwidth_hz=bandwidth_hz)
        if chip.laser.rin_db_per_hz is not None:
            rin = laser.relative_variance(rin_db_per_hz=chip.laser.rin_db_per_hz, bandwidth_hz=bandwidth_hz)
        return cls(dark=dark / unit_a**2, shot=shot / unit_a**2, rin=rin)
