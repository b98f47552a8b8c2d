"""A tiled multiply as the CPU's two kernels are given it, and the converters that both use."""

from typing import NamedTuple

import numpy as np

from photonsim.kernels import simd
from photonsim.kernels.blocks import LEAST_SPAN
from photonsim.kernels.job import CLIP_LEVEL
from photonsim.kernels.simd import Floats, Ints, Vec, inlined, item


class Plan(NamedTuple):
    """The job's scalars. Light is scaled so that current comes out in ADC codes."""

    vectors: int
    features: int
    groups: int
    inputs: int
    outputs: int
    row_blocks: int
    column_blocks: int
    height: int
    width: int
    cores: int
    knots: int
    vectors_at_once: int
    lanes: int  # of a panel: for those vectors, and for the later instants that their filters reach
    blocks_at_once: int  # row blocks, counted over all groups
    tiles_at_once: int  # of a row block, and `strips_at_once`: those whose noise `wide` draws together
    strips_at_once: int
    shared_light: bool
    adds: bool  # to what the output holds
    key: int
    input_gain: float
    least_level: float
    top_level: float
    may_clip: bool
    dac_steps: float
    adc_steps: float
    codes: float  # for each unit of current
    rin: float
    folded_rin: float  # `lasers.py` says when it takes the place of `rin`, and when that is reused
    reuses_rin: bool
    idle_light: float
    by_tile: bool  # whether each tile is read by itself
    coherent: bool
    blurs: bool  # whether light is filtered. This and the next three are as in `Blur`
    first_light_lag: int
    first_noise_lag: int
    stride: int
    slides: bool  # whether the noise's weights take the draws of later lanes, in place of draws of their own
    own_reading: int  # which weight of the equalizer has a vector's own. The lags above are for its first
    mix: int = 0  # 0 unless blocks are scaled; this and the rest are as in `BlockScaling`
    one_span: bool = False  # for the whole vector
    floating: bool = False
    signed: bool = False
    of_origin: float = 0.0
    of_span: float = 0.0


class Arrays(NamedTuple):
    """The job's tensors, flat."""

    source: Floats
    places: Ints
    taps: Ints
    tiles: Floats
    shot: Floats
    idle: Floats
    modulation: Floats
    gain: Floats
    bias: Floats
    input_gains: Floats  # these five are empty unless blocks are scaled
    input_shifts: Floats
    mixed_signs: Floats
    tile_gains: Floats
    tile_sums: Floats
    light_weights: Floats
    noise_weights: Floats
    equalizer: Floats
    dark: Floats  # for each of a bank's outputs
    out: Floats
    clips: Ints  # of inputs and of sums, for each thread


@inlined
def tasks(share: int, shares: int, plan: Plan) -> tuple[int, int]:
    """The first task of a thread, and one past its last. A task is some vectors through some row blocks."""
    count = -(-plan.vectors // plan.vectors_at_once) * _runs(plan)
    return count * share // shares, count * (share + 1) // shares


@inlined
def extent(task: int, plan: Plan) -> tuple[int, int, int]:
    """A task's first vector, its first row block, and one past its last."""
    start = task % _runs(plan) * plan.blocks_at_once
    stop = min(start + plan.blocks_at_once, plan.groups * plan.row_blocks)
    return task // _runs(plan) * plan.vectors_at_once, start, stop


@inlined
def _runs(plan: Plan) -> int:
    return -(-plan.groups * plan.row_blocks // plan.blocks_at_once)


@inlined
def bounds(least: Vec, greatest: Vec, plan: Plan) -> tuple[Vec, Vec, Vec, Vec]:
    """From a tile's extremes: its origin, its span, the span's inverse, and what multiplies its sums."""
    if not plan.floating:
        greatest = simd.maximum(least * -1.0 if plan.signed else simd.floats(0.0), greatest)
        least = greatest * -1.0 if plan.signed else simd.minimum(0.0, least)
    span = (greatest - least) * (0.5 if plan.signed else 1.0)
    origin, inverse = least + span, 1.0 / simd.maximum(LEAST_SPAN, span)
    if not plan.signed:
        flipped = simd.greater(0.0, least + greatest)
        origin, sign = greatest * flipped + least * (1.0 - flipped), 1.0 - 2.0 * flipped
        span, inverse = span * sign, inverse * sign
    return origin, span, inverse, (origin * plan.of_origin + span * plan.of_span) * plan.codes


@inlined
def dac(wanted: Vec, plan: Plan) -> tuple[Vec, Vec]:
    """Levels, and 1 where they were clipped. A NaN passes through."""
    level, clipped = simd.minimum(plan.top_level, simd.maximum(plan.least_level, wanted)), simd.floats(0.0)
    if plan.may_clip:
        clipped = simd.greater(simd.absolute(wanted) if plan.coherent else wanted, CLIP_LEVEL)
    if plan.dac_steps:
        level = simd.rint(level * plan.dac_steps) * (1 / plan.dac_steps)
    return level, clipped


@inlined
def knot(level: Vec, plan: Plan) -> Vec:
    """Where a level lies in a modulator's table."""
    if plan.coherent:
        level = simd.maximum(0.0, (level + 1.0) * 0.5)
    return simd.at_most(simd.to_words(level * (plan.knots - 1)), plan.knots - 1)


@inlined
def adc(current: Vec, steps: float) -> tuple[Vec, Vec]:
    """Codes, and 1 where they were clipped."""
    clipped = simd.greater(simd.absolute(current), steps)
    if steps == 1:  # a comparator
        return simd.rint(simd.minimum(0.0, simd.maximum(-1.0, current - 0.5))) + 0.5, clipped
    return simd.rint(simd.minimum(steps - 1, simd.maximum(-steps, current))), clipped


@inlined
def unclipped(plan: Plan) -> np.float32:
    """The magnitude up to which the ADC only rounds. It is below 0 for a comparator, or with no ADC."""
    return np.float32(plan.adc_steps - 1 if plan.adc_steps > 1 else -1)


@inlined
def instant(vector: int, lag: int, plan: Plan) -> int:
    """That of the draws which the noise's weight number `lag` takes."""
    return vector * plan.stride + plan.first_noise_lag + lag


@inlined
def main_weight(job: Arrays, plan: Plan) -> np.float32:
    """That of a vector's own light."""
    own = -plan.first_light_lag
    return np.float32(item(job.light_weights, own) if 0 <= own < len(job.light_weights) else 0)
