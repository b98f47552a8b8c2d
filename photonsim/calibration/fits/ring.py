"""A microring: its through port, its drop port or both, against wavelength."""

import math
from dataclasses import replace
from functools import cache

import numpy as np

from photonsim.calibration.fits import quantities
from photonsim.calibration.fits.choosing import Request, spectrum_axis
from photonsim.calibration.fits.features import (
    MIN_DEPTH_DB,
    Feature,
    brightest,
    check_near,
    features,
    lit_range,
    next_orders,
    strength,
)
from photonsim.calibration.fits.quantities import Series
from photonsim.calibration.fits.resonance import Resonance, fit_resonance
from photonsim.calibration.fits.result import Estimate, Finding
from photonsim.calibration.labfiles import Column
from photonsim.errors import InputError

MIN_FINESSE = 2.0
_LEAST_POINTS = 20
_FEW_RINGS = 4
_LOOSE = 0.05  # the uncertainty of a linewidth, over it
_DIPS, _PEAKS = -1, 1


def fit_ring(request: Request) -> Finding:
    column = spectrum_axis(request)
    wavelength = quantities.wavelength(column)

    def series(*ports: Column) -> list[Series]:
        lights = (quantities.light(port, request.dark, spectrum=True) for port in ports)
        return quantities.paired(wavelength, *lights, least=_LEAST_POINTS)

    @cache
    def resonances(port: Column) -> tuple[int, list[Feature]]:
        """Whether a port has dips or peaks, and which."""
        x, y = series(port)
        check_near(request.near_nm, x)
        kinds = {sign: features(x.values, y.values, sign) for sign in (_DIPS, _PEAKS)}
        sign = max(kinds, key=lambda sign: strength(kinds[sign]))
        if strength(kinds[sign]) <= 0:
            raise InputError(
                f"{port} shows no resonance: no sharp dip or peak of {MIN_DEPTH_DB:g} dB or more, and at "
                "least 2 readings wide, stands out from its noise and its envelope"
            )
        return sign, kinds[sign]

    def shows(port: Column, sign: int) -> bool:
        try:
            return resonances(port)[0] == sign
        except InputError:
            return False

    through, drop = (
        request.named(name, request.y_unit) if name else None for name in (request.through, request.drop)
    )
    for port, sign, option in ((through, _DIPS, "--drop"), (drop, _PEAKS, "--through")):
        if port is not None and resonances(port)[0] != sign:
            raise InputError(
                f"{port} has {'peaks' if sign == _DIPS else 'dips'} at its resonances; give it as {option}"
            )
    lit = [port for port in (through, drop) if port] or request.lit(column, spectrum=True)
    drops = [port for port in lit if shows(port, _PEAKS)]

    def fit(port: Column) -> Finding:
        sign, found = resonances(port)
        near_nm = request.near_nm
        chosen = min(found, key=lambda f: abs(f.centre_nm - near_nm)) if near_nm else brightest(found)
        partners = [
            other
            for other in drops
            if other.name != port.name and sign == _DIPS and _peaks_alone(resonances(other)[1], chosen, found)
        ]
        x, *lights = series(port, *partners[:1])
        roles = dict(zip(("through", "drop")[sign == _PEAKS :], lights, strict=False))
        finding = _fit(x, roles, chosen, found)
        notes = (
            []
            if near_nm
            else ["This is the resonance where the light is brightest; --near-nm picks another."]
        )
        if near_nm and abs(chosen.centre_nm - near_nm) > max(5 * chosen.width_nm, 0.5):
            notes.append(
                f"The nearest resonance lies {abs(chosen.centre_nm - near_nm):.2f} nm from {near_nm:g} nm."
            )
        if drop and "drop" not in roles:
            notes.append(f"{drop} is not fitted: it has no peak of this resonance alone.")
        return replace(finding, notes=(*finding.notes, *notes))

    throughs = [port for port in lit if shows(port, _DIPS)]
    return request.only_fit(throughs or drops or lit, fit, "the ring's port", "--through and --drop")


def _peaks_alone(peaks: list[Feature], chosen: Feature, dips: list[Feature]) -> bool:
    """Other rings' light interferes in a drop port, so it only helps where there is one ring."""
    gaps = np.diff([dip.centre_nm for dip in dips])
    one_ring = len(gaps) == 0 or gaps.min() > max(0.3 * gaps.max(), 2 * chosen.width_nm)
    near = sum(abs(dip.centre_nm - chosen.centre_nm) < 10 * chosen.width_nm for dip in dips)
    return (one_ring or near == 1) and any(
        abs(p.centre_nm - chosen.centre_nm) < chosen.width_nm / 2 for p in peaks
    )


def _fit(x: Series, roles: dict[str, Series], chosen: Feature, found: list[Feature]) -> Finding:
    through, drop = roles.get("through"), roles.get("drop")
    first = next(iter(roles.values()))
    lit_nm = lit_range(x.values, first.values, chosen)
    orders = next_orders(chosen, found, lit_nm)
    rough = [Estimate(feature.centre_nm, 0.2 * feature.width_nm) for feature in orders]
    fsr = _fsr(Estimate(chosen.centre_nm, 0), rough) if orders else None

    def centre_of(feature: Feature, rough: Estimate) -> Estimate:
        try:
            return fit_resonance(
                x, through, None if through else drop, feature, found, fsr and fsr.value
            ).centre_nm
        except InputError:
            return rough

    centres = list(map(centre_of, orders, rough))
    resonance = fit_resonance(x, through, drop, chosen, found, fsr and fsr.value)
    fsr = _fsr(resonance.centre_nm, centres) if orders else None
    figures, notes = _figures(resonance, fsr), _repeats(x, resonance)
    rings = len(found)
    if fsr is not None:
        rings = sum(0 <= f.centre_nm - min(chosen, *orders).centre_nm < 0.97 * fsr.value for f in found)
    if rings > _FEW_RINGS and (resonance.linewidth_nm.sigma or 0) > _LOOSE * resonance.linewidth_nm.value:
        raise InputError(
            f"'{first.name}' has {len(found)} uneven {'dips' if through else 'peaks'}, and the one at "
            f"{chosen.centre_nm:.3f} nm is only roughly a resonance; that is how smoothed noise looks"
        )
    if fsr is None:
        notes.append("The sweep does not hold this ring's next resonance, so it gives no FSR.")
    elif figures["finesse"].value < MIN_FINESSE:
        raise InputError(
            f"'{first.name}' shows no resonance, only fringes like an interferometer's; try `fit mzi`"
        )
    elif rings > 1:
        notes.append(f"The spectrum has {rings} resonances in each FSR, as from several rings on one bus.")
    elif len(found) == 2:
        notes.append("The FSR takes the sweep's two resonances to be of one ring.")
    columns = {"x": x.name, **{role: port.name for role, port in roles.items()}}
    all_notes = (*quantities.notes_of(x, *roles.values()), *resonance.notes, *notes)
    return Finding(figures, resonance.traces, all_notes, columns=columns)


def _repeats(x: Series, resonance: Resonance) -> list[str]:
    """Readings that share a wavelength come of rounding, or of several sweeps in one column."""
    distinct = np.unique(x.values)
    if len(distinct) > 0.75 * len(x.values):
        return []
    if (step := float(np.median(np.diff(distinct)))) > resonance.linewidth_nm.value / 6:
        raise InputError(
            f"'{x.name}' repeats its values, as if rounded to {step:.2g} nm, which blurs the resonance; "
            "save it with more digits"
        )
    return [
        "Wavelengths repeat. If these are several sweeps, any shift between them lowers Q and the extinction."
    ]


def _fsr(centre: Estimate, orders: list[Estimate]) -> Estimate:
    """At `centre`, from the spacing in frequency. Between two neighbours, dispersion cancels."""
    first, second = orders if len(orders) == 2 else (centre, *orders)
    fsr_nm = abs(1 / first.value - 1 / second.value) / len(orders) * centre.value**2
    dispersion = 0.0 if len(orders) == 2 else 0.2 * fsr_nm**2 / centre.value  # allowed for, as it is not seen
    return Estimate(fsr_nm, math.hypot(first.sigma or 0, second.sigma or 0, dispersion) / len(orders))


def _figures(resonance: Resonance, fsr: Estimate | None) -> dict[str, Estimate]:
    width = resonance.linewidth_nm
    figures = {
        "resonance_nm": resonance.centre_nm,
        "q_loaded": width.times(resonance.centre_nm.value / width.value**2),
        "linewidth_nm": width,
        "extinction_db": resonance.extinction_db,
        "fsr_nm": fsr,
        "finesse": fsr and width.times(fsr.value / width.value**2),
    }
    return {name: figure for name, figure in figures.items() if figure is not None}
