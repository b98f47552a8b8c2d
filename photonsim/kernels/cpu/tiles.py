"""A strip's light through the tiles of a row block.

Four rows of a tile are summed in registers, where they take their noise and pass the ADC.
"""

import numpy as np

from photonsim.kernels import simd
from photonsim.kernels.cpu.light import light_at
from photonsim.kernels.cpu.panel import Panel, add, draw_noise, filtered
from photonsim.kernels.cpu.plan import Arrays, Plan, adc, unclipped
from photonsim.kernels.gaussian import normal
from photonsim.kernels.simd import LANES, Floats, Span, Vec, apart, floats, fma, inlined, item, load, store

_ROWS_AHEAD, _WEIGHTS_AHEAD = 256, 512  # by which their figures are asked for before they are needed
Four = tuple[Vec, Vec, Vec, Vec]
Scales = tuple[Vec, Vec]  # a tile's span, and what multiplies its sums of weights


@inlined
def sums_at(plan: Plan, strip: int) -> int:
    """Each strip has three spare rows."""
    return strip * (plan.height + 3) * LANES


@inlined
def _zeros() -> Four:
    return floats(0.0), floats(0.0), floats(0.0), floats(0.0)


@inlined
def _four_rows(
    sums: Four,
    x: Floats,
    start: int,
    count: int,
    matrix: Floats,
    first: int,
    rows: int,
    strides: tuple[int, int],
) -> Four:
    """`sums` plus four rows of a matrix times `count` vectors of `x`. Spare rows repeat the last."""
    (a, b, c, d), (down, across) = sums, strides
    second, third, fourth = min(1, rows - 1) * down, min(2, rows - 1) * down, min(3, rows - 1) * down
    for k in range(count):
        value, at = load(x, start + k * LANES), first + k * across
        a, b = fma(value, item(matrix, at), a), fma(value, item(matrix, at + second), b)
        c, d = fma(value, item(matrix, at + third), c), fma(value, item(matrix, at + fourth), d)
    return a, b, c, d


@inlined
def _load_four(array: Floats, at: int) -> Four:
    return load(array, at), load(array, at + LANES), load(array, at + 2 * LANES), load(array, at + 3 * LANES)


@inlined
def _store_four(array: Floats, at: int, values: Four) -> None:
    store(array, at, values[0])
    store(array, at + LANES, values[1])
    store(array, at + 2 * LANES, values[2])
    store(array, at + 3 * LANES, values[3])


@inlined
def _radii(job: Arrays, squared: Vec, power: Vec, cell: int, row: int) -> tuple[Vec, Vec]:
    """That of a draw, times the rms noise of each of two rows. `cell` counts the rows of all tiles.

    The two roots are taken in different parts of the processor, so neither waits for the other.
    """
    upper = fma(power, item(job.shot, cell), item(job.dark, row))
    lower = fma(power, item(job.shot, cell + 1), item(job.dark, row + 1))
    return simd.sqrt(squared * upper), simd.rough_root(squared * lower)


@inlined
def _digitized(panel: Panel, plan: Plan, strip: int, current: Vec) -> Vec:
    if not plan.adc_steps:
        return current
    codes, over = adc(current, plan.adc_steps)
    add(panel.clipped, plan.lanes + strip * LANES, over)
    return codes


@inlined
def _scales(panel: Panel, tile: int) -> Scales:
    return load(panel.spans, tile), load(panel.offsets, tile)


@inlined
def _scaled(job: Arrays, plan: Plan, earlier: Vec, codes: Vec, scales: Scales, cell: int) -> Vec:
    """A row's sum with what was read of one more tile."""
    if not plan.mix:
        return fma(codes, scales[0], earlier)
    earlier = fma(scales[1], item(job.tile_sums, cell), earlier)
    return fma(codes, scales[0] * item(job.tile_gains, cell), earlier)


@inlined
def _keep(
    job: Arrays, panel: Panel, plan: Plan, strip: int, row: int, codes: Vec, scales: Scales, cell: int
) -> None:
    """Add it to the sum, or leave it for the equalizer."""
    if len(job.equalizer) > 1:
        store(panel.series, row * plan.lanes + strip * LANES, codes)
    else:
        at = sums_at(plan, strip) + row * LANES
        store(panel.sums, at, _scaled(job, plan, load(panel.sums, at), codes, scales, cell))


@apart
def equalize(job: Arrays, panel: Panel, plan: Plan, strips: int, block: int, rows: int, column: int) -> None:
    """Filter what `convert` read of one tile, and add it to the sums."""
    first = (block * plan.column_blocks + column) * plan.height
    for strip in range(strips):
        scales = _scales(panel, (strip * plan.column_blocks + column) * LANES)
        for row in range(rows):
            codes = filtered(panel.series, row * plan.lanes + strip * LANES, job.equalizer)
            at = sums_at(plan, strip) + row * LANES
            store(panel.sums, at, _scaled(job, plan, load(panel.sums, at), codes, scales, first + row))


@apart
def _convert_fours(
    job: Arrays, panel: Panel, plan: Plan, strip: int, block: int, rows: int, tiles: Span, start: int,
    pair: int,
) -> None:  # fmt: skip
    """Few sums come near the ADC's limits, and the others are only rounded."""
    height, width, columns, draws = plan.height, plan.width, plan.column_blocks, panel.draws
    safe, fours = unclipped(plan), rows >> 2
    left, tile = plan.inputs - tiles[0] * width, (strip * columns + tiles[0]) * LANES
    at, cell, top = 3 * pair * LANES, (block * columns + tiles[0]) * height, 0
    for _ in range((tiles[1] - tiles[0]) * fours):  # one loop, which costs small tiles less than two
        simd.prefetch(job.shot, cell + _ROWS_AHEAD)
        simd.prefetch(job.tile_gains, cell + _ROWS_AHEAD)
        simd.prefetch(job.tile_sums, cell + _ROWS_AHEAD)
        for part in range(0, 4 * width, 2 * LANES):
            simd.prefetch_near(job.tiles, (cell + 4) * width + part + _WEIGHTS_AHEAD, 2)
        four, used = _zeros(), width
        if left < width:
            four, used = _load_four(panel.idle, top * LANES), left
        a, b, c, d = _four_rows(four, panel.light, start, used, job.tiles, cell * width, 4, (width, 1))
        i, j = _radii(job, load(draws, at), load(panel.power, tile), cell, top)
        k, m = _radii(job, load(draws, at + 3 * LANES), load(panel.power, tile), cell + 2, top + 2)
        a, b = fma(i, load(draws, at + LANES), a), fma(j, load(draws, at + 2 * LANES), b)
        c, d = fma(k, load(draws, at + 4 * LANES), c), fma(m, load(draws, at + 5 * LANES), d)
        scales = _scales(panel, tile)
        if simd.any_beyond((a, b, c, d), safe):
            _store_four(panel.currents, 0, (a, b, c, d))
            for row in range(4):
                codes = _digitized(panel, plan, strip, load(panel.currents, row * LANES))
                _keep(job, panel, plan, strip, top + row, codes, scales, cell + row)
        else:
            _keep(job, panel, plan, strip, top, simd.rint(a), scales, cell)
            _keep(job, panel, plan, strip, top + 1, simd.rint(b), scales, cell + 1)
            _keep(job, panel, plan, strip, top + 2, simd.rint(c), scales, cell + 2)
            _keep(job, panel, plan, strip, top + 3, simd.rint(d), scales, cell + 3)
        at, cell, top = at + 6 * LANES, cell + 4, top + 4
        if top == 4 * fours:
            at, cell = at + 3 * ((height + 1) // 2 - 2 * fours) * LANES, cell + height - 4 * fours
            start, left, tile, top = start + width * LANES, left - width, tile + LANES, 0


@apart
def convert(job: Arrays, panel: Panel, plan: Plan, strips: Span, block: int, rows: int, tiles: Span) -> None:
    """Send some strips through some tiles of a row block, and add up what is read of each tile."""
    height, width, columns, pairs = plan.height, plan.width, plan.column_blocks, (plan.height + 1) // 2
    wanted = (tiles[1] - tiles[0] - 1) * pairs + (rows + 1) // 2
    draw_noise(job, panel, plan, strips, 2 * (block * columns + tiles[0]) * pairs + 1, wanted)
    for strip in range(strips[0], strips[1] if rows > 3 else 0):
        start, pair = light_at(plan, strips, tiles, strip), (strip - strips[0]) * wanted
        _convert_fours(job, panel, plan, strip, block, rows, tiles, start, pair)
    safe = unclipped(plan)
    for row in range(rows - rows % 4, rows):  # those that are left over
        for column in range(*tiles):
            used, cell = min(width, plan.inputs - column * width), (block * columns + column) * height + row
            for strip in range(*strips):
                start = light_at(plan, strips, tiles, strip) + (column - tiles[0]) * width * LANES
                current, squares = load(panel.idle, row * LANES) if used < width else floats(0.0), floats(0.0)
                for k in range(used):
                    part = load(panel.light, start + k * LANES) * item(job.tiles, cell * width + k)
                    current, squares = current + part, fma(part, part, squares)
                tile = (strip * columns + column) * LANES
                pair = (strip - strips[0]) * wanted + (column - tiles[0]) * pairs
                variance = fma(load(panel.power, tile), item(job.shot, cell), item(job.dark, row))
                variance = fma(squares, plan.folded_rin, variance) if plan.folded_rin else variance
                current = normal(panel.draws, 2 * pair + row, variance, current)
                beyond = simd.any_beyond((current,), safe)
                codes = _digitized(panel, plan, strip, current) if beyond else simd.rint(current)
                _keep(job, panel, plan, strip, row, codes, _scales(panel, tile), cell)


@apart
def add_up(job: Arrays, panel: Panel, plan: Plan, strips: Span, block: int, rows: int, tiles: Span) -> None:
    """The same where the tiles' currents add as they are."""
    width, size, (first, last) = plan.width, plan.height * plan.width, tiles
    for strip in range(*strips):
        for top in range(0, rows, 4):
            four = _load_four(panel.sums, sums_at(plan, strip) + top * LANES)
            start = light_at(plan, strips, tiles, strip)
            row = (block * plan.column_blocks + first) * size + top * width
            if strip == 0:  # a share of the tiles that come next
                ahead = (block * plan.column_blocks + last) * size + top * width * (last - first)
                simd.prefetch_run(job.tiles, ahead, 4 * width * (last - first))
            for column in range(first, last):
                used = min(width, plan.inputs - column * width)
                four = _four_rows(four, panel.light, start, used, job.tiles, row, rows - top, (width, 1))
                row, start = row + size, start + width * LANES
            _store_four(panel.sums, sums_at(plan, strip) + top * LANES, four)


@inlined
def add_noise(job: Arrays, panel: Panel, plan: Plan, strip: int, block: int, rows: int) -> None:
    """A row's sum then takes one draw, with the variance of all its tiles."""
    height, columns, start = plan.height, plan.column_blocks, sums_at(plan, strip)
    for top in range(0, rows, 4):
        first, powers = block * columns * height + top, strip * columns * LANES
        shot = _four_rows(_zeros(), panel.power, powers, columns, job.shot, first, rows - top, (1, height))
        _store_four(panel.currents, top * LANES, shot)
    draw_noise(job, panel, plan, (strip, strip + 1), 2 * block * ((height + 1) // 2) + 1, (rows + 1) // 2)
    span = load(panel.spans, strip * columns * LANES)
    for row in range(rows):
        at = start + row * LANES
        variance = fma(item(job.dark, row), np.float32(columns), load(panel.currents, row * LANES))
        current = load(panel.sums, at) + load(panel.idle, row * LANES)
        store(panel.sums, at, normal(panel.draws, row, variance, current) * span)


@apart
def add_offsets(job: Arrays, panel: Panel, plan: Plan, strip: int, block: int, rows: int) -> None:
    """What the origins of scaled blocks and the modulators' floor contribute, which is known digitally."""
    height, columns = plan.height, plan.column_blocks
    for top in range(0, rows, 4):
        at, first = sums_at(plan, strip) + top * LANES, block * columns * height + top
        four, start = _load_four(panel.sums, at), strip * columns * LANES
        four = _four_rows(four, panel.offsets, start, columns, job.tile_sums, first, rows - top, (1, height))
        _store_four(panel.sums, at, four)
