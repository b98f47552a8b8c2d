"""Finding the resonances in a spectrum."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from photonsim.calibration.fits.peaks import peaks
from photonsim.calibration.fits.quantities import Series
from photonsim.calibration.labfiles.column import Reals
from photonsim.errors import InputError

DIPS, PEAKS = -1, 1
MIN_DEPTH_DB = 0.5
MIN_Q = 200  # anything wider is taken for the couplers' envelope
_SIGMAS = 9  # noise alone spans about 7 in a long sweep
_DYNAMIC_RANGE = 1e-3


class Feature(NamedTuple):
    """A dip or a peak, roughly. It is sharp, above 0, if the light around is nearer its base than its tip."""

    centre_nm: float
    width_nm: float
    top: float
    bottom: float
    sharpness: float

    @property
    def depth_db(self) -> float:
        return float(10 * np.log10(self.top / max(self.bottom, 1e-3 * self.top)))


def check_near(near_nm: float | None, x: Series) -> None:
    if near_nm is not None and not x.values[0] <= near_nm <= x.values[-1]:
        raise InputError(
            f"--near-nm {near_nm:g} is outside the sweep, {x.values[0]:g} to {x.values[-1]:g} nm"
        )


def binned(x: Reals, y: Reals, size: int) -> tuple[Reals, Reals]:
    count = len(x) // size * size
    return x[:count].reshape(-1, size).mean(1), y[:count].reshape(-1, size).mean(1)


def features(wavelength_nm: Reals, light: Reals, sign: int) -> list[Feature]:
    """The dips (`sign` −1) or peaks (+1) that stand out from the noise and from the ripple, by wavelength.

    Broad and shallow ones only do so once readings are averaged, so coarser and coarser bins are searched.
    """
    found: list[Feature] = []
    size = 1
    while size == 1 or len(light) // size >= 50:
        known = np.array([(f.centre_nm, f.width_nm) for f in found]).reshape(-1, 2)
        x, y = binned(wavelength_nm, light, size)
        for new in _at_one_scale(x, y, sign):
            same = np.flatnonzero(np.abs(known[:, 0] - new.centre_nm) < np.maximum(known[:, 1], new.width_nm))
            if not len(same):
                found.append(new)
            elif len(same) == 1 and (np.abs(x - new.centre_nm) < new.width_nm / 2).sum() >= 10:
                found[same[0]] = new  # still resolved, and less noisy
        size *= 4
    deepest_db = max((feature.depth_db for feature in found if feature.sharpness > 0), default=np.inf)
    least_db = min(deepest_db / 4, 3) if sign < 0 else deepest_db / 4
    return sorted(feature for feature in found if feature.depth_db >= least_db and feature.sharpness > -0.15)


def _at_one_scale(x: Reals, y: Reals, sign: int) -> list[Feature]:
    roughness = np.abs(np.diff(y, 2)) / (1.15 * 6**0.5)  # its upper quartile is then one sigma
    count = max(1, len(roughness) // 100)
    blocks = roughness[: len(roughness) // count * count].reshape(count, -1)
    sigma = np.interp(
        np.arange(len(y)), (np.arange(count) + 0.5) * blocks.shape[1], np.percentile(blocks, 75, 1)
    )
    brightest = float(np.minimum(y[1:], y[:-1]).max())
    least = np.maximum(_SIGMAS * sigma, 0.1 * _DYNAMIC_RANGE * brightest)
    found = []
    for tip, height, left, right in peaks(x, sign * y, least):
        base, centre, width = y[tip] - sign * height, (left + right) / 2, right - left
        bottom, top = sorted((base, y[tip]))
        lone = sign * (y[tip - 1] + y[tip + 1] - 2 * base) < 0.15 * height
        if height < 1.5 * least[tip] and np.diff(np.searchsorted(x, [left, right])) < 4:
            continue  # the tallest spike of a long stretch of noise
        if top > _DYNAMIC_RANGE * brightest and 0 < width < centre / MIN_Q and not lone:
            around = y[slice(*np.searchsorted(x, [centre - 4 * width, centre + 4 * width]))]
            sharpness = 0.5 - max(sign * (float(np.median(around)) - base) / height, 0)
            found.append(Feature(centre, width, top, max(bottom, min(sigma[tip], top / 3)), sharpness))
    return [feature for feature in found if feature.depth_db >= MIN_DEPTH_DB]


def strength(found: Sequence[Feature]) -> float:
    """How much a spectrum consists of these: the gaps between peaks are dips too, but blunt ones."""
    return sum((one.top - one.bottom) * one.sharpness / one.width_nm for one in found)


def brightest(found: Sequence[Feature]) -> Feature:
    """The one in the middle of the envelope's top."""
    top = max(feature.top for feature in found)
    middle = np.mean([feature.centre_nm for feature in found if feature.top > 0.97 * top])
    return min(found, key=lambda feature: abs(feature.centre_nm - middle))


def standing(wavelength_nm: Reals, light: Reals, chosen: Feature, sign: int) -> float:
    """How far a feature lies from the usual light around it, in dB, over the wander on its own scale.

    Smoothed noise wanders everywhere as it does at its tallest peak, which stands about 3 above the rest.
    A ring's wings are straight on that scale, and noise that is new at each reading does not count.
    """
    offset = (wavelength_nm - chosen.centre_nm) / chosen.width_nm
    level = np.log(light.clip(min=1e-4 * chosen.top))
    near = (np.abs(offset) < 40) & (offset > offset[0] + 1) & (offset < offset[-1] - 1)
    if not near.any() or np.ptp(offset[near]) < 10:  # too short a sweep to tell
        return np.inf
    bend = 2 * level[near] - sum(np.interp(offset[near] + step, offset, level) for step in (-1, 1))
    likeness = np.sin(np.pi / 2 * np.mean(np.sign(bend[1:] * bend[:-1])))  # a correlation that no peak sways
    wander = 1.4826 * np.median(np.abs(bend)) * np.sqrt(max(likeness, 0) / 6)
    tip = np.log(chosen.top if sign > 0 else max(chosen.bottom, 1e-4 * chosen.top))
    return float(sign * (tip - np.median(level[np.abs(offset) < 5])) / max(wander, 1e-9))
