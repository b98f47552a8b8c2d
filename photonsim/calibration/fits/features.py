"""Finding the resonances in a spectrum, and the spacing at which they repeat."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from photonsim.calibration.fits.peaks import peaks
from photonsim.calibration.fits.quantities import Series
from photonsim.calibration.labfiles.column import Reals
from photonsim.errors import InputError

MIN_DEPTH_DB = 0.5
MIN_Q = 200  # anything wider is taken for the couplers' envelope
_SIGMAS = 9  # noise alone spans about 7 in a long sweep
_DYNAMIC_RANGE = 1e-3
_LIT = 0.1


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


def next_orders(chosen: Feature, found: Sequence[Feature], lit_nm: tuple[float, float]) -> list[Feature]:
    """The same ring's resonances on either side, as far as the sweep has them.

    With several rings on a bus the nearest resonance is another ring's. The FSR is the least shift that
    repeats the chosen resonance all along the lit part of the sweep, and repeats those in between too.
    """
    at, widths = np.array([-1 / f.centre_nm for f in found]), np.array([f.width_nm for f in found])
    origin, (low, high) = -1 / chosen.centre_nm, (-1 / end for end in lit_nm)
    blur = 0.3 * chosen.width_nm / chosen.centre_nm**2

    def match(target: float, shift: float) -> int | None:
        index = int(np.argmin(np.abs(at - target)))
        return index if abs(at[index] - target) < 0.007 * abs(shift) + blur else None

    def walk(shift: float) -> list[int | None]:
        here, hits = origin, list[int | None]()
        while len(hits) < 40:
            index = match(here + shift, shift)
            if index is None and not low + 5 * blur < here + shift < high - 5 * blur:
                break
            hits.append(index)
            step = shift if index is None else at[index] - here
            here, shift = here + step, (shift + step) / 2
        return hits

    def mismatch(orders: list[int]) -> float:
        """How far the rings around the chosen one lie from where they should recur."""
        errors = []
        for step in at[orders] - origin:
            first, last = min(low, at[0] - blur), max(high, at[-1] + blur)
            targets = at[np.abs(at - origin) < abs(step) / 2][:200] + step
            errors += [
                min(np.abs(at - target).min(), 3 * blur) for target in targets if first < target < last
            ]
        return float(np.mean(errors or [0]))

    passed: dict[float, list[int]] = {}
    alike = (widths < 2.5 * chosen.width_nm) & (widths > chosen.width_nm / 2.5)
    for shift in np.sort(np.abs(at - origin)[alike])[1:400]:
        if passed and shift > 1.5 * min(passed):
            break
        sides = [walk(-shift), walk(shift)]
        misses = sum(side.count(None) for side in sides)
        if shift < 3 * blur or misses > 0.2 * sum(map(len, sides)):
            continue
        between = at[(np.abs(at - origin) < shift - 2 * blur) & (at != origin)]
        repeats = [any(match(one + step, shift) is not None for step in (-shift, shift)) for one in between]
        testable = int(((between - shift > low) | (between + shift < high)).sum())
        if not len(between) or sum(repeats) >= max(1, 0.6 * testable):
            passed[shift] = [side[0] for side in sides if side and side[0] is not None]
    # Rings that are almost evenly spaced also repeat, but less well, one ring short of an FSR.
    return [found[index] for index in min(passed.values(), key=mismatch, default=[])]


def lit_range(wavelength_nm: Reals, light: Reals, chosen: Feature) -> tuple[float, float]:
    """Where a resonance like the chosen one could not be missed."""
    lit = wavelength_nm[light > _LIT * chosen.top]
    return float(lit[0]), float(lit[-1])
