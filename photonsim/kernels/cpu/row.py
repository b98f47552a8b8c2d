"""One input vector, with its inputs side by side in the lanes: fetching it, and turning it into light.

The `narrow` kernel takes all vectors this way, and `wide` those that reach a panel from beyond its ends.
"""

from typing import NamedTuple

import numpy as np

from photonsim.kernels import jit, simd
from photonsim.kernels.cpu.plan import Arrays, Plan, bounds, dac, knot
from photonsim.kernels.hadamard import mix_in_a_row
from photonsim.kernels.simd import (
    LANES,
    Floats,
    Vec,
    Words,
    apart,
    floats,
    fma,
    inlined,
    item,
    load,
    load_some,
    store,
)


class Row(NamedTuple):
    """One thread's memory. The last four are as in a `Panel`, with one figure for each span."""

    values: Floats
    levels: Floats
    knots: Words
    zeros: Floats
    slopes: Floats
    spans: Floats
    offsets: Floats


@jit.helper()
def new_row(plan: Plan) -> Row:
    vectors, columns = plan.inputs // LANES + 3, plan.column_blocks // LANES + 1
    return Row(
        simd.workspace(vectors),
        simd.workspace(vectors),
        np.empty(vectors * LANES, np.uint32),
        simd.workspace(columns),
        simd.workspace(columns),
        simd.workspace(columns),
        simd.workspace(columns),
    )


@inlined
def _spread(job: Arrays, row: Row, plan: Plan, group: int) -> None:
    """Spread each tile's values over the DAC's range, in `levels`."""
    values, first = row.values, group * plan.inputs
    for k in range(0, plan.inputs, LANES):
        gain = load_some(job.input_gains, first + k, plan.inputs - k)
        store(values, k, fma(load(values, k), gain, load_some(job.input_shifts, first + k, plan.inputs - k)))
    mix_in_a_row(values, plan.inputs, plan.mix)
    for k in range(0, plan.inputs if plan.mix > 1 else 0, LANES):
        store(values, k, load(values, k) * load_some(job.mixed_signs, k, plan.inputs - k))
    size, tiles = (plan.inputs, 1) if plan.one_span else (plan.width, plan.column_blocks)
    for tile in range(tiles):
        least = greatest = floats(item(values, tile * size))
        stop = min((tile + 1) * size, plan.inputs)
        for k in range(tile * size, stop, LANES):
            some = simd.load_lanes(values, k, least, 0, stop - k)
            least, greatest = simd.minimum(some, least), simd.maximum(some, greatest)
        row.zeros[np.uint64(tile)], row.slopes[np.uint64(tile)] = simd.least(least), simd.greatest(greatest)
    for at in range(0, tiles, LANES):
        zero, span, slope, offset = bounds(load(row.zeros, at), load(row.slopes, at), plan)
        store(row.zeros, at, zero)
        store(row.slopes, at, slope)
        store(row.spans, at, span)
        store(row.offsets, at, offset)
    for tile in range(tiles):  # each overwrites what the one before left past its end
        for k in range(tile * size, min((tile + 1) * size, plan.inputs), LANES):
            store(row.levels, k, (load(values, k) - item(row.zeros, tile)) * item(row.slopes, tile))


@inlined
def fetch(job: Arrays, row: Row, plan: Plan, vector: int, group: int) -> Vec:
    """Put a group's inputs through the DAC. Returns how many it clipped, in each lane."""
    sample, spot = divmod(vector, len(job.places))
    origin = sample * plan.features + item(job.places, spot)
    for k in range(plan.inputs):
        row.values[np.uint64(k)] = item(job.source, origin + item(job.taps, group * plan.inputs + k))
    if plan.mix:
        _spread(job, row, plan, group)
    clipped, wanted = floats(0.0), row.levels if plan.mix else row.values
    for k in range(0, plan.inputs, LANES):
        level, over = dac(load_some(wanted, k, plan.inputs - k) * plan.input_gain, plan)
        store(row.levels, k, level)
        store(row.knots, k, knot(level, plan))
        clipped = clipped + over
    return clipped


@inlined
def first_curve(plan: Plan, tile: int) -> int:
    """Where the modulators of a tile's core start in their table."""
    return (tile % plan.cores if plan.cores > 1 else 0) * plan.width * plan.knots


@inlined
def dark_light(job: Arrays, plan: Plan, curve: int) -> np.float32:
    """What the modulator whose curve starts here lets through at a level of 0."""
    return np.float32(
        item(job.modulation, curve + (plan.knots // 2 if plan.coherent else 0)) if plan.knots else 0
    )


@inlined
def modulate(job: Arrays, row: Row, plan: Plan, first_tile: int, light: Floats, at: int) -> None:
    """From the levels to what the modulators of a row of tiles let through."""
    for column in range(plan.column_blocks):
        start, curves = column * plan.width, first_curve(plan, first_tile + column)
        for k in range(min(plan.width, plan.inputs - start)):
            level = item(row.levels, start + k)
            if plan.knots:
                level += item(job.modulation, curves + k * plan.knots + item(row.knots, start + k))
            light[np.uint64(at + start + k)] = level


@apart
def neighbour(job: Arrays, row: Row, plan: Plan, vector: int, block: int, light: Floats, at: int) -> None:
    """Any vector's light for a row block. It is NaN, which counts as dark, for one that the pass lacks."""
    if 0 <= vector < plan.vectors:
        fetch(job, row, plan, vector, block // plan.row_blocks)
        modulate(job, row, plan, block * plan.column_blocks, light, at)
    else:
        for k in range(0, plan.inputs, LANES):
            simd.store_some(light, at + k, floats(np.nan), plan.inputs - k)
