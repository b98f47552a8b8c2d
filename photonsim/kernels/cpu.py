"""The tiled multiply, fused for the CPU. `reference.py` says what it computes.

The lanes of a vector are input vectors, LANES of which make a strip. A few strips are turned into light
once, and stay in cache while the tiles stream past. Four rows of a tile are summed in registers, where
they take their noise and pass the ADC.
"""

from typing import NamedTuple

import numba
import numpy as np

from photonsim.devices.converter import adc_steps, dac_steps
from photonsim.kernels import simd, threads
from photonsim.kernels.gaussian import draw, normal, sample_keys
from photonsim.kernels.job import CLIP_LEVEL, Optics, Reading, Scaling, Windows
from photonsim.kernels.simd import LANES, Floats, Ints, Vec, Words, floats, fma, inlined, item, load, store

_PANEL_FLOATS = 48_000  # light held at once: well inside a core's second-level cache
_MAX_STRIPS = 8


class _Plan(NamedTuple):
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
    strips: int  # in a panel
    blocks_at_once: int  # row blocks that share one panel of light
    shared_light: bool
    key: int
    input_gain: float
    top_level: float
    dac_steps: float
    adc_steps: float
    codes: float  # for each unit of current
    rin: float
    dark: float
    idle_light: float


class _Arrays(NamedTuple):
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
    out: Floats
    clips: Ints  # of inputs and of sums, for each thread


class _Panel(NamedTuple):
    """One thread's memory, for the strips that it is working on."""

    keys: Words  # two for each lane
    targets: Ints  # where each lane's first output goes
    light: Floats
    power: Floats  # the light in each tile
    sums: Floats
    variances: Floats  # of the sums, where there is no ADC
    clipped: Floats  # inputs, then sums
    draws: Floats
    currents: Floats
    indices: Words


@inlined
def _light_up(
    light: Floats, start: int, used: int, tile: int, table: Floats, knots: Words, draws: Floats, plan: _Plan
) -> tuple[Vec, Vec]:
    """Turn a tile's inputs into light, in place: DAC, modulator and laser. A NaN passes through.

    Returns the sum of the light, and the number of inputs that were clipped.
    """
    total = clipped = floats(0.0)
    for k in range(used):
        level = load(light, start + k * LANES) * plan.input_gain
        clipped = clipped + simd.greater(level, plan.top_level * CLIP_LEVEL)
        level = simd.minimum(plan.top_level, simd.maximum(0.0, level))
        if plan.dac_steps:
            level = simd.rint(level * plan.dac_steps) * (1 / plan.dac_steps)
        store(light, start + k * LANES, level)
        store(knots, k * LANES, simd.to_words(simd.rint(simd.minimum(level, 1.0) * (plan.knots - 1))))
    curves = tile % plan.cores * plan.width
    for k in range(used):
        level = load(light, start + k * LANES)
        if plan.knots:
            level = level + simd.gather(table, (curves + k) * plan.knots, knots, k * LANES)
        level = simd.maximum(0.0, level * normal(draws, k, plan.rin, plan.codes))
        store(light, start + k * LANES, level)
        total = total + level
    return total, clipped


@inlined
def _sum_rows(
    currents: Floats, light: Floats, start: int, used: int, tiles: Floats, tile: int, rows: int, plan: _Plan
) -> None:
    """A tile's weights times its light, four rows at a time."""
    first = tile * plan.height * plan.width
    last = first + (rows - 1) * plan.width
    for row in range(0, rows, 4):
        w0 = first + row * plan.width
        w1, w2, w3 = (
            min(w0 + plan.width, last),
            min(w0 + 2 * plan.width, last),
            min(w0 + 3 * plan.width, last),
        )
        a = b = c = d = floats(0.0)
        for k in range(used):
            x = load(light, start + k * LANES)
            a, b = fma(x, item(tiles, w0 + k), a), fma(x, item(tiles, w1 + k), b)
            c, d = fma(x, item(tiles, w2 + k), c), fma(x, item(tiles, w3 + k), d)
        store(currents, row * LANES, a)
        store(currents, (row + 1) * LANES, b)
        store(currents, (row + 2) * LANES, c)
        store(currents, (row + 3) * LANES, d)


@inlined
def _add(array: Floats, at: int, value: Vec) -> None:
    store(array, at, load(array, at) + value)


@inlined
def _gather(
    job: _Arrays, panel: _Panel, plan: _Plan, first: int, filled: int, strip: int, group: int
) -> None:
    """Fetch a strip's inputs, and note its keys and its outputs' places. Spare lanes repeat the last."""
    spots = len(job.places)
    first_sample, spot = divmod(first + strip * LANES, spots)
    sample = first_sample
    for lane in range(LANES):
        at = strip * LANES + lane
        panel.indices[lane] = (sample - first_sample) * plan.features + item(job.places, spot)
        panel.targets[at] = (sample * plan.groups + group) * plan.outputs * spots + spot
        keys = sample_keys(np.uint64(plan.key), np.uint64(first + at))
        panel.keys[at + strip * LANES], panel.keys[at + (strip + 1) * LANES] = keys
        if at + 1 < filled:
            sample, spot = (sample, spot + 1) if spot + 1 < spots else (sample + 1, 0)
    for k in range(plan.inputs):
        start = first_sample * plan.features + item(job.taps, group * plan.inputs + k)
        store(
            panel.light, (strip * plan.inputs + k) * LANES, simd.gather(job.source, start, panel.indices, 0)
        )


@inlined
def _encode(job: _Arrays, panel: _Panel, plan: _Plan, strip: int, block: int) -> None:
    """Turn a strip's inputs into the light that the tiles of a row block are given."""
    light, draws, modulation, indices = panel.light, panel.draws, job.modulation, panel.indices
    for column in range(plan.column_blocks):
        tile, used = block * plan.column_blocks + column, min(plan.width, plan.inputs - column * plan.width)
        start = (strip * plan.inputs + column * plan.width) * LANES
        if plan.rin:
            draw(draws, panel.keys, strip, 2 * tile * ((plan.width + 1) // 2), (used + 1) // 2)
        total, clipped = _light_up(light, start, used, tile, modulation, indices, draws, plan)
        total = total + (plan.idle_light if used < plan.width else 0.0)
        store(panel.power, (strip * plan.column_blocks + column) * LANES, total * plan.codes)
        _add(panel.clipped, strip * LANES, clipped)


@inlined
def _detect(job: _Arrays, panel: _Panel, plan: _Plan, strips: int, block: int, rows: int) -> None:
    """Send the strips through each tile of a row block, and add up what the detectors give."""
    height, width, columns, steps = plan.height, plan.width, plan.column_blocks, plan.adc_steps
    currents, draws, sums, variances = panel.currents, panel.draws, panel.sums, panel.variances
    sums[:] = 0
    if not steps:
        variances[:] = 0
    for column in range(columns):
        tile, used = block * columns + column, min(width, plan.inputs - column * width)
        for strip in range(strips):
            start, at = (strip * plan.inputs + column * width) * LANES, strip * height * LANES
            _sum_rows(currents, panel.light, start, used, job.tiles, tile, rows, plan)
            for row in range(rows if used < width else 0):
                _add(currents, row * LANES, floats(item(job.idle, block * height + row)) * plan.codes)
            power, clipped = load(panel.power, (strip * columns + column) * LANES), floats(0.0)
            if steps:
                draw(draws, panel.keys, strip, 2 * tile * ((height + 1) // 2) + 1, (rows + 1) // 2)
            for row in range(rows):
                current = load(currents, row * LANES)
                variance = fma(power, item(job.shot, tile * height + row), plan.dark)
                if steps:
                    current = normal(draws, row, variance, current)
                    clipped = clipped + simd.greater(simd.absolute(current), steps)
                    current = simd.rint(simd.minimum(steps - 1, simd.maximum(-steps, current)))
                else:
                    _add(variances, at + row * LANES, variance)
                _add(sums, at + row * LANES, current)
            _add(panel.clipped, (plan.strips + strip) * LANES, clipped)


@inlined
def _write(job: _Arrays, panel: _Panel, plan: _Plan, filled: int, block: int, rows: int) -> None:
    """Scale a row block's sums into the output. With no ADC, they take their noise here."""
    sums, targets, out, spots = panel.sums, panel.targets, job.out, len(job.places)
    group, first_row = block // plan.row_blocks, block % plan.row_blocks * plan.height
    for strip in range(-(-filled // LANES)):
        lane, real = strip * LANES, min(LANES, filled - strip * LANES)
        side_by_side = real == LANES and targets[lane + LANES - 1] - targets[lane] == LANES - 1
        if not plan.adc_steps:
            draw(panel.draws, panel.keys, strip, 2 * block * ((plan.height + 1) // 2) + 1, (rows + 1) // 2)
        for row in range(rows):
            n, at = group * plan.outputs + first_row + row, (strip * plan.height + row) * LANES
            value = load(sums, at)
            if not plan.adc_steps:
                value = normal(panel.draws, row, load(panel.variances, at), value)
            value = fma(value, item(job.gain, n) * (1 / plan.codes), item(job.bias, n))
            if side_by_side:
                store(out, item(targets, lane) + (first_row + row) * spots, value)
            else:
                store(sums, at, value)
        for k in range(0 if side_by_side else real):
            target, at = item(targets, lane + k) + first_row * spots, strip * plan.height * LANES + k
            for row in range(rows):
                out[np.uint64(target + row * spots)] = item(sums, at + row * LANES)


@threads.kernel
def _multiply(share: int, shares: int, job: _Arrays, plan: _Plan) -> None:
    """A task is one panel of strips, through some row blocks of one group."""
    lanes = plan.strips * LANES
    panel = _Panel(
        keys=np.empty(2 * lanes, np.uint32),
        targets=np.empty(lanes, np.int64),
        light=simd.workspace(plan.strips * plan.inputs),
        power=simd.workspace(plan.strips * plan.column_blocks),
        sums=simd.workspace(plan.strips * plan.height),
        variances=simd.workspace(plan.strips * plan.height),
        clipped=simd.workspace(2 * plan.strips),
        draws=simd.workspace(3 * ((max(plan.height, plan.width) + 1) // 2)),
        currents=simd.workspace(plan.height + 3),
        indices=np.empty(plan.width * LANES, np.uint32),
    )
    runs = -(-plan.row_blocks // plan.blocks_at_once)
    tasks = -(-plan.vectors // lanes) * plan.groups * runs
    for task in range(tasks * share // shares, tasks * (share + 1) // shares):
        first, group, run = task // (runs * plan.groups) * lanes, task // runs % plan.groups, task % runs
        filled, top = min(lanes, plan.vectors - first), group * plan.row_blocks
        strips, start = -(-filled // LANES), run * plan.blocks_at_once
        panel.clipped[:] = 0
        for strip in range(strips):
            _gather(job, panel, plan, first, filled, strip, group)
            _encode(job, panel, plan, strip, top if plan.shared_light else top + start)
        for block in range(start, min(start + plan.blocks_at_once, plan.row_blocks)):
            rows = min(plan.height, plan.outputs - block * plan.height)
            _detect(job, panel, plan, strips, top + block, rows)
            _write(job, panel, plan, filled, top + block, rows)
        for lane in range(filled):
            job.clips[2 * share] += int(item(panel.clipped, lane)) if run == 0 else 0
            job.clips[2 * share + 1] += int(item(panel.clipped, lanes + lane))


@threads.parallel_kernel
def _multiply_in_parallel(shares: int, job: _Arrays, plan: _Plan) -> None:
    for share in numba.prange(shares):
        _multiply(np.int64(share), shares, job, plan)


def multiply(windows: Windows, optics: Optics, scaling: Scaling, key: int) -> Reading:
    groups, row_blocks, column_blocks, height, width = optics.tiles.shape
    (samples, features), count = windows.source.shape, windows.count
    inputs, outputs = windows.taps.shape[1], scaling.gain.shape[1]
    cores, _, knots = optics.modulation.shape

    all_strips = max(1, -(-count // LANES))
    shares = threads.threads_for(all_strips * LANES * groups * inputs * (outputs + 32))
    strips = max(1, min(_MAX_STRIPS, _PANEL_FLOATS // (inputs * LANES), all_strips * groups // shares))
    panels = -(-all_strips // strips)
    strips = -(-all_strips // panels)
    runs = shares if panels * groups % shares and panels * groups < 4 * shares else 1
    steps = adc_steps(scaling.adc_bits) if scaling.adc_bits else 0
    codes = steps / scaling.adc_range if steps else 1.0
    plan = _Plan(
        count, features, groups, inputs, outputs, row_blocks, column_blocks, height, width, cores, knots,
        strips=strips,
        blocks_at_once=-(-row_blocks // runs) if optics.shared_light else 1,
        shared_light=optics.shared_light,
        key=key,
        input_gain=float(scaling.input_gain),
        top_level=1.0 if scaling.saturates else np.inf,
        dac_steps=float(dac_steps(scaling.dac_bits) if scaling.dac_bits else 0),
        adc_steps=float(steps),
        codes=codes,
        rin=optics.rin * codes**2,
        dark=optics.dark * codes**2,
        idle_light=optics.idle_light * codes,
    )  # fmt: skip
    out = windows.source.new_empty(samples, groups * outputs, len(windows.places))
    clips = np.zeros(2 * shares, np.int64)
    of_optics = optics.tiles, optics.shot, optics.idle_current, optics.modulation
    flat = [tensor.numpy().ravel() for tensor in (*windows, *of_optics, scaling.gain, scaling.bias, out)]
    threads.run(_multiply, _multiply_in_parallel, shares, _Arrays._make([*flat, clips]), plan)
    return Reading(out, int(clips[0::2].sum()), int(clips[1::2].sum()))
