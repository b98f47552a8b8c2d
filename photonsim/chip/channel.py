"""What a chip's bandwidth does to a run of symbols, and how reads and the equalizer are made of them.

A pass sends each of its vectors `reads` times in a row, and the modulators are dark before and after it.
"""

import functools
from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.linalg

from photonsim.chip.datasheet import Datasheet
from photonsim.chip.link import Noise
from photonsim.chip.ring_parts import MicroringBank
from photonsim.devices import bandwidth
from photonsim.devices.bandwidth import Real
from photonsim.devices.converter import adc_steps
from photonsim.errors import InputError
from photonsim.kernels.taps import SHARP, Blur, Read, Taps

MOST_TAPS = 256
LEAST_TAP = 1e-3  # of the largest: smaller ones at either end are left out
_LEAST_NOISE_TAP = 5e-3
_ADC_SIGMAS = 4  # the full scale that an equalizer is designed for, in rms of a tile's sum


def trimmed(weights: Real, first: int, least: float = LEAST_TAP) -> Taps:
    """Without the slight weights at either end, and with a sum of 1."""
    kept = np.flatnonzero(np.abs(weights) >= least * np.abs(weights).max())
    weights = weights[kept[0] : kept[-1] + 1]
    return Taps(tuple((weights / weights.sum()).tolist()), first + int(kept[0]))


def in_series(one: Taps, other: Taps) -> Taps:
    return Taps(tuple(np.convolve(one.weights, other.weights).tolist()), one.first + other.first)


def _colouring(covariance: Real) -> Taps:
    """Taps that give independent draws this correlation, which has its lag of 0 in the middle."""
    padded = np.fft.ifftshift(np.pad(covariance, len(covariance)))
    root = np.fft.fftshift(np.fft.ifft(np.sqrt(np.fft.fft(padded).real.clip(min=0))).real)
    weights, first = trimmed(root, -(len(root) // 2), _LEAST_NOISE_TAP)
    return Taps(tuple((np.array(weights) / np.linalg.norm(weights)).tolist()), first)


def _by_vector(taps: Taps, read: int, reads: int) -> Taps:
    """Taps on symbols as taps on vectors, for one of the reads of a vector."""
    vectors = (np.array(taps.lags) + read) // reads
    return Taps(tuple(np.bincount(vectors - vectors[0], taps.weights).tolist()), int(vectors[0]))


@dataclass(frozen=True)
class Channel:
    """The same for all inputs, rows and cores."""

    light: Taps = SHARP
    noise: Taps = SHARP  # makes the receiver's noise of independent draws

    @classmethod
    @functools.lru_cache(maxsize=256)
    def of(cls, chip: Datasheet) -> Self:
        """By the datasheet."""
        responses = _responses(chip)
        if not responses:
            return cls()
        rate, receiver = chip.symbol_rate_gbd, responses.get("detector")
        for symbols in 32, 128, 4 * MOST_TAPS:
            pulse = bandwidth.sampled_pulse([*responses.values()], rate_gbd=rate, symbols=symbols)
            light = trimmed(pulse[::-1], 1 - symbols // 2)
            if len(light.weights) <= symbols // 4:
                if receiver is None:
                    return cls(light)
                correlation = bandwidth.noise_correlation(receiver, rate_gbd=rate, symbols=symbols)
                return cls(light, _colouring(correlation[1:]))
        raise InputError(
            f"chip {chip.name}: at {rate:g} GBd a symbol spreads over more than {MOST_TAPS} others, in the "
            f"bandwidth of the {' and '.join(responses)}; lower symbol_rate_gbd, or raise that bandwidth"
        )

    @functools.lru_cache(maxsize=256)  # noqa: B019
    def averaged(self, reads: int, white: float = 0.0) -> tuple["Channel", float]:
        """For the mean of each vector's reads: its channel, and its noise's variance over that of one read.

        `white` is the share of that variance which comes after the receiver, from the ADC.
        """
        if reads == 1 and not white:
            return self, 1.0
        # The mean meets each other vector through a triangle of lags.
        triangle = Taps(tuple((1 - np.abs(np.arange(1 - reads, reads)) / reads).tolist()), 1 - reads)
        box = Taps((1 / reads,) * reads)
        light = _by_vector(in_series(self.light, box), 0, reads)
        correlation = (1 - white) * np.correlate(self.noise.weights, self.noise.weights, "full")
        correlation[len(correlation) // 2] += white
        weights, first = in_series(Taps(tuple(correlation), -(len(correlation) // 2)), triangle)
        covariance = np.array(weights[-first % reads :: reads]) / reads
        channel = Channel(trimmed(np.array(light.weights), light.first), _colouring(covariance))
        return channel, float(covariance.max())

    @functools.lru_cache(maxsize=256)  # noqa: B019
    def equalizer(self, chip: Datasheet, reads: int) -> Taps:
        """Over the means of each vector's reads: the taps with the least squared error that add up to 1.

        It is designed for uniform random weights and levels, and for the chip's noise.
        """
        size, noise, bits = chip.equalizer.taps, Noise.of(chip), chip.active.adc.bits
        if size < 2 or self.light == SHARP:
            return SHARP
        inputs = chip.bank.inputs
        received = (noise.dark + noise.shot * inputs / 2) / chip.bank.weight_range**2 + noise.rin * inputs / 9
        rounded = (_ADC_SIGMAS / adc_steps(bits)) ** 2 * inputs / 108 if bits else 0.0
        mean, variance = self.averaged(reads)

        def covariance(taps: Taps) -> Real:
            products = np.correlate(taps.weights, taps.weights, "full")[len(taps.weights) - 1 :]
            return np.asarray(scipy.linalg.toeplitz(np.pad(products, (0, size))[:size]))

        noises = received * variance * covariance(mean.noise) + rounded / reads * np.eye(size)
        readings = covariance(mean.light) + noises / (inputs / 36) + 1e-6 * np.eye(size)
        system = np.block([[readings, np.ones((size, 1))], [np.ones(size), 0]])
        designs = []
        for first in range(1 - size, 1):
            wanted = np.array([mean.light.shifted(first + j).main for j in range(size)])
            weights = np.linalg.solve(system, [*wanted, 1])[:size]
            designs.append((weights @ (readings @ weights - 2 * wanted), first, weights))
        _, first, weights = min(designs, key=lambda design: design[0])
        return trimmed(weights, first)

    @functools.lru_cache(maxsize=256)  # noqa: B019
    def reads(self, count: int, equalizer: Taps) -> tuple[Read, ...]:
        """All the readings that make up a vector's result."""
        return tuple(
            Read(
                Blur(_by_vector(self.light, read, count), self.noise.shifted(read), count, equalizer),
                1 / count,
            )
            for read in range(count)
        )

    @functools.lru_cache(maxsize=256)  # noqa: B019
    def overall(self, reads: int, equalizer: Taps) -> tuple[Taps, float]:
        """From vectors to results: the taps, and the variance of the receiver's noise over one read's."""
        mean, variance = self.averaged(reads)
        gain = float(np.square(in_series(mean.noise, equalizer).weights).sum())
        return in_series(mean.light, equalizer), variance * gain


def same_bandwidth(one: Datasheet, other: Datasheet) -> bool:
    """Whether taps that were measured under one datasheet hold under the other."""
    rates, switches = zip(
        *((c.symbol_rate_gbd, "bandwidth" in c.disabled) for c in (one, other)), strict=True
    )
    return len(set(rates)) == len(set(switches)) == 1 and Channel.of(one) == Channel.of(other)


def _responses(chip: Datasheet) -> dict[str, bandwidth.Response]:
    """Of the parts that limit the bandwidth, by name."""
    if "bandwidth" not in chip.impairments:
        return {}
    modulator, detector, found = chip.modulator, chip.detector, {}
    if modulator.response:
        found["modulator"] = bandwidth.measured(modulator.response)
    elif modulator.bandwidth_ghz:
        found["modulator"] = bandwidth.pole(modulator.bandwidth_ghz)
    if isinstance(chip.bank, MicroringBank):
        found["rings"] = bandwidth.ring(chip.bank.linewidth_ghz)
    if detector.response:
        found["detector"] = bandwidth.measured(detector.response)
    elif detector.filter_order:
        found["detector"] = bandwidth.bessel(detector.filter_order, detector.bandwidth_ghz)
    return found
