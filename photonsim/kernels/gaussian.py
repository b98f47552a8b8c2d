"""Gaussian noise as a pure function of a key, a sample and a counter, so that no order of work changes it.

A sample's two 32-bit keys come from a 64-bit mix of the call's key and the sample's number. They and the
counter go through a multiply-xorshift hash, and Box-Muller turns the result into a pair of normal values.
The radius has 31 bits, so the tails end at 6.6σ.
"""

import math

import numpy as np
import torch
from numpy.polynomial import Chebyshev, Polynomial
from numpy.typing import NDArray
from torch import Tensor

from photonsim.kernels import simd
from photonsim.kernels.simd import LANES, Floats, Span, Vec, Words, as_floats, as_words, inlined, load, store
from photonsim.kernels.transfers import uploaded

_STEP, _FIRST, _SECOND, _ANGLE = 0x9E3779B9, 0x21F0AAAD, 0x735A2D97, 0x2C1B3C6D
_STEP_64, _FIRST_64, _SECOND_64 = map(np.uint64, (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB))
_WORD = 0xFFFFFFFF


@inlined
def sample_keys(key: np.uint64, sample: NDArray[np.uint64]) -> tuple[NDArray[np.uint64], NDArray[np.uint64]]:
    """Both keys of a sample. Serves the kernel on a scalar, and the reference on an array."""
    x = key + sample * _STEP_64
    x = (x ^ (x >> np.uint64(30))) * _FIRST_64
    x = (x ^ (x >> np.uint64(27))) * _SECOND_64
    x = x ^ (x >> np.uint64(31))
    return x >> np.uint64(32), x & np.uint64(_WORD)


@inlined
def _hashed(first_key: Vec, second_key: Vec, counter: Vec) -> tuple[Vec, Vec]:
    """Words for a radius and an angle; their high bits are well mixed. Serves lanes and int64 alike."""
    x = (first_key + counter * _STEP) & _WORD
    x = ((x ^ (x >> 16)) * _FIRST) & _WORD
    x = (((x ^ (x >> 15)) + second_key) * _SECOND) & _WORD
    return x, (x ^ (x >> 15)) * _ANGLE


def _reference_keys(key: int, samples: range, device: torch.device) -> tuple[Tensor, Tensor]:
    keys = sample_keys(np.uint64(key), np.arange(samples.start, samples.stop, samples.step).astype(np.uint64))
    first, second = (uploaded(torch.from_numpy(k.astype(np.int64)), device)[:, None] for k in keys)
    return first, second


def reference_normals(key: int, samples: int | range, counters: Tensor) -> Tensor:
    """The draws for each sample and counter, shape (samples, 2·len(counters)), with exact functions."""
    chosen = range(samples) if isinstance(samples, int) else samples
    x, y = _hashed(*_reference_keys(key, chosen, counters.device), counters)
    radius = (-2 * (((x >> 1) | 1).float() / 2**31).log()).sqrt()
    angle = (y << 1).int().float() * (math.pi / 2**32)
    return torch.stack(
        [radius * angle.sin(), radius * angle.cos() * (1 - 2 * (y >> 31 & 1))], dim=-1
    ).flatten(1)


@inlined
def sign_bits(first_key: Vec, second_key: Vec, counter: Vec) -> Vec:
    """32 fair and independent bits."""
    x = _hashed(first_key, second_key, counter)[0]
    return x ^ (x >> 15)


def reference_signs(key: int, samples: range, counters: Tensor) -> Tensor:
    """Those bits as ±1, from the highest down: shape (samples, 32·len(counters))."""
    words: Tensor = sign_bits(*_reference_keys(key, samples, counters.device), counters)
    return 1 - 2 * (words[..., None] >> torch.arange(31, -1, -1, device=counters.device) & 1).flatten(1)


def _fitted(function: Vec, degree: int, domain: tuple[float, float]) -> tuple[float, ...]:
    series = Chebyshev.interpolate(function, degree, domain).convert(kind=Polynomial)
    return tuple(map(float, series.coef[::-1]))


# Each is within 2e-4 of its function. The angle is π/2 · t, and the last two are polynomials in t².
_MINUS_TWO_LOG = _fitted(lambda mantissa: -2 * np.log(mantissa / 2 ** (127 + 31)), 5, (1, 2))
_SINE_OVER_T = _fitted(lambda s: np.sin(np.pi / 2 * np.sqrt(s)) / np.sqrt(s), 2, (0, 1))
_COSINE = _fitted(lambda s: np.cos(np.pi / 2 * np.sqrt(s)), 3, (0, 1))
_LOG_FOUR = math.log(4)


@inlined
def draw(draws: Floats, keys: Words, strips: Span, first_counter: int, pairs: int, step: int) -> None:
    """Fill `draws` with three vectors (r², sine, cosine) for each strip and counter, `step` apart.

    The radius is left squared so that one root can also take in a variance. Three short loops keep the
    processor busier than one long chain would.
    """
    size = 0
    for strip in range(*strips):
        first_key, second_key = load(keys, 2 * strip * LANES), load(keys, (2 * strip + 1) * LANES)
        first_key = first_key + first_counter * _STEP
        for _ in range(pairs):
            x, y = _hashed(first_key, second_key, 0)
            store(draws, size, as_floats(x))
            store(draws, size + LANES, as_floats(y))
            first_key, size = first_key + step * _STEP, size + 3 * LANES
    for at in range(0, size, 3 * LANES):
        y = as_words(load(draws, at + LANES))
        t, sign = simd.to_floats(y << 1) * 2.0**-31, y & 0x80000000
        store(draws, at + LANES, t * simd.polynomial(t * t, _SINE_OVER_T))
        store(draws, at + 2 * LANES, as_floats(as_words(simd.polynomial(t * t, _COSINE)) ^ sign))
    for at in range(0, size, 3 * LANES):
        bits = as_words(simd.to_floats((as_words(load(draws, at)) >> 1) | 1))
        of_mantissa = simd.polynomial(as_floats((bits & 0x007FFFFF) | 0x3F800000), _MINUS_TWO_LOG)
        store(draws, at, simd.absolute(simd.fma(simd.to_floats(bits >> 23), -_LOG_FOUR, of_mantissa)))


@inlined
def normal(draws: Floats, index: int, variance: Vec, mean: Vec) -> Vec:
    """Draw number `index` of those that `draw` made."""
    at = 3 * (index >> 1) * LANES
    return simd.fma(simd.sqrt(load(draws, at) * variance), load(draws, at + (1 + (index & 1)) * LANES), mean)


@inlined
def keys_of_samples(keys: Words, strip: int, key: int, first: int, step: int) -> None:
    """Keys with which the lanes draw for samples that are `step` apart."""
    for lane in range(LANES):
        at, sample = np.uint64(2 * strip * LANES + lane), np.uint64(first + lane * step)
        keys[at], keys[at + np.uint64(LANES)] = sample_keys(np.uint64(key), sample)


@inlined
def keys_in_a_row(keys: Words, key: int, sample: int) -> None:
    """Keys with which the lanes draw for one sample, at every second counter."""
    first_key, second_key = sample_keys(np.uint64(key), np.uint64(sample))
    for lane in range(LANES):
        keys[lane], keys[LANES + lane] = first_key + np.uint64(2 * lane * _STEP), second_key


@inlined
def normals_in_a_row(normals: Floats, draws: Floats, keys: Words, first_counter: int, pairs: int) -> None:
    """Both values of every second counter from the first, in order, and up to two vectors more."""
    vectors = -(-pairs // LANES)
    draw(draws, keys, (0, 1), first_counter, vectors, 2 * LANES)
    for at in range(0, 2 * vectors, 2):
        sine, cosine = normal(draws, at, 1.0, 0.0), normal(draws, at + 1, 1.0, 0.0)
        store(normals, at * LANES, simd.zip_low(sine, cosine))
        store(normals, (at + 1) * LANES, simd.zip_high(sine, cosine))
