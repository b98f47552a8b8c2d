"""A resonance that backscattering splits into two modes, too close to show as two."""

import numpy as np

from photonsim.calibration.fits.result import Estimate
from photonsim.calibration.fits.solver import solve
from photonsim.calibration.labfiles.column import Reals

_LINEWIDTHS = 2.5  # fitted on each side
_LEAST_POINTS = 20
_NARROWER = 0.98  # modes wider than this share of the line are not worth telling from it


def doublet(u: Reals, line: Reals, leak: float | None) -> tuple[Estimate, Estimate] | None:
    """The width of each mode and the distance between them, if two explain what one cannot.

    `u` and both figures are in widths of the single line. That is a dip from 1 to `leak`, or with no `leak`
    a peak of 1. The field in the ring is the mean of the two modes' Lorentzian fields.
    """
    near = np.abs(u) < _LINEWIDTHS
    if near.sum() < _LEAST_POINTS:
        return None
    u, line = u[near], line[near]

    def model(p: Reals, split: float) -> Reals:
        centre, width, size, level, tilt, bend = p[:6]
        field = size * sum(0.5 / (1 + 1j * (2 * (u - centre) + side * split) / width) for side in (-1, 1))
        light = np.abs(field) ** 2 + level if leak is None else np.abs(1 - field) ** 2 * (1 + level)
        return np.asarray(light * (1 + tilt * u + bend * u**2))

    # A dip is as deep for an undercoupled ring as for an overcoupled one, but a doublet tells them apart.
    sizes = [1.0] if leak is None else [1 - max(leak, 0.01) ** 0.5, 1.3, 1.7]
    one = solve(lambda p: model(p, 0), [0, 1, sizes[0], 0, 0, 0], line)
    if not one.misfit:
        return None
    trials = [solve(lambda p: model(p, p[6]), [0, 0.8, size, 0, 0, 0, 0.4], line) for size in sizes]
    two = min(trials, key=lambda trial: trial.deviance)
    width, split = two.estimate(lambda p: abs(p[1])), two.estimate(lambda p: abs(p[6]))
    clear = two.misfit < one.misfit / 3 and split.value > 5 * (split.sigma or 0)
    return (width, split) if clear and width.value < _NARROWER else None
