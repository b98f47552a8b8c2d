"""A Mach-Zehnder interferometer built in simphony, as the modulator of a chip."""

import math

import numpy as np
from scipy.optimize import least_squares

from photonsim.chip import Chip
from photonsim.errors import InputError
from photonsim.interop.models import MAX_MISFIT, Model, Reals, passive_powers

_POINTS = 65
_PERFECT_EXTINCTION = 1e-10


def with_simphony_mzi(
    chip: Chip,
    model: Model,
    *,
    sweep_v: tuple[float, float],
    ports: tuple[str, str] = ("in", "out"),
    wavelength_nm: float | None = None,
) -> Chip:
    """`chip` with the V_π, null, extinction and loss of `model`, a SAX model of `wl` in µm and `voltage`.

    `sweep_v` is the range in which the model holds, and must span V_π. The wavelength is by default the
    centre of a microring chip's grid, or else 1550 nm. A model is refused unless it is passive and sin².
    """
    low_v, high_v = sweep_v
    if not -math.inf < low_v < high_v < math.inf:
        raise InputError(f"sweep_v should be (lowest, highest) in volts, not {sweep_v}")
    wavelength = np.array([wavelength_nm or getattr(chip.bank, "wavelength_nm", 1550.0)])
    voltage_v, span_v = np.linspace(low_v, high_v, _POINTS), high_v - low_v
    power = np.concatenate(
        [passive_powers(model, wavelength, ports[0], [ports[1]], voltage=v)[0] for v in voltage_v.tolist()]
    )
    if np.ptp(power) <= MAX_MISFIT * power.max():
        raise InputError(f"the power at port {ports[1]!r} of the model does not change with its `voltage`")

    def sinusoid(half_periods: float, at_v: Reals) -> Reals:
        angle = math.pi * half_periods * at_v / span_v
        return np.stack([np.ones_like(angle), np.cos(angle), np.sin(angle)], 1)

    def terms(half_periods: float) -> Reals:
        return np.asarray(np.linalg.lstsq(sinusoid(half_periods, voltage_v), power)[0])

    def misfit(guess: Reals) -> Reals:
        return np.asarray((sinusoid(guess[0], voltage_v) @ terms(guess[0]) - power) / power.max())

    start = min(np.arange(0.25, _POINTS / 2, 0.25)[:, None], key=lambda guess: float(np.std(misfit(guess))))
    fit = least_squares(misfit, start, bounds=(1e-3, np.inf), gtol=1e-14, xtol=1e-14)
    half_periods = float(fit.x[0])
    mean, cosine, sine = terms(half_periods)
    swing, v_pi_v = math.hypot(cosine, sine), span_v / half_periods
    null_v = math.atan2(-sine, -cosine) / math.pi * v_pi_v
    # A curve of many periods can alias to a slow one on an even grid, so one voltage off the grid is tried.
    spare_v = low_v + span_v / math.e
    spare = passive_powers(model, wavelength, ports[0], [ports[1]], voltage=spare_v)[0]
    off_grid = (sinusoid(half_periods, np.array([spare_v])) @ terms(half_periods) - spare) / power.max()
    if (worst := np.abs(np.append(fit.fun, off_grid)).max()) > MAX_MISFIT:
        raise InputError(
            f"the model differs by {worst:.3g} of its peak from the closest sin² curve, and the limit is "
            f"{MAX_MISFIT}; its phase must be linear in `voltage`, and sweep_v a few V_π wide at most"
        )
    if half_periods < 0.999:
        raise InputError(f"sweep_v spans {span_v:g} V, less than the model's V_π of about {v_pi_v:.3g} V")
    floor = (mean - swing) / (mean + swing)
    modulator = {
        "v_pi_v": v_pi_v,
        "v_null_v": null_v,
        "extinction_db": -10 * math.log10(floor) if floor > _PERFECT_EXTINCTION else None,
        "insertion_loss_db": max(0.0, -10 * math.log10(mean + swing)),
        "curve": None,  # the model is sin², whatever the chip's own modulator was
    }
    return chip.override({"modulator": modulator})
