"""Peaks by prominence.

`scipy.signal.find_peaks` gives the whole prominence to each of two equal tips, which rounded readings often
have, and so finds one resonance twice. Its import alone would also be a third of a fit's time.
"""

import math
from collections.abc import Iterator

import numpy as np

from photonsim.calibration.labfiles.column import Reals


def peaks(x: Reals, y: Reals, least: Reals) -> Iterator[tuple[int, float, float, float]]:
    """Index, prominence, and x at half height on both sides, of each peak more prominent than `least`."""
    moving = np.flatnonzero(np.diff(y))
    rising = np.diff(y)[moving] > 0
    tips = moving[:-1][rising[:-1] & ~rising[1:]] + 1
    if not len(tips):
        return
    valleys = np.minimum.reduceat(y, np.append(0, tips))
    left, right = _bases(y[tips], valleys[:-1], False), _bases(y[tips][::-1], valleys[:0:-1], True)[::-1]
    heights = y[tips] - np.maximum(left, right)
    standing = heights >= least[tips]
    for tip, height in zip(tips[standing].tolist(), heights[standing].tolist(), strict=True):
        half = y[tip] - height / 2
        yield tip, height, _crossing(x[tip::-1], y[tip::-1], half), _crossing(x[tip:], y[tip:], half)


def _bases(tips: Reals, valleys: Reals, past_equals: bool) -> Reals:
    """The lowest valley between each tip and the last higher one. Of equal tips, one counts as higher."""
    bases, higher = [], [(math.inf, math.inf)]
    for tip, base in zip(tips.tolist(), valleys.tolist(), strict=True):
        while higher[-1][0] < tip or (past_equals and higher[-1][0] == tip):
            base = min(base, higher.pop()[1])
        higher.append((tip, base))
        bases.append(base)
    return np.array(bases)


def _crossing(x: Reals, y: Reals, level: float) -> float:
    below = int(np.argmax(y <= level))
    return float(np.interp(level, y[[below, below - 1]], x[[below, below - 1]]))
