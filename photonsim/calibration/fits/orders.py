"""Which of a spectrum's resonances are one ring's, an FSR apart."""

from collections.abc import Sequence

import numpy as np

from photonsim.calibration.fits.features import Feature
from photonsim.calibration.labfiles.column import Reals

_LIT = 0.1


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
