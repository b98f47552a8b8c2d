"""The laser, with relative intensity noise (RIN)."""

from typing import TYPE_CHECKING

from photonsim.devices.units import Value, from_db

if TYPE_CHECKING:
    from torch import Tensor


def relative_variance(*, rin_db_per_hz: Value, bandwidth_hz: float) -> Value:
    """Variance of the power over its mean squared: RIN·B."""
    return from_db(rin_db_per_hz) * bandwidth_hz


def emitted_power_w(
    *, power_w: "float | Tensor", rin_db_per_hz: float | None, bandwidth_hz: float, noise: "Tensor"
) -> "Tensor":
    """The power in each symbol, given standard normal `noise`. It is never negative."""
    variance = 0.0
    if rin_db_per_hz is not None:
        variance = relative_variance(rin_db_per_hz=rin_db_per_hz, bandwidth_hz=bandwidth_hz)
    power: Tensor = power_w * (1 + variance**0.5 * noise)
    return power.clamp(min=0)
