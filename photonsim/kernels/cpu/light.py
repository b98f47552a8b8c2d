"""From a panel's inputs to its light: through the DAC and the modulators, their bandwidth, and RIN."""

import numpy as np

from photonsim.kernels import simd
from photonsim.kernels.cpu.panel import Panel, add, draw_noise
from photonsim.kernels.cpu.plan import Arrays, Plan, dac, knot, main_weight
from photonsim.kernels.cpu.row import Row, dark_light, first_curve, neighbour
from photonsim.kernels.gaussian import normal, sign_bits
from photonsim.kernels.simd import LANES, Span, Vec, floats, fma, inlined, item, load, store


@inlined
def reach(job: Arrays, plan: Plan) -> tuple[int, int]:
    """How many vectors before and after its own a reading sees."""
    return max(0, -plan.first_light_lag), max(0, plan.first_light_lag + len(job.light_weights) - 1)


@inlined
def _drive(panel: Panel, plan: Plan, lane: int, column: int, used: int) -> Vec:
    """Put a tile of the strip at `lane` through the DAC. Returns how many inputs it clipped."""
    start, tile = column * plan.width * LANES + lane * plan.inputs, column * LANES + lane * plan.column_blocks
    zero, slope, clipped = load(panel.zeros, tile), load(panel.slopes, tile), floats(0.0)
    for at in range(0, used * LANES, LANES):
        level, over = dac((load(panel.values, start + at) - zero) * slope, plan)
        store(panel.modulated, start + at, level)
        store(panel.knots, lane * plan.width + at, knot(level, plan))
        clipped = clipped + over
    return clipped


@inlined
def _send(panel: Panel, at: int, run: int, light: Vec, main: np.float32, dark: np.float32) -> None:
    """A vector's own share of its light, and what its neighbours see of it."""
    store(panel.modulated, at, light * main)
    store(panel.runs, run, simd.number(light, dark))


@inlined
def modulate(job: Arrays, panel: Panel, row: Row, plan: Plan, vectors: Span, block: int, tally: int) -> None:
    """From `values` to what a row block's modulators let through, within their bandwidth.

    What the DAC clips is added to `clipped`, from `tally` on.
    """
    (before, after), main, filled = reach(job, plan), main_weight(job, plan), vectors[1] - vectors[0]
    for other in range(before + after):
        vector = vectors[0] + other - before + (filled if other >= before else 0)
        neighbour(job, row, plan, vector, block, panel.beyond, other * plan.inputs)
    lanes, lead = -(-filled // LANES) * LANES, -(-before // LANES) * LANES
    length, inputs, columns = lead + lanes - (-after // LANES) * LANES, plan.inputs, plan.column_blocks
    for column in range(columns):
        first, curves = column * plan.width, first_curve(plan, block * columns + column)
        used = min(plan.width, inputs - first)
        for lane in range(0, lanes, LANES):
            add(panel.clipped, tally + lane, _drive(panel, plan, lane, column, used))
        for k in range(used):
            start, run, curve = (first + k) * LANES, k * length + lead, curves + k * plan.knots
            dark = dark_light(job, plan, curve)
            if simd.TABLE - LANES < plan.knots <= simd.TABLE:
                table = simd.table(job.modulation, curve, plan.knots)
                for lane in range(0, lanes, LANES):
                    at, error = (
                        start + lane * inputs,
                        simd.look_up(table, load(panel.knots, lane * plan.width + k * LANES)),
                    )
                    _send(panel, at, run + lane, load(panel.modulated, at) + error, main, dark)
            else:
                for lane in range(0, lanes, LANES):
                    at = start + lane * inputs
                    light = load(panel.modulated, at)
                    if plan.knots:
                        light = light + simd.gather(
                            job.modulation, curve, panel.knots, lane * plan.width + k * LANES
                        )
                    _send(panel, at, run + lane, light, main, dark)
            for other in range(before + after):
                value = item(panel.beyond, other * inputs + first + k)
                at = run + other - before + (filled if other >= before else 0)
                panel.runs[np.uint64(at)] = value if value == value else dark
        for tap in range(len(job.light_weights)):
            lag, weight = plan.first_light_lag + tap, item(job.light_weights, tap)
            for lane in range(0, lanes if lag else 0, LANES):
                for k in range(used):
                    others = load(panel.runs, k * length + lead + lane + lag)
                    add(panel.modulated, (first + k) * LANES + lane * inputs, others * weight)


@inlined
def light_at(plan: Plan, strips: Span, tiles: Span, strip: int) -> int:
    """Where `encode` leaves a strip's light, for the first of the tiles."""
    if plan.shared_light:
        return (strip * plan.inputs + tiles[0] * plan.width) * LANES
    return (strip - strips[0]) * plan.tiles_at_once * plan.width * LANES


@inlined
def encode(job: Arrays, panel: Panel, plan: Plan, strips: Span, block: int, tiles: Span) -> None:
    """Give the modulated light its lasers' noise, for some strips and some tiles of a row block."""
    (first, last), width, columns, pairs = tiles, plan.width, plan.column_blocks, (plan.width + 1) // 2
    in_last = 1 if plan.coherent else (min(width, plan.inputs - (last - 1) * width) + 1) // 2
    wanted, rin, codes = (last - first - 1) * pairs + in_last, np.float32(plan.rin), np.float32(plan.codes)
    if plan.rin:
        draw_noise(job, panel, plan, strips, 2 * (block * columns + first) * pairs, wanted)
    for strip in range(*strips):
        target, pair = light_at(plan, strips, tiles, strip), (strip - strips[0]) * wanted
        for column in range(first, last):
            start, drawn = (strip * plan.inputs + column * width) * LANES, 3 * pair * LANES
            used = min(width, plan.inputs - column * width)
            total = floats(plan.idle_light if used < width else 0.0)
            if plan.coherent or not plan.rin:  # one laser serves the whole tile
                laser = simd.maximum(0.0, normal(panel.draws, 2 * pair, rin, codes)) if rin else floats(codes)
                for at in range(0, used * LANES, LANES):
                    light = load(panel.modulated, start + at) * laser
                    store(panel.light, target + at, light)
                    total = fma(light, light, total) if plan.coherent else total + light
            else:
                for at in range(0, used * LANES, 2 * LANES):
                    radius = simd.sqrt(load(panel.draws, drawn) * rin)
                    laser = simd.maximum(0.0, fma(radius, load(panel.draws, drawn + LANES), codes))
                    light = load(panel.modulated, start + at) * laser
                    store(panel.light, target + at, light)
                    if at + LANES < used * LANES:
                        laser = simd.maximum(0.0, fma(radius, load(panel.draws, drawn + 2 * LANES), codes))
                        other = load(panel.modulated, start + at + LANES) * laser
                        store(panel.light, target + at + LANES, other)
                        light = light + other
                    total, drawn = total + light, drawn + 3 * LANES
            total = simd.maximum(0.0, total if plan.coherent else total * codes)
            store(panel.power, (strip * columns + column) * LANES, total)
            target, pair = target + width * LANES, pair + pairs


@inlined
def draw_flicker(job: Arrays, panel: Panel, plan: Plan, strip: int, group: int) -> None:
    """Fill `flicker` with the noise of a strip's lasers, in a group's first row block."""
    width, columns, pairs = plan.width, plan.column_blocks, (plan.width + 1) // 2
    for first in range(0, columns, plan.tiles_at_once):
        tiles, tile = min(plan.tiles_at_once, columns - first), group * plan.row_blocks * columns + first
        draw_noise(job, panel, plan, (strip, strip + 1), 2 * tile * pairs, tiles * pairs)
        for column in range(tiles):
            start = (strip * columns + first + column) * width * LANES
            for k in range(width):
                flicker = normal(panel.draws, 2 * column * pairs + k, plan.rin, 0.0)
                store(panel.flicker, start + k * LANES, flicker)


@inlined
def encode_again(panel: Panel, plan: Plan, strips: Span, block: int, tiles: Span) -> None:
    """`encode`, with the noise that `draw_flicker` left. See `lasers.py`."""
    width, columns, turn, codes = (
        plan.width,
        plan.column_blocks,
        block % plan.row_blocks,
        np.float32(plan.codes),
    )
    counter, flips = 2 * block * columns * ((width + 1) // 2), 0xFFFFFFFF if turn else 0
    for strip in range(*strips):
        keys = load(panel.keys, 2 * strip * LANES), load(panel.keys, (2 * strip + 1) * LANES)
        k, target, other = tiles[0] * width, light_at(plan, strips, tiles, strip), (tiles[0] + turn) % columns
        bits = (sign_bits(keys[0], keys[1], counter + 2 * (k >> 5)) & flips) << (k & 31)
        for column in range(*tiles):
            drawn, stop = (strip * columns + other) * width * LANES, min(k + width, plan.inputs)
            total = floats(plan.idle_light if stop < k + width else 0.0)
            while k < stop:
                laser = simd.as_floats(simd.as_words(load(panel.flicker, drawn)) ^ (bits & 0x80000000))
                light = load(panel.modulated, (strip * plan.inputs + k) * LANES) * (laser + codes)
                store(panel.light, target, light)
                k, drawn, target, total, bits = (
                    k + 1,
                    drawn + LANES,
                    target + LANES,
                    total + light,
                    bits + bits,
                )
                if not k & 31:
                    bits = sign_bits(keys[0], keys[1], counter + 2 * (k >> 5)) & flips
            store(panel.power, (strip * columns + column) * LANES, simd.maximum(0.0, total * codes))
            other = other + 1 if other + 1 < columns else 0
