"""From a panel's inputs to its light: through the DAC and the modulators, their bandwidth, and RIN."""

import numpy as np

from photonsim.kernels import simd
from photonsim.kernels.cpu.panel import Panel, add, draw_noise
from photonsim.kernels.cpu.plan import Arrays, Plan, dac, knot, main_weight
from photonsim.kernels.cpu.row import Row, dark_light, first_curve, neighbour
from photonsim.kernels.gaussian import normal, sign_bits
from photonsim.kernels.simd import LANES, Span, apart, floats, fma, inlined, item, load, store


@inlined
def reach(job: Arrays, plan: Plan) -> tuple[int, int]:
    """How many vectors before and after its own a result depends on."""
    last = plan.first_light_lag + len(job.light_weights) - 1 + len(job.equalizer) - 1
    return max(0, -plan.first_light_lag), max(0, last)


@inlined
def _drive(panel: Panel, plan: Plan, lanes: int, length: int, column: int, used: int, tally: int) -> None:
    """Put a tile's values through the DAC. Levels go to `runs`, and knots for a while to `modulated`."""
    for lane in range(0, lanes, LANES):
        at = column * plan.width * LANES + lane * plan.inputs
        tile = column * LANES + lane * plan.column_blocks
        zero, slope, clipped = load(panel.zeros, tile), load(panel.slopes, tile), floats(0.0)
        for k in range(used):
            level, over = dac((load(panel.values, at + k * LANES) - zero) * slope, plan)
            store(panel.runs, k * length + lane, level)
            store(panel.modulated, at + k * LANES, simd.as_floats(knot(level, plan)))
            clipped = clipped + over
        if plan.may_clip:
            add(panel.clipped, tally + lane, clipped)


@inlined
def _distort(job: Arrays, panel: Panel, plan: Plan, lanes: int, run: int, start: int, curve: int) -> None:
    """Add a modulator's error to its run of levels."""
    if simd.TABLE - LANES < plan.knots <= simd.TABLE:
        table = simd.table(job.modulation, curve, plan.knots)
        for lane in range(0, lanes, LANES):
            knots = simd.as_words(load(panel.modulated, start + lane * plan.inputs))
            add(panel.runs, run + lane, simd.look_up(table, knots))
    else:
        for lane in range(0, lanes if plan.knots else 0, LANES):
            error = simd.gather(job.modulation, curve, panel.modulated, start + lane * plan.inputs)
            add(panel.runs, run + lane, error)


@inlined
def _darken(panel: Panel, plan: Plan, lanes: int, length: int, column: int, used: int) -> None:
    """Move each NaN from the light to its tile's span, where the equalizer cannot spread it."""
    for lane in range(0, lanes, LANES):
        for k in range(used):
            light = load(panel.runs, k * length + lane)
            store(panel.runs, k * length + lane, simd.number(light, item(panel.darks, k)))
            add(panel.spans, column * LANES + lane * plan.column_blocks, light * 0.0)


@inlined
def _blur(job: Arrays, panel: Panel, plan: Plan, lanes: int, length: int, column: int, used: int) -> None:
    """Filter a tile's runs into `modulated`, and note its power. To its neighbours, a NaN is dark."""
    codes, taps, own = np.float32(plan.codes), len(job.light_weights), -plan.first_light_lag
    main, others = main_weight(job, plan) * codes, taps - (0 <= own < taps)
    for step in range(max(1, others)):
        tap = step + (0 <= own <= step)
        lag, weight = (tap - own, item(job.light_weights, tap) * codes) if others else (0, np.float32(0))
        for lane in range(0, lanes, LANES):
            at = column * plan.width * LANES + lane * plan.inputs
            total = floats(plan.idle_light if used < plan.width else 0.0)
            for k in range(used):
                run = k * length + lane
                light = load(panel.modulated, at + k * LANES) if step else load(panel.runs, run) * main
                light = fma(simd.number(load(panel.runs, run + lag), item(panel.darks, k)), weight, light)
                store(panel.modulated, at + k * LANES, light)
                total = total + light
            store(panel.power, column * LANES + lane * plan.column_blocks, simd.maximum(0.0, total * codes))


@apart
def modulate(job: Arrays, panel: Panel, row: Row, plan: Plan, vectors: Span, block: int, tally: int) -> None:
    """From `values` to what a row block's modulators let through, within their bandwidth.

    What the DAC clips is added to `clipped`, from `tally` on.
    """
    (before, after), filled = reach(job, plan), vectors[1] - vectors[0]
    for other in range(before + after):
        vector = vectors[0] + other - before + (filled if other >= before else 0)
        neighbour(job, row, plan, vector, block, panel.beyond, other * plan.inputs)
    lanes = -(-(filled + len(job.equalizer) - 1) // LANES) * LANES
    length = lanes - (-(before + after) // LANES) * LANES
    for column in range(plan.column_blocks):
        first, curves = column * plan.width, first_curve(plan, block * plan.column_blocks + column)
        used = min(plan.width, plan.inputs - first)
        _drive(panel, plan, lanes, length, column, used, tally)
        for k in range(used):
            _distort(job, panel, plan, lanes, k * length, (first + k) * LANES, curves + k * plan.knots)
            panel.darks[np.uint64(k)] = dark_light(job, plan, curves + k * plan.knots)
            for other in range(before + after):
                at = k * length + other - before + (filled if other >= before else 0)
                simd.put(panel.runs, at, item(panel.beyond, other * plan.inputs + first + k))
        if len(job.equalizer) > 1:
            _darken(panel, plan, lanes, length, column, used)
        _blur(job, panel, plan, lanes, length, column, used)


@inlined
def light_at(plan: Plan, strips: Span, tiles: Span, strip: int) -> int:
    """Where `encode` leaves a strip's light, for the first of the tiles."""
    if plan.shared_light:
        return (strip * plan.inputs + tiles[0] * plan.width) * LANES
    return (strip - strips[0]) * plan.tiles_at_once * plan.width * LANES


@apart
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
                laser = simd.maximum(0.0, normal(panel.draws, 2 * pair, rin, 1.0)) if rin else floats(1.0)
                for at in range(0, used * LANES, LANES):
                    light = load(panel.modulated, start + at) * laser
                    store(panel.light, target + at, light)
                    total = fma(light, light, total) if plan.coherent else total + light
            else:
                for at in range(0, used * LANES, 2 * LANES):
                    radius = simd.sqrt(load(panel.draws, drawn) * rin)
                    laser = simd.maximum(0.0, fma(radius, load(panel.draws, drawn + LANES), 1.0))
                    light = load(panel.modulated, start + at) * laser
                    store(panel.light, target + at, light)
                    if at + LANES < used * LANES:
                        laser = simd.maximum(0.0, fma(radius, load(panel.draws, drawn + 2 * LANES), 1.0))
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


@apart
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
        drawn, tile = (strip * columns + other) * width * LANES, (strip * columns + tiles[0]) * LANES
        source, stop, total, end = (
            (strip * plan.inputs + k) * LANES,
            min(tiles[1] * width, plan.inputs),
            floats(0.0),
            k + width,
        )
        while k < stop:  # one loop, which costs small tiles less than two
            flicker = simd.as_floats(simd.as_words(load(panel.flicker, drawn)) ^ (bits & 0x80000000))
            light = fma(load(panel.modulated, source), flicker, load(panel.modulated, source))
            store(panel.light, target, light)
            k, total, bits = k + 1, total + light, bits + bits
            source, drawn, target = source + LANES, drawn + LANES, target + LANES
            if k == end:
                store(panel.power, tile, simd.maximum(0.0, total * codes))
                tile, total, end, other = tile + LANES, floats(0.0), end + width, other + 1
                if other == columns:
                    drawn = strip * columns * width * LANES
            if not k & 31:
                bits = sign_bits(keys[0], keys[1], counter + 2 * (k >> 5)) & flips
        if k + width > end:
            store(panel.power, tile, simd.maximum(0.0, (total + plan.idle_light) * codes))
