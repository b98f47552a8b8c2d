"""Least squares for readings whose noise is not stated, with uncertainties that allow for that."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import least_squares
from scipy.special import ndtr, stdtrit

from photonsim.calibration.fits.result import Estimate
from photonsim.calibration.labfiles.column import Reals

_KNEES = np.logspace(1, -4, 16)
_WILD = 6  # a lone reading this many sigmas off is a glitch


@dataclass(frozen=True, eq=False)
class Solution:
    values: Reals
    covariance: Reals
    fitted: Reals
    residuals: Reals  # of the readings that were kept
    scaled: Reals  # the same, over the relative noise of each
    deviance: float  # −2·log likelihood, up to a constant

    def estimate(self, function: Callable[[Reals], float]) -> Estimate:
        """A function of the parameters, with its uncertainty to first order."""
        sigmas = np.sqrt(np.diag(self.covariance)) + 1e-15
        steps = np.diag(sigmas * 1e-2)
        slopes = [function(self.values + step) - function(self.values - step) for step in steps] / (
            2e-2 * sigmas
        )
        return Estimate(
            float(function(self.values)), math.sqrt(max(float(slopes @ self.covariance @ slopes), 0))
        )

    def __getitem__(self, index: int) -> Estimate:
        return Estimate(float(self.values[index]), math.sqrt(self.covariance[index, index]))

    @property
    def rms(self) -> float:
        return float(np.sqrt(np.mean(self.residuals**2)))

    @property
    def misfit(self) -> float:
        """The rms of what the model misses, apart from noise. It is 0 unless it stands out from the noise."""
        likeness = self.residuals[1:] * self.residuals[:-1]
        scaled = self.scaled[1:] @ self.scaled[:-1] / max(float(self.scaled @ self.scaled), 1e-300)
        return math.sqrt(max(likeness.mean(), 0)) if scaled > 3 / math.sqrt(len(likeness)) else 0.0

    @property
    def notes(self) -> tuple[str, ...]:
        glitches = len(self.fitted) - len(self.residuals)
        return (f"Left out {glitches} lone reading(s) far from their neighbours.",) if glitches else ()


def solve(
    model: Callable[[Reals], Reals],
    start: Sequence[float] | Reals,
    y: Reals,
    *,
    series: Sequence[int] = (),
) -> Solution:
    """Fit `model` to `y`. Both the parameters and the readings should be scaled to the order of 1.

    The noise is a floor plus a share of the signal, in the mix that makes the residuals most likely. `series`
    has the indices at which another detector's readings begin. Residuals that resemble their neighbours, as
    ripple and a wrong model make them, count as fewer readings and so widen the uncertainties.
    """
    parts = np.split(np.arange(len(y)), list(series))
    values, noise, kept = np.asarray(start, dtype=float), np.ones_like(y), np.ones(len(y), dtype=bool)
    for last in (False, False, True):
        with np.errstate(all="ignore"):
            found = least_squares(
                lambda trial, noise=noise, kept=kept: np.nan_to_num((model(trial) - y) / noise, nan=1e6)[
                    kept
                ],  # type: ignore[misc]
                values,
                method="lm",
                max_nfev=30 * len(values),
                ftol=1e-10 if last else 1e-5,
            )
        values, fitted = found.x, model(found.x)
        if not last:
            noise = np.concatenate([_noise(fitted[part], (y - fitted)[part], kept[part]) for part in parts])
            kept = ~_glitches((y - fitted) / noise)
    scaled, spare = -found.fun, max(int(kept.sum()) - len(values), 1)
    variance = max(float(scaled @ scaled) / spare, 1e-24)
    # Student's t, so that ±2 sigma holds its 95% for a short sweep too.
    widening = _correlation_length(scaled) * (stdtrit(spare, ndtr(2)) / 2) ** 2
    _, strengths, directions = np.linalg.svd(np.nan_to_num(np.asarray(found.jac)), full_matrices=False)
    root = directions.T / np.maximum(strengths, 1e-14 * strengths[0] + 1e-100)
    deviance = len(y) * (math.log(variance * spare / len(y)) + 2 * float(np.log(noise).mean()))
    return Solution(values, root @ root.T * variance * widening, fitted, (y - fitted)[kept], scaled, deviance)


def _noise(signal: Reals, residuals: Reals, kept: NDArray[np.bool]) -> Reals:
    shapes = np.hypot(signal, _KNEES[:, None] * np.abs(signal).max()) + 1e-100
    sizes = np.sqrt(np.mean((residuals / shapes)[:, kept] ** 2, 1)) + 1e-100
    costs = kept.sum() * (np.log(sizes) + np.log(shapes[:, kept]).mean(1))
    best = int(np.argmax(costs < costs.min() + 1))  # the most even noise that is about as likely as any
    return np.asarray(np.maximum(shapes[best] * sizes[best], 1e-12))


def _glitches(scaled: Reals) -> NDArray[np.bool]:
    size = np.abs(scaled)
    beside = np.maximum(np.append(size[1:], 0), np.append(0, size[:-1]))
    wild = (size > _WILD * 1.4826 * np.median(size) + 1e-6) & (size > 4 * beside)
    return np.asarray(wild & (wild.sum() <= max(1, len(size) // 50)))


def _correlation_length(residuals: Reals) -> float:
    """1 + 2·Σ autocorrelation, up to the first lag at which that is lost in chance."""
    count = len(residuals)
    covariance = np.fft.irfft(np.abs(np.fft.rfft(residuals, 2 * count)) ** 2)[:count]
    correlation = covariance[1:] / max(covariance[0], 1e-300)
    return 1 + 2 * float(correlation[: np.argmax(correlation < 1.5 / math.sqrt(count))].sum())


def extinction_db(solution: Solution, leak: Callable[[Reals], float]) -> Estimate:
    """From the least light over the most. Where that is lost in the noise, it is a lower bound."""
    share, sigma = solution.estimate(leak)
    assert sigma is not None
    if share > 2.5 * sigma and share > 1e-9:
        return Estimate(-10 * math.log10(share), 10 / math.log(10) * sigma / (share - sigma))
    return Estimate(-10 * math.log10(max(max(share, 0) + 2 * sigma, 1e-9)), None)
