"""The CPU kernel for many input vectors, which take a lane each. LANES of them make a strip.

A panel of a few strips is turned into light once, and stays in cache while the tiles stream past.
"""

import numpy as np

from photonsim.kernels import simd
from photonsim.kernels.cpu.light import draw_flicker, encode, encode_again, modulate, reach
from photonsim.kernels.cpu.panel import Panel, locate, take_inputs
from photonsim.kernels.cpu.plan import Arrays, Plan, extent, tasks
from photonsim.kernels.cpu.row import Row, new_row
from photonsim.kernels.cpu.tiles import add_noise, add_offsets, add_up, convert, equalize, sums_at
from photonsim.kernels.jit import by_address
from photonsim.kernels.shares import kernel_as_written
from photonsim.kernels.simd import LANES, Floats, Span, apart, floats, fma, inlined, item, load, store


@inlined
def _write_lane(out: Floats, target: int, sums: Floats, start: int, rows: int, adds: bool) -> None:
    """One vector's outputs, where they are neighbours, as in a dense layer."""
    for row in range(0, rows - 3, 4):
        at, to = start + row * LANES, target + row
        a, b = item(sums, at), item(sums, at + LANES)
        c, d = item(sums, at + 2 * LANES), item(sums, at + 3 * LANES)
        if adds:
            a, b = a + item(out, to), b + item(out, to + 1)
            c, d = c + item(out, to + 2), d + item(out, to + 3)
        simd.store_four(out, to, (a, b, c, d))
    for row in range(rows - rows % 4, rows):
        place, value = np.uint64(target + row), item(sums, start + row * LANES)
        out[place] = out[place] + value if adds else value


@inlined
def _write_run(job: Arrays, panel: Panel, plan: Plan, lanes: Span, output: int, row: int) -> None:
    """One row's outputs for some places of a sample, which are neighbours in a convolution."""
    (first, stop), out, gain = lanes, job.out, item(job.gain, output) * np.float32(1 / plan.codes)
    target = item(panel.targets, first) + output * len(job.places) - first
    for lane in range(first - first % LANES, stop, LANES):
        value = fma(
            load(panel.sums, sums_at(plan, lane // LANES) + row * LANES), gain, item(job.bias, output)
        )
        if first <= lane <= stop - LANES and not plan.adds:
            store(out, target + lane, value)
            continue
        if plan.adds:
            value = value + simd.load_lanes(out, target + lane, value, first - lane, stop - lane)
        simd.store_lanes(out, target + lane, value, first - lane, stop - lane)


@apart
def _write(job: Arrays, panel: Panel, plan: Plan, filled: int, first_row: int, rows: int) -> None:
    """Scale the sums into the output, and clear them."""
    sums, spots, lane = panel.sums, len(job.places), 0
    while spots > 1 and lane < filled:
        stop = min(filled, lane + spots - item(panel.spots, lane))
        for row in range(rows):
            _write_run(job, panel, plan, (lane, stop), first_row + row, row)
        lane = stop
    for strip in range(-(-filled // LANES)):
        start = sums_at(plan, strip)
        if spots == 1:
            for row in range(rows):
                at, gain = start + row * LANES, item(job.gain, first_row + row) * np.float32(1 / plan.codes)
                store(sums, at, fma(load(sums, at), gain, item(job.bias, first_row + row)))
            for lane in range(min(LANES, filled - strip * LANES)):
                target = item(panel.targets, strip * LANES + lane) + first_row
                _write_lane(job.out, target, sums, start + lane, rows, plan.adds)
        for row in range(rows if plan.by_tile else rows + -rows % 4):
            store(sums, start + row * LANES, floats(0.0))


@inlined
def _prefetch_output(job: Arrays, panel: Panel, strips: int, first_row: int, rows: int) -> None:
    """A convolution's, whose rows lie too far apart for the processor to foresee."""
    spots = len(job.places)
    for strip in range(strips if spots > 1 else 0):
        for row in range(first_row, first_row + rows):
            simd.prefetch_run(job.out, item(panel.targets, strip * LANES) + row * spots, LANES)


@apart
def _work(share: int, shares: int, job: Arrays, panel: Panel, row: Row, plan: Plan) -> None:
    lanes = plan.lanes
    begin, end = tasks(share, shares, plan)
    for task in range(begin, end):
        first, start, stop = extent(task, plan)
        filled = min(plan.vectors_at_once, plan.vectors - first)
        strips = -(-(filled + lanes - plan.vectors_at_once) // LANES)
        locate(job, panel, plan, first, filled, strips)
        for block in range(start, stop):
            group, top = block // plan.row_blocks, block % plan.row_blocks * plan.height
            rows, fresh = min(plan.height, plan.outputs - top), block == start or top == 0
            source = group * plan.row_blocks if plan.shared_light else block
            if fresh:
                take_inputs(job, panel, plan, strips, group)
                for strip in range(strips if plan.reuses_rin else 0):
                    draw_flicker(job, panel, plan, strip, group)
            if fresh or (plan.knots and plan.cores > 1):
                modulate(job, panel, row, plan, (first, first + filled), source, 2 * lanes if top else 0)
            _prefetch_output(job, panel, strips, group * plan.outputs + top, rows)
            for n in range(rows if plan.inputs % plan.width else 0):
                store(panel.idle, n * LANES, floats(item(job.idle, block * plan.height + n)) * plan.codes)
            for column in range(0, plan.column_blocks, plan.tiles_at_once):
                tiles = column, min(column + plan.tiles_at_once, plan.column_blocks)
                for strip in range(0, strips, plan.strips_at_once):
                    some = strip, min(strip + plan.strips_at_once, strips)
                    if plan.reuses_rin:
                        encode_again(panel, plan, some, block, tiles)
                    elif not plan.shared_light or (fresh and (plan.rin or plan.coherent)):
                        encode(job, panel, plan, some, source, tiles)
                    if plan.by_tile:
                        convert(job, panel, plan, some, block, rows, tiles)
                    else:
                        add_up(job, panel, plan, some, block, rows, tiles)
                if len(job.equalizer) > 1:
                    equalize(job, panel, plan, -(-filled // LANES), block, rows, column)
            for strip in range(0 if plan.by_tile else strips):
                add_noise(job, panel, plan, strip, block, rows)
                if plan.mix:
                    add_offsets(job, panel, plan, strip, block, rows)
            _write(job, panel, plan, filled, group * plan.outputs + top, rows)
        for lane in range(filled):
            job.clips[2 * share] += int(item(panel.clipped, lane))
            job.clips[2 * share + 1] += int(item(panel.clipped, lanes + plan.own_reading + lane))
        for at in range(0, 2 * lanes, LANES):
            store(panel.clipped, at, floats(0.0))


@inlined
def _start(share: int, shares: int, job: Arrays, panel: Panel, row: Row, plan: Plan) -> None:
    _work(share, shares, by_address(job), by_address(panel), by_address(row), by_address(plan))


@kernel_as_written
def multiply(share: int, shares: int, job: Arrays, plan: Plan) -> None:
    lanes, size = plan.lanes, max(plan.height, plan.width)
    strips, span = lanes // LANES, plan.tiles_at_once * plan.strips_at_once
    values = simd.workspace(strips * plan.inputs)
    light = values if plan.shared_light else simd.workspace(span * plan.width)
    lags, pairs = len(job.noise_weights), span * ((size + 1) // 2)
    draws = simd.workspace(3 * pairs)
    independent = simd.workspace(3 * pairs) if lags > 1 else draws
    modulated = simd.workspace(strips * plan.inputs) if plan.cores > 1 and plan.knots else values
    reused = plan.column_blocks * plan.width if plan.reuses_rin else 0
    before, after = reach(job, plan)
    lead = -(-before // LANES)
    panel = Panel(
        keys=np.empty(2 * lanes * lags, np.uint32),
        origins=np.empty(lanes, np.int64),
        targets=np.empty(lanes, np.int64),
        spots=np.empty(lanes, np.int64),
        breaks=np.empty(lanes + strips, np.int64),
        ahead=np.empty(strips, np.int64),
        values=values,
        modulated=modulated,
        light=light,
        zeros=simd.workspace(strips * plan.column_blocks),
        slopes=simd.workspace(strips * plan.column_blocks),
        power=simd.workspace(strips * plan.column_blocks),
        spans=simd.workspace(strips * plan.column_blocks),
        offsets=simd.workspace(strips * plan.column_blocks),
        sums=simd.workspace(strips * (plan.height + 3)),
        currents=simd.workspace(plan.height + 3),
        idle=simd.workspace(plan.height),
        clipped=simd.workspace(3 * strips),
        draws=draws,
        independent=independent,
        series=simd.workspace((size + 2) * strips),
        flicker=simd.workspace(strips * reused),
        beyond=simd.workspace((before + after) * plan.inputs // LANES + 1),
        runs=simd.workspace(lead + plan.width * (strips + (before + after) // LANES + 1))[lead * LANES :],
        darks=simd.workspace(plan.width // LANES + 1),
    )
    _start(share, shares, job, panel, new_row(plan), plan)
