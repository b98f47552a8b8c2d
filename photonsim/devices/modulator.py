"""The Mach-Zehnder modulator."""

import math

import torch
from torch import Tensor

from photonsim.devices.units import from_db


def floor(*, extinction_db: float | Tensor | None) -> float | Tensor:
    """ε, the share of the peak power that leaks at the null. `None` is perfect extinction."""
    return 0.0 if extinction_db is None else from_db(-extinction_db)  # type: ignore[type-var]


def transmission(
    *,
    voltage_v: Tensor,
    v_pi_v: float | Tensor,
    v_null_v: float | Tensor = 0.0,
    extinction_db: float | Tensor | None = None,
) -> Tensor:
    """Output power over its peak: ε + (1 − ε)·sin²(π/2 · (V − V_null) / V_π)."""
    leak = floor(extinction_db=extinction_db)
    return leak + (1 - leak) * torch.sin((voltage_v - v_null_v) * (math.pi / 2 / v_pi_v)).square()


def output_power_w(
    *,
    power_in_w: Tensor,
    voltage_v: Tensor,
    v_pi_v: float | Tensor,
    v_null_v: float | Tensor = 0.0,
    extinction_db: float | Tensor | None = None,
    insertion_loss_db: float | Tensor = 0.0,
) -> Tensor:
    """P_in · IL · transmission. Light has no negative power, so a negative input counts as dark."""
    share = transmission(voltage_v=voltage_v, v_pi_v=v_pi_v, v_null_v=v_null_v, extinction_db=extinction_db)
    return power_in_w.clamp(min=0) * from_db(-insertion_loss_db) * share  # type: ignore[type-var]


def predistorted_drive_v(*, level: Tensor, v_pi_v: float | Tensor) -> Tensor:
    """The voltage above the null at which sin² equals `level`, for a level in [0, 1]."""
    return level.sqrt().asin() * (2 / math.pi * v_pi_v)
