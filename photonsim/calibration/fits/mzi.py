"""An unbalanced interferometer: light against wavelength, under its couplers' envelope."""

import numpy as np
from numpy.polynomial.legendre import Legendre, legval

from photonsim.calibration.fits import quantities
from photonsim.calibration.fits.choosing import Request, spectrum_axis
from photonsim.calibration.fits.features import check_near
from photonsim.calibration.fits.fringes import MIN_EXTINCTION_DB, centred, fringe, strongest_sinusoid, unit_of
from photonsim.calibration.fits.quantities import Series
from photonsim.calibration.fits.result import Finding, Trace
from photonsim.calibration.fits.solver import extinction_db, solve
from photonsim.calibration.labfiles.column import Column, Reals
from photonsim.errors import InputError

_MIN_FRINGES = 1.5
_FRINGES_EACH_SIDE = 4
_LIT = 0.01  # the period is sought where the envelope is above this share of its peak


def fit_mzi(request: Request) -> Finding:
    column = spectrum_axis(request)

    def fit(read: Column) -> Finding:
        light = quantities.light(read, request.dark, spectrum=True)
        x, y = quantities.paired(quantities.wavelength(column), light, least=20)
        check_near(request.near_nm, x)
        return _fit(x, y, request.near_nm)

    return request.only_fit(request.lit(column, spectrum=True), fit, "the interferometer's output")


def _logarithm(level: Reals) -> Reals:
    """Here the envelope only adds to the fringes. It is limited, so that dark noise counts for little."""
    return np.asarray(np.log(level.clip(min=0) + _LIT / 3))


def _period_and_centre(wavelength_nm: Reals, level: Reals) -> tuple[float, float]:
    """Roughly: the period in 1/λ, in which fringes are even, and the wavelength of the envelope's peak."""
    lit = np.flatnonzero(level > _LIT)
    inside = slice(lit[0], lit[-1] + 1) if np.ptp(lit) > max(20, len(level) / 4) else slice(None)
    wavenumber, level = -1 / wavelength_nm[inside], level[inside]
    position = centred(wavenumber)
    half = strongest_sinusoid(position, _logarithm(level), _MIN_FRINGES * 0.8, trend=2)[0]
    grid = np.linspace(-1, 1, 4 * len(level))
    width = min(max(round(half * len(grid)), 1), len(grid) - 1)
    total = np.cumsum(np.interp(grid, position, level))
    mean = total[width:] - total[:-width]  # over one period
    bright = grid[width // 2 :][: len(mean)][mean > 0.8 * mean.max()]
    return half * float(np.ptp(wavenumber)), float(
        np.interp(np.median(bright), position, wavelength_nm[inside])
    )


def _fit(x: Series, y: Series, near_nm: float | None) -> Finding:
    lacks = f"'{y.name}' shows no interference fringes"
    level = y.values / unit_of(y)
    if np.ptp(level) == 0 or (level > _LIT).sum() < 2:
        raise InputError(f"{lacks}: it is flat")
    period, at_nm = _period_and_centre(x.values, level)
    at_nm = near_nm or at_nm
    turns = (1 / at_nm - 1 / x.values) / period
    used = np.abs(turns) <= max(_FRINGES_EACH_SIDE, np.sort(np.abs(turns))[min(200, len(turns) - 1)])
    if used.sum() < 3.5 * np.ptp(turns[used]):
        raise InputError(f"{lacks}, or has under 4 readings to each")
    # The phase is measured from `at_nm`, so that the fitted period and depth are those at that wavelength.
    reach = float(np.abs(turns[used]).max())
    position, scale = turns[used] / reach, float(np.percentile(level[used], 98))
    # Only over several fringes can a changing period and depth be told from the envelope.
    wide = float(np.ptp(turns[used])) > 3.5
    degree = 4 if np.ptp(turns[used]) > 5 else 2
    logarithm = _logarithm(level[used] / scale)
    half, null, low, high = strongest_sinusoid(centred(position), logarithm, 1.0, trend=2)
    stretch, floor = float(np.ptp(position)) / 2, float(np.exp(low - high))
    rough = logarithm - np.log(fringe(centred(position), half, null, floor, 1))
    envelope = np.pad(Legendre.fit(position, rough, 2, domain=[-1, 1]).coef, (0, degree - 2))

    def model(p: Reals) -> Reals:
        chirp, tilt = p[-2:] if wide else (0.0, 0.0)
        leak = p[2] * np.exp(np.tanh(tilt) * 2 * position)
        shape = fringe(position + chirp * position**2, p[0], p[1], 0, 1)
        return np.asarray(np.exp(legval(position, p[3 : 4 + degree])) * (leak + (1 - leak) * shape))

    start = [
        half * stretch,
        (null + 1) * stretch + position[0],
        floor,
        *envelope,
        *[0] * (2 * wide),
    ]
    solution = solve(model, start, level[used] / scale)
    fitted = np.full_like(level, np.nan)
    fitted[used] = solution.fitted * scale * unit_of(y)
    depth = solution.estimate(lambda p: 1 - p[2])
    swing = depth.value * float(
        np.sqrt(np.mean(np.exp(2 * legval(position, solution.values[3 : 4 + degree]))))
    )
    if depth.value < 8 * (depth.sigma or 0) or solution.rms > 0.3 * swing or solution.misfit > 0.12 * swing:
        raise InputError(f"{lacks}: nothing in it has the shape of sin² under a smooth envelope")
    if 1 - depth.value > 10 ** (-MIN_EXTINCTION_DB / 10):
        raise InputError(f"{lacks}, only a ripple of less than {MIN_EXTINCTION_DB:g} dB")
    if np.ptp(position) < 2 * _MIN_FRINGES * abs(solution.values[0]):
        raise InputError(f"{lacks}, or fewer than the {_MIN_FRINGES:g} that tell them from the envelope")
    figures = {
        "fsr_nm": solution[0].times(2 * reach * period * at_nm**2),
        "extinction_db": extinction_db(solution, lambda p: p[2]),
        "null_nm": solution.estimate(
            lambda p: 1 / (1 / at_nm - _nearest_null(p, solution.values, wide) * reach * period)
        ),
    }
    notes = (
        *quantities.notes_of(x, y),
        *solution.notes,
        f"The FSR and the extinction are those at {at_nm:.2f} nm.",
    )
    trace = Trace(x.label, y.label, x.values, y.values, fitted, decibels=True)
    return Finding(figures, (trace,), notes, columns={"x": x.name, "y": y.name})


def _nearest_null(p: Reals, best: Reals, wide: bool) -> float:
    phase = p[1] - 2 * p[0] * round(best[1] / (2 * best[0]))
    return float(phase - (p[-2] if wide else 0) * phase**2)
