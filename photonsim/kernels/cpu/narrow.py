"""The CPU kernel for a few input vectors, which would leave most lanes of `wide` empty.

It takes one vector at a time. The lanes are a tile's inputs while they are multiplied, and after that the
*rows* of a row block: those of its first tile, then those of its second, and so on.
"""

from typing import NamedTuple

import numpy as np

from photonsim.kernels import simd
from photonsim.kernels.cpu.plan import Arrays, Plan, adc, extent, instant, main_weight, tasks, unclipped
from photonsim.kernels.cpu.row import Row, dark_light, fetch, first_curve, modulate, neighbour, new_row
from photonsim.kernels.gaussian import keys_in_a_row, normals_in_a_row, sign_bits
from photonsim.kernels.jit import by_address
from photonsim.kernels.shares import kernel_as_written
from photonsim.kernels.simd import (
    LANES,
    Floats,
    Ints,
    Vec,
    Words,
    apart,
    floats,
    fma,
    fold,
    inlined,
    item,
    load,
    load_some,
    store,
)

_AHEAD = 768  # floats of the weights, by which they are asked for before they are needed


class _Memory(NamedTuple):
    """One thread's."""

    keys: Words
    modulated: Floats
    others: Floats  # a neighbour's light
    dark: Floats  # the light at a level of 0
    light: Floats
    repeated: Floats  # each tile's light once for each row, where several rows fit in a vector
    starts: Ints  # where in that each four vectors of a row block's weights find their light
    last: Floats  # the end of the weights, and zeros after it
    currents: Floats  # these eight have a figure for each row of each tile
    idle: Floats  # what leaks through the unused channels
    variances: Floats
    numbers: Floats  # of the row in its tile
    unlit: Floats  # its variance in the dark
    powers: Floats  # the light in its tile
    spans: Floats
    offsets: Floats
    draws: Floats
    independent: Floats
    normals: Floats
    lanes: Floats  # for taking vectors apart


@apart
def _draw(job: Arrays, memory: _Memory, plan: Plan, vector: int, first_counter: int, pairs: int) -> None:
    """Fill `normals` with a vector's noise, at every second counter."""
    lags, normals = len(job.noise_weights), memory.normals
    for lag in range(lags):
        if lags > 1:
            keys_in_a_row(memory.keys, plan.key, instant(vector, lag, plan))
        normals_in_a_row(memory.independent, memory.draws, memory.keys, first_counter, pairs)
        for at in range(0, 2 * pairs if lags > 1 else 0, LANES):
            earlier = load(normals, at) if lag else floats(0.0)
            store(normals, at, fma(load(memory.independent, at), item(job.noise_weights, lag), earlier))


@inlined
def _blur(job: Arrays, memory: _Memory, spare: Row, plan: Plan, vector: int, block: int) -> None:
    """Filter the vector's modulated light with that of its neighbours."""
    for column in range(plan.column_blocks):
        start, curves = column * plan.width, first_curve(plan, block * plan.column_blocks + column)
        for k in range(min(plan.width, plan.inputs - start)):
            memory.dark[np.uint64(start + k)] = dark_light(job, plan, curves + k * plan.knots)
    own, main = -plan.first_light_lag, main_weight(job, plan)
    for k in range(0, plan.inputs, LANES):
        dark = load(memory.dark, k)
        store(memory.modulated, k, fma(load(memory.modulated, k) - dark, main, dark))
    for tap in range(max(0, own - vector), min(len(job.light_weights), own + plan.vectors - vector)):
        if tap != own:
            neighbour(job, spare, plan, vector + tap - own, block, memory.others, 0)
            for k in range(0, plan.inputs, LANES):
                above = simd.number(load(memory.others, k) - load(memory.dark, k), 0.0)
                store(
                    memory.modulated, k, fma(above, item(job.light_weights, tap), load(memory.modulated, k))
                )


@inlined
def _for_its_rows(figures: Floats, plan: Plan, column: int, figure: np.float32) -> None:
    """It spoils those of later tiles."""
    for top in range(0, plan.height, LANES):
        store(figures, column * plan.height + top, floats(figure))


@apart
def _encode(job: Arrays, memory: _Memory, plan: Plan, vector: int, block: int) -> None:
    """Give the modulated light its lasers' noise, for a row of tiles."""
    width, columns, light, normals = plan.width, plan.column_blocks, memory.light, memory.normals
    turn, pairs = block % plan.row_blocks if plan.reuses_rin else 0, (width + 1) // 2
    codes, spread, other = np.float32(plan.codes), np.float32(plan.rin**0.5 * plan.codes), turn % columns
    _draw(job, memory, plan, vector, 2 * (block - turn) * columns * pairs, columns * pairs)
    for column in range(columns):
        for k in range(0, width, LANES):
            at = 2 * pairs * other
            drawn = floats(item(normals, at)) if plan.coherent else load(normals, at + k)
            store(light, column * width + k, drawn * spread)
        other = other + 1 if other + 1 < columns else 0
    keys = np.int64(item(memory.keys, 0)), np.int64(item(memory.keys, LANES))
    for k in range(0, plan.inputs, LANES):
        flicker = simd.as_words(load(light, k))
        if turn:
            signs = sign_bits(keys[0], keys[1], 2 * (block * columns * pairs + (k >> 5))) << (k & 31)
            flicker = flicker ^ (signs << simd.lane_numbers() & 0x80000000)
        store(light, k, load(memory.modulated, k) * simd.maximum(0.0, simd.as_floats(flicker) + codes))
    for column in range(columns):
        used, sums = min(width, plan.inputs - column * width), floats(0.0)
        for k in range(0, used, LANES):
            some = load_some(light, column * width + k, used - k)
            sums = fma(some, some, sums) if plan.coherent else sums + some
        power = simd.total(sums) + np.float32(plan.idle_light if used < width else 0)
        power = power if plan.coherent else power * codes
        _for_its_rows(memory.powers, plan, column, max(power, np.float32(0)))


@inlined
def _currents(
    tiles: Floats, first: int, rows: int, memory: _Memory, start: int, used: int, width: int
) -> Vec:
    """Up to LANES rows of a tile times its light. Spare lanes repeat the last row."""
    last, left, scratch = first + (rows - 1) * width, used % LANES, memory.lanes
    whole = used - left
    for row in range(0, LANES, 4):
        w0, w1 = min(first + row * width, last), min(first + (row + 1) * width, last)
        w2, w3 = min(first + (row + 2) * width, last), min(first + (row + 3) * width, last)
        a = b = c = d = floats(0.0)
        for k in range(0, whole, LANES):
            x = load(memory.light, start + k)
            a, b = fma(x, load(tiles, w0 + k), a), fma(x, load(tiles, w1 + k), b)
            c, d = fma(x, load(tiles, w2 + k), c), fma(x, load(tiles, w3 + k), d)
        if left:
            x = load_some(memory.light, start + whole, left)
            a = fma(x, load_some(tiles, w0 + whole, left), a)
            b = fma(x, load_some(tiles, w1 + whole, left), b)
            c = fma(x, load_some(tiles, w2 + whole, left), c)
            d = fma(x, load_some(tiles, w3 + whole, left), d)
        store(scratch, row // 4 * LANES, simd.fold_four(a, b, c, d))
    for i in range(LANES // 4 - 1):  # a binary tree, from its leaves
        folded = fold(load(scratch, 2 * i * LANES), load(scratch, (2 * i + 1) * LANES))
        store(scratch, (LANES // 4 + i) * LANES, folded)
    return load(scratch, (LANES // 2 - 2) * LANES)


@inlined
def _packed(plan: Plan) -> bool:
    """Whether a vector holds whole rows of a tile."""
    return plan.width >= 4 and LANES % plan.width == 0


@inlined
def _repeats(plan: Plan) -> int:
    """The floats that a tile takes in `repeated`. One vector serves a tile that comes in fours of them."""
    cells = plan.height * plan.width
    return cells if cells % (4 * LANES) else LANES


@inlined
def _repeat(memory: _Memory, plan: Plan) -> None:
    each = _repeats(plan)
    for column in range(plan.column_blocks):
        left = min(plan.width, plan.inputs - column * plan.width)
        light = simd.repeated(load_some(memory.light, column * plan.width, left), plan.width)
        for at in range(column * each, (column + 1) * each, LANES):
            store(memory.repeated, at, light)


@inlined
def _packed_currents(job: Arrays, memory: _Memory, plan: Plan, block: int, row: int) -> Vec:
    """Of LANES rows. The tiles lie side by side, so neighbouring products are added until rows remain."""
    cells, light, first = plan.height * plan.width, memory.repeated, row * plan.width
    tiles, at = job.tiles, block * plan.column_blocks * cells + first
    if at + LANES * plan.width > len(tiles):
        for k in range(0, LANES * plan.width, LANES):
            store(memory.last, k, load_some(tiles, at + k, len(tiles) - at - k))
        tiles, at = memory.last, 0
    sums = one = two = four = floats(0.0)  # the last three wait for as many more
    for part in range(plan.width >> 2):
        simd.prefetch_near(tiles, at + _AHEAD, 4)
        lit = item(memory.starts, (row // LANES) * (plan.width >> 2) + part)
        a = b = c = d = load(light, lit)
        if cells % (4 * LANES):
            b, c, d = load(light, lit + LANES), load(light, lit + 2 * LANES), load(light, lit + 3 * LANES)
        a, b = a * load(tiles, at), b * load(tiles, at + LANES)
        c, d = c * load(tiles, at + 2 * LANES), d * load(tiles, at + 3 * LANES)
        sums, at = simd.fold_four(a, b, c, d), at + 4 * LANES
        if not part & 1:
            one = sums
        elif not part & 2:
            sums = two = fold(one, sums)
        elif not part & 4:
            sums = four = fold(two, fold(one, sums))
        else:
            sums = fold(four, fold(two, fold(one, sums)))
    return sums


@inlined
def _prepare(job: Arrays, memory: _Memory, plan: Plan, block: int, rows: int) -> None:
    """What `_detect` needs for a row block, and cannot work out as it goes."""
    height, width, columns = plan.height, plan.width, plan.column_blocks
    for column in range(0 if _packed(plan) else columns):
        used, first = min(width, plan.inputs - column * width), (block * columns + column) * height
        for top in range(0, rows, LANES):
            start, left = (first + top) * width, min(LANES, rows - top)
            currents = _currents(job.tiles, start, left, memory, column * width, used, width)
            store(memory.currents, column * height + top, currents)
    for top in range(0, rows if plan.inputs % width else 0, LANES):
        idle = load_some(job.idle, block * height + top, rows - top)
        store(memory.idle, (columns - 1) * height + top, idle * plan.codes)
    for column in range(columns if plan.folded_rin else 0):
        used, first = min(width, plan.inputs - column * width), (block * columns + column) * height * width
        squares = floats(0.0)
        for k in range(0, used, LANES):
            light = load_some(memory.light, column * width + k, used - k)
            parts = light * load_some(job.tiles, first + k, used - k)
            squares = fma(parts, parts, squares)
        memory.unlit[np.uint64(column * height)] = item(job.dark, 0) + plan.folded_rin * simd.total(squares)


@apart
def _detect(job: Arrays, memory: _Memory, plan: Plan, block: int, rows: int) -> int:
    """Fill `currents` with what each tile adds to its rows' sums. Returns how many the ADC clipped."""
    height, count, normals = plan.height, plan.column_blocks * plan.height, memory.normals
    for column in range(plan.column_blocks if plan.by_tile and height % 2 else 0):  # each has a spare draw
        for top in range(0, height, LANES):
            drawn = load(normals, column * (height + 1) + top)
            simd.store_some(normals, column * height + top, drawn, height - top)
    clipped, packed, safe = floats(0.0), _packed(plan), unclipped(plan)
    for at in range(0, count, LANES):
        here, left = block * count + at, count - at
        simd.prefetch_near(job.shot, here + 4 * LANES, 1)
        simd.prefetch_near(job.tile_gains, here + 4 * LANES, 1)
        simd.prefetch_near(job.tile_sums, here + 4 * LANES, 1)
        current = _packed_currents(job, memory, plan, block, at) if packed else load(memory.currents, at)
        current = current + load(memory.idle, at) if left < height + LANES else current
        variance = fma(load_some(job.shot, here, left), load(memory.powers, at), load(memory.unlit, at))
        if plan.by_tile:
            current = fma(simd.sqrt(variance), load(normals, at), current)
        else:
            store(memory.variances, at, variance)
        if not simd.any_beyond((current,), safe):
            current = simd.rint(current)
        elif plan.adc_steps:
            current, over = adc(current, plan.adc_steps)
            clipped = fma(over, simd.greater(rows, load(memory.numbers, at)), clipped)
        if plan.mix:
            offsets = load_some(job.tile_sums, here, left) * load(memory.offsets, at)
            current = fma(current, load_some(job.tile_gains, here, left) * load(memory.spans, at), offsets)
        store(memory.currents, at, current)
    return int(simd.total(clipped))


@inlined
def _over_tiles(figures: Floats, plan: Plan, top: int) -> Vec:
    """The sums for LANES rows."""
    sums = floats(0.0)
    for column in range(plan.column_blocks):
        sums = sums + load(figures, column * plan.height + top)
    return sums


@inlined
def _write(job: Arrays, memory: _Memory, plan: Plan, vector: int, first_row: int, rows: int) -> None:
    spots = len(job.places)
    sample, spot = divmod(vector, spots)
    for top in range(0, rows, LANES):
        sums = _over_tiles(memory.currents, plan, top)
        if not plan.by_tile:
            noise = simd.sqrt(_over_tiles(memory.variances, plan, top)) * load(memory.normals, top)
            sums = fma(noise, item(memory.spans, 0), sums)
        store(memory.lanes, 0, sums * (1 / plan.codes))
        for lane in range(min(LANES, rows - top)):
            n = first_row + top + lane
            at = np.uint64((sample * plan.groups * plan.outputs + n) * spots + spot)
            value = item(memory.lanes, lane) * item(job.gain, n) + item(job.bias, n)
            job.out[at] = job.out[at] + value if plan.adds else value


@inlined
def _lay_out(job: Arrays, memory: _Memory, plan: Plan) -> None:
    """What is the same for all row blocks. Lanes past the last tile have the numbers of no row."""
    height, columns, cells = plan.height, plan.column_blocks, plan.height * plan.width
    for column in range(columns + 1):
        for top in range(0, height, LANES):
            store(memory.unlit, column * height + top, load_some(job.dark, top, height - top))
            numbers = simd.to_floats(simd.lane_numbers() + (top if column < columns else height))
            store(memory.numbers, column * height + top, numbers)
    for part in range(len(memory.starts)):
        at = part * 4 * LANES
        memory.starts[part] = at if cells % (4 * LANES) else at // cells * LANES


@apart
def _work(share: int, shares: int, job: Arrays, memory: _Memory, row: Row, spare: Row, plan: Plan) -> None:
    height, columns = plan.height, plan.column_blocks
    _lay_out(job, memory, plan)
    pairs = (height + 1) // 2 * (columns if plan.by_tile else 1)  # of draws, for a row block
    begin, end = tasks(share, shares, plan)
    for task in range(begin, end):
        vector, start, stop = extent(task, plan)
        keys_in_a_row(memory.keys, plan.key, instant(vector, 0, plan))
        for block in range(start, stop):
            group, top = block // plan.row_blocks, block % plan.row_blocks * height
            rows, fresh = min(height, plan.outputs - top), block == start or top == 0
            source = group * plan.row_blocks if plan.shared_light else block
            if fresh:
                clipped = int(simd.total(fetch(job, row, plan, vector, group)))
                job.clips[2 * share] += 0 if top else clipped
                for column in range(columns):
                    tile = 0 if plan.one_span else column
                    span = item(row.spans, tile) if plan.mix else np.float32(1)
                    _for_its_rows(memory.spans, plan, column, span)
                    _for_its_rows(memory.offsets, plan, column, item(row.offsets, tile))
            if fresh or (plan.knots and plan.cores > 1):
                modulate(job, row, plan, source * columns, memory.modulated, 0)
                if plan.blurs:
                    _blur(job, memory, spare, plan, vector, source)
            if fresh or not plan.shared_light:
                _encode(job, memory, plan, vector, source)
                if _packed(plan):
                    _repeat(memory, plan)
            _prepare(job, memory, plan, block, rows)
            _draw(job, memory, plan, vector, 2 * block * pairs + 1, pairs)
            job.clips[2 * share + 1] += _detect(job, memory, plan, block, rows)
            _write(job, memory, plan, vector, group * plan.outputs + top, rows)


@inlined
def _start(share: int, shares: int, job: Arrays, memory: _Memory, rows: tuple[Row, Row], plan: Plan) -> None:
    row, spare = by_address(rows[0]), by_address(rows[1])
    _work(share, shares, by_address(job), by_address(memory), row, spare, by_address(plan))


@kernel_as_written
def multiply(share: int, shares: int, job: Arrays, plan: Plan) -> None:
    height, columns = plan.height, plan.column_blocks
    vectors = (columns + 1) * (max(height, plan.width) + 1) // LANES + 3
    cells = height * plan.width if _packed(plan) else 0
    repeats = columns * _repeats(plan) // LANES + plan.width + 1 if cells else 0
    normals = simd.workspace(vectors)
    independent = simd.workspace(vectors) if len(job.noise_weights) > 1 else normals
    memory = _Memory(
        keys=np.empty(2 * LANES, np.uint32),
        modulated=simd.workspace(vectors),
        others=simd.workspace(vectors),
        dark=simd.workspace(vectors),
        light=simd.workspace(vectors),
        repeated=simd.workspace(repeats),
        last=simd.workspace(min(plan.width, LANES)),
        starts=np.empty(columns * cells // (4 * LANES) + LANES // 4 + 1, np.int64),
        currents=simd.workspace(vectors),
        idle=simd.workspace(vectors),
        variances=simd.workspace(vectors),
        numbers=simd.workspace(vectors),
        unlit=simd.workspace(vectors),
        powers=simd.workspace(vectors),
        spans=simd.workspace(vectors),
        offsets=simd.workspace(vectors),
        draws=simd.workspace(2 * vectors),
        independent=independent,
        normals=normals,
        lanes=simd.workspace(LANES // 2),
    )
    _start(share, shares, job, memory, (new_row(plan), new_row(plan)), plan)
