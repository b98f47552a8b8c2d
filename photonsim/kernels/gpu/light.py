"""The first half of the tiled multiply: from inputs to light, through DAC, modulator and laser.

A beam is the light that a run of row blocks shares: that of a whole group, or of one row block.
"""

import triton
import triton.language as tl

from photonsim.kernels.gpu.noise import (
    at_least,
    at_most,
    draw,
    filtered_draw,
    rounded,
    sample_keys,
    sign_bits,
)
from photonsim.kernels.job import CLIP_LEVEL

_CLIP_LEVEL = tl.constexpr(CLIP_LEVEL)


@triton.jit
def _start(vector, places, first_held, spots, features, UNFOLDED: tl.constexpr):
    """Where a vector's inputs lie in the source."""
    if UNFOLDED:
        return (vector - first_held) * features
    return vector // spots * features + tl.load(places + vector % spots)


@triton.jit
def _modulated(
    level, curves, used,
    KNOTS: tl.constexpr, DAC_STEPS: tl.constexpr, SATURATES: tl.constexpr, COHERENT: tl.constexpr,
):  # fmt: skip
    """Through the DAC and the modulators."""
    if not COHERENT:
        level = at_least(level, 0.0)
    if SATURATES:
        level = at_least(at_most(level, 1.0), -1.0)
    if DAC_STEPS:
        level = rounded(level * DAC_STEPS, DAC_STEPS) * (1 / DAC_STEPS)
    if KNOTS:
        share = level
        if COHERENT:
            share = at_least((level + 1) * 0.5, 0.0)
        knot = rounded(tl.where(share < 1, share, 1.0) * (KNOTS - 1), KNOTS).to(tl.int32)
        level += tl.load(curves + knot, used, 0.0)
    return level


@triton.jit(
    do_not_specialize=[
        "key", "first_vector", "vectors", "first_beam", "beams_a_group", "blocks_a_beam", "spots",
        "features", "inputs", "columns", "cores", "first_held", "count", "first_lag", "lags",
        "first_noise_lag", "noise_lags", "stride",
    ]
)  # fmt: skip
def encode(
    light,  # out: (beams, vectors, columns, WIDTH)
    power,  # out: (beams, columns, vectors), the light in each tile; if FOLDED, the variance that it brings
    clips, source, places, taps, modulation, tiles, shot, gain,
    codes,  # light is scaled by this, so that current comes out in the ADC's codes
    rin, idle_light,
    key: tl.int64, first_vector: tl.int64, vectors, first_beam, beams_a_group, blocks_a_beam, spots,
    features, inputs, columns, cores,
    first_held: tl.int64,  # the first vector of an UNFOLDED source
    count: tl.int64,  # of vectors in the whole pass
    weights, first_lag, lags, noise_weights, first_noise_lag, noise_lags, stride,  # as in `Blur`
    BLURS: tl.constexpr, COLOURED: tl.constexpr,  # whether the light, and the noise, are filtered
    WIDTH: tl.constexpr, KNOTS: tl.constexpr, DAC_STEPS: tl.constexpr, SATURATES: tl.constexpr,
    RIN: tl.constexpr, COHERENT: tl.constexpr,
    REUSED: tl.constexpr,  # whether a group's beams take the draws of its first, as `lasers.py` says
    FOLDED: tl.constexpr,  # the height of a tile, if its one row takes on the noise, as it says too; or 0
    UNFOLDED: tl.constexpr,  # whether `source` holds these vectors and their neighbours in a row
    ALONG: tl.constexpr,  # the axis of a tile's inputs. Neighbours on axis 1 should be neighbours in `source`
    VECTORS: tl.constexpr, CHANNELS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    """A program takes VECTORS vectors through COLUMNS tiles of a beam, CHANNELS inputs at a time."""
    program, runs, strips = tl.program_id(0), tl.cdiv(columns, COLUMNS), tl.cdiv(vectors, VECTORS)
    run, strip, slot = program % runs, program // runs % strips, (program // runs // strips).to(tl.int64)
    beam = first_beam + slot

    lane = tl.expand_dims(strip * VECTORS + tl.arange(0, VECTORS), ALONG)
    real = lane < vectors
    vector = first_vector + tl.minimum(lane, vectors - 1)
    starts = source + _start(vector, places, first_held, spots, features, UNFOLDED)
    instant = vector * stride + first_noise_lag
    first_key, second_key = sample_keys(key, instant)
    taps += beam // beams_a_group * inputs
    light += (slot * vectors + lane) * columns * WIDTH

    clipped = tl.zeros(lane.shape, tl.int32)
    for column in range(run * COLUMNS, tl.minimum(run * COLUMNS + COLUMNS, columns)):
        tile = beam * blocks_a_beam * columns + column
        total = tl.zeros(lane.shape, tl.float32) + tl.where(column == columns - 1, idle_light, 0.0)
        squares = tl.zeros(lane.shape, tl.float32)
        for first in range(0, WIDTH, CHANNELS):
            channel = tl.expand_dims(first + tl.arange(0, CHANNELS), 1 - ALONG)
            k = column * WIDTH + channel
            used = (channel < WIDTH) & (k < inputs)
            offsets, curves = (
                tl.load(taps + k, used, 0),
                modulation + (tile % cores * WIDTH + channel) * KNOTS,
            )
            level = tl.load(starts + offsets, used, 0.0) * gain
            if SATURATES:
                over = (tl.abs(level) if COHERENT else level) > _CLIP_LEVEL
                clipped += tl.sum(over.to(tl.int32), ALONG, keep_dims=True)
            level = _modulated(level, curves, used, KNOTS, DAC_STEPS, SATURATES, COHERENT)
            if BLURS:
                dark = _modulated(channel * 0.0, curves, used, KNOTS, DAC_STEPS, SATURATES, COHERENT)
                main = tl.load(weights - first_lag, (first_lag <= 0) & (-first_lag < lags), 0.0)
                level = (level - dark) * main + dark
                for lag in range(first_lag, first_lag + lags):
                    if lag != 0:
                        sent = (vector + lag >= 0) & (vector + lag < count)
                        other = tl.where(sent, vector + lag, vector)
                        start = _start(other, places, first_held, spots, features, UNFOLDED)
                        above = tl.load(source + start + offsets, used, 0.0) * gain
                        above = _modulated(above, curves, used, KNOTS, DAC_STEPS, SATURATES, COHERENT) - dark
                        level += tl.where(sent & (above == above), above, 0.0) * tl.load(
                            weights + (lag - first_lag)
                        )
            if RIN:
                laser = channel
                if COHERENT:
                    laser = channel * 0
                drawn, turn = tile, beam % beams_a_group
                if REUSED:
                    drawn = (beam - turn) * columns + (column + turn) % columns
                counter = 2 * (drawn * ((WIDTH + 1) // 2) + laser // 2)
                if COLOURED:
                    sine, cosine = filtered_draw(key, instant, counter, noise_weights, noise_lags)
                    squared = 1.0
                else:
                    squared, sine, cosine = draw(first_key, second_key, counter)
                flicker = tl.sqrt(squared * rin) * tl.where(laser % 2 == 0, sine, cosine)
                if REUSED:
                    signs = sign_bits(
                        first_key, second_key, 2 * (beam * columns * ((WIDTH + 1) // 2) + k // 32)
                    )
                    flips = (signs << (k % 32).to(tl.uint32) >> 31 != 0) & (turn > 0)
                    flicker = tl.where(flips, -flicker, flicker)
                level *= at_least(1 + flicker, 0.0)
            if FOLDED:
                parts = level * tl.load(tiles + tile * FOLDED * WIDTH + channel, used, 0.0)
                squares += tl.sum(parts * parts, ALONG, keep_dims=True)
            if COHERENT:
                total += tl.sum(level * level, ALONG, keep_dims=True)
            else:
                total += tl.sum(level, ALONG, keep_dims=True)
            tl.store(light + k, level * codes, real & (channel < WIDTH))
        total = at_least(total, 0.0)
        if FOLDED:
            total = total * tl.load(shot + tile * FOLDED) + squares * rin
        total = total * codes * codes
        tl.store(power + (slot * columns + column) * vectors + lane, total, real)
    clips_here = tl.sum(tl.where(real, clipped, 0))
    if clips_here > 0 and beam % beams_a_group == 0:
        tl.atomic_add(clips, clips_here.to(tl.int64), sem="relaxed")
