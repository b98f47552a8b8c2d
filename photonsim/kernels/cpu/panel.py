"""A panel of input vectors for the `wide` kernel: its memory, its noise, and its inputs."""

from typing import NamedTuple

import numpy as np

from photonsim.kernels import simd
from photonsim.kernels.cpu.plan import Arrays, Plan, bounds, instant
from photonsim.kernels.gaussian import draw, keys_of_samples
from photonsim.kernels.simd import (
    LANES,
    Floats,
    Ints,
    Span,
    Vec,
    Words,
    apart,
    floats,
    fma,
    inlined,
    item,
    load,
    store,
)

_MOST_RUNS = LANES // 5  # in a strip, up to which its inputs are fetched a run at a time

Extremes = tuple[Vec, Vec]  # the least and the greatest of some values


class Panel(NamedTuple):
    """One thread's memory, for the strips that it is working on."""

    keys: Words  # two for each weight of the noise and each lane
    origins: Ints  # where each lane's inputs start
    targets: Ints  # where its first output goes
    spots: Ints  # its place's number
    breaks: Ints  # for each strip: a count, and the lanes at which runs of neighbouring inputs stop
    ahead: Ints  # for each strip: how far on the inputs of the next panel's lie
    values: Floats  # the inputs, on their way to the DAC
    modulated: Floats  # `values` itself, unless the modulators are those of several cores
    light: Floats  # `values` itself where all row blocks share it, and else that of a few tiles
    zeros: Floats  # of each tile: the value whose level is 0, and the level for each unit above that
    slopes: Floats
    power: Floats  # the light in each tile
    spans: Floats  # of each tile, where blocks are scaled
    offsets: Floats  # what multiplies each tile's sums of weights
    sums: Floats
    currents: Floats  # for the variances of a row block
    idle: Floats  # the currents that leak through a row block's unused channels
    clipped: Floats  # for each lane: inputs, sums, and inputs that were counted before
    draws: Floats
    independent: Floats  # draws before they are filtered
    series: Floats  # for a filter: each of a tile's draws, or each row's readings, in the order of time
    flicker: Floats  # the lasers' noise in the first row block, where the others reuse it
    beyond: Floats  # the light of the vectors before and after the panel that reach into it
    runs: Floats  # each input of a tile in the order of time, with those: the first's lie before the start
    darks: Floats  # the light of each at a level of 0


@inlined
def add(array: Floats, at: int, value: Vec) -> None:
    store(array, at, load(array, at) + value)


@apart
def locate(job: Arrays, panel: Panel, plan: Plan, first: int, filled: int, strips: int) -> None:
    """Note each lane's keys, inputs and outputs. Spare lanes repeat the last."""
    spots, lags = len(job.places), 1 if plan.slides else len(job.noise_weights)
    sample, spot = divmod(first, spots)
    for strip in range(strips):
        runs, breaks, following = 0, strip * (LANES + 1), 0
        for lane in range(LANES):
            at, origin = np.uint64(strip * LANES + lane), sample * plan.features + item(job.places, spot)
            panel.origins[at], panel.spots[at] = origin, spot
            panel.targets[at] = sample * plan.groups * plan.outputs * spots + spot
            if strip * LANES + lane < filled:
                runs += lane == 0 or origin != following
                panel.breaks[np.uint64(breaks + runs)], following = lane + 1, origin + 1
            if strip * LANES + lane + 1 < filled:
                sample, spot = (sample, spot + 1) if spot + 1 < spots else (sample + 1, 0)
        panel.breaks[breaks] = runs
        later, place = divmod(first + strip * LANES + plan.vectors_at_once, spots)
        panel.ahead[strip] = (
            later * plan.features + item(job.places, place) - item(panel.origins, strip * LANES)
        )
        for lag in range(lags):
            when = instant(first + strip * LANES, lag, plan)
            keys_of_samples(panel.keys, lag * (plan.lanes // LANES) + strip, plan.key, when, plan.stride)


@inlined
def filtered(series: Floats, at: int, weights: Floats) -> Vec:
    total = floats(0.0)
    for lag in range(len(weights)):
        total = fma(load(series, at + lag), item(weights, lag), total)
    return total


@inlined
def _slide(job: Arrays, panel: Panel, plan: Plan, strips: int, pairs: int) -> None:
    """Filter the draws of all strips along the lanes."""
    draws, series = panel.draws, panel.series
    for strip in range(strips):
        for pair in range(pairs):
            at, time = 3 * (strip * pairs + pair) * LANES, 2 * pair * plan.lanes + strip * LANES
            radius = simd.sqrt(load(draws, at))
            store(series, time, radius * load(draws, at + LANES))
            store(series, time + plan.lanes, radius * load(draws, at + 2 * LANES))
    for strip in range(strips):
        for pair in range(pairs):
            at, time = 3 * (strip * pairs + pair) * LANES, 2 * pair * plan.lanes + strip * LANES
            store(draws, at, floats(1.0))
            store(draws, at + LANES, filtered(series, time, job.noise_weights))
            store(draws, at + 2 * LANES, filtered(series, time + plan.lanes, job.noise_weights))


@apart
def draw_noise(job: Arrays, panel: Panel, plan: Plan, strips: Span, first_counter: int, pairs: int) -> None:
    """Fill `draws` with the noise of each strip in turn, at every second counter."""
    lags, draws, (low, high) = len(job.noise_weights), panel.draws, strips
    if plan.slides:
        draw(draws, panel.keys, strips, first_counter, pairs, 2)
        _slide(job, panel, plan, high, pairs)
        return
    for lag in range(lags):
        keys = lag * (plan.lanes // LANES)
        draw(panel.independent, panel.keys, (keys + low, keys + high), first_counter, pairs, 2)
        for at in range(0, 3 * (high - low) * pairs * LANES if lags > 1 else 0, 3 * LANES):
            radius = simd.sqrt(load(panel.independent, at)) * item(job.noise_weights, lag)
            store(draws, at, floats(1.0))
            for part in range(at + LANES, at + 3 * LANES, LANES):
                earlier = load(draws, part) if lag else floats(0.0)
                store(draws, part, fma(load(panel.independent, part), radius, earlier))


@inlined
def _copy_four(target: Floats, at: int, source: Floats, a: int, b: int, c: int, d: int) -> None:
    simd.store_four(target, at, (item(source, a), item(source, b), item(source, c), item(source, d)))


@inlined
def _transpose(job: Arrays, panel: Panel, strip: int, start: int, taps: int, count: int) -> None:
    """Gather some inputs of a strip one by one."""
    origins = panel.origins
    for lane in range(strip * LANES, (strip + 1) * LANES, 4):  # more rows at once would evict each other
        a, b = item(origins, lane), item(origins, lane + 1)
        c, d = item(origins, lane + 2), item(origins, lane + 3)
        at = start + lane % LANES
        for k in range(count):
            tap = item(job.taps, taps + k)
            _copy_four(panel.values, at + k * LANES, job.source, a + tap, b + tap, c + tap, d + tap)


@inlined
def _fetch(
    job: Arrays, panel: Panel, plan: Plan, strip: int, start: int, taps: int, count: int, ahead: int
) -> Extremes:
    """Gather some inputs of a strip, two runs at a time. Where blocks are scaled, it also equalizes them."""
    run, lane = strip * (LANES + 1) + 1, 0
    last, least, greatest = run + item(panel.breaks, run - 1) - 1, floats(np.inf), floats(-np.inf)
    if last - run >= _MOST_RUNS:
        _transpose(job, panel, strip, start, taps, count)
        run, lane = last, item(panel.breaks, last)  # so that both runs are empty
    while run <= last:
        middle, stop = item(panel.breaks, run), item(panel.breaks, min(run + 1, last))
        one = item(panel.origins, strip * LANES + middle - 1) - (middle - 1)
        other = item(panel.origins, strip * LANES + stop - 1) - (stop - 1)
        run += 2
        equalizes = plan.mix > 0 and run > last
        for k in range(count):
            at, tap = start + k * LANES, item(job.taps, taps + k)
            simd.prefetch(job.source, tap + one + ahead + lane)
            simd.prefetch(job.source, tap + other + ahead + (lane + stop) // 2)
            value = load(panel.values, at) if lane else floats(0.0)
            value = simd.load_lanes(job.source, tap + one, value, lane, middle)
            value = simd.load_lanes(job.source, tap + other, value, middle, stop)
            if equalizes:
                value = fma(value, item(job.input_gains, taps + k), item(job.input_shifts, taps + k))
                least, greatest = simd.minimum(value, least), simd.maximum(value, greatest)
            store(panel.values, at, value)
        lane = stop
    return least, greatest


@inlined
def _mix(values: Floats, start: int, count: int, size: int) -> None:
    """The fast Hadamard transform of each run of `size` vectors, two stages at a time."""
    half = 1
    while 4 * half <= size:
        step = half * LANES
        for run in range(start, start + count * LANES, 4 * step):
            for at in range(run, run + step, LANES):
                a, b = load(values, at), load(values, at + step)
                c, d = load(values, at + 2 * step), load(values, at + 3 * step)
                a, b, c, d = a + b, a - b, c + d, c - d
                store(values, at, a + c)
                store(values, at + step, b + d)
                store(values, at + 2 * step, a - c)
                store(values, at + 3 * step, b - d)
        half *= 4
    if half < size:
        step = half * LANES
        for run in range(start, start + count * LANES, 2 * step):
            for at in range(run, run + step, LANES):
                a, b = load(values, at), load(values, at + step)
                store(values, at, a + b)
                store(values, at + step, a - b)


@inlined
def _flip(job: Arrays, values: Floats, start: int, count: int) -> Extremes:
    """Give mixed values their signs."""
    least, greatest = floats(np.inf), floats(-np.inf)
    for k in range(count):
        value = load(values, start + k * LANES) * item(job.mixed_signs, k)
        store(values, start + k * LANES, value)
        least, greatest = simd.minimum(value, least), simd.maximum(value, greatest)
    return least, greatest


@apart
def take_inputs(job: Arrays, panel: Panel, plan: Plan, strips: int, group: int) -> None:
    """Fill `values` with a group's inputs, and find how each tile's are spread over the DAC's range."""
    size, tiles = (plan.inputs, 1) if plan.one_span else (plan.width, plan.column_blocks)
    taps = group * plan.inputs
    for strip in range(strips):
        ahead = item(panel.ahead, strip)
        if group + 1 < plan.groups:
            ahead = item(job.taps, taps + plan.inputs) - item(job.taps, taps)
        for tile in range(tiles):
            start, count = (strip * plan.inputs + tile * size) * LANES, min(size, plan.inputs - tile * size)
            least, greatest = _fetch(job, panel, plan, strip, start, taps + tile * size, count, ahead)
            if plan.mix > 1:
                _mix(panel.values, start, count, plan.mix)
                least, greatest = _flip(job, panel.values, start, count)
            for column in range(tile, plan.column_blocks if plan.one_span else tile + 1):
                store(panel.zeros, (strip * plan.column_blocks + column) * LANES, least)
                store(panel.slopes, (strip * plan.column_blocks + column) * LANES, greatest)
    for at in range(0, strips * plan.column_blocks * LANES, LANES):
        zero, span, inverse, offset = floats(0.0), floats(1.0), floats(1.0), floats(0.0)
        if plan.mix:
            zero, span, inverse, offset = bounds(load(panel.zeros, at), load(panel.slopes, at), plan)
        store(panel.zeros, at, zero)
        store(panel.slopes, at, inverse * plan.input_gain)
        store(panel.spans, at, span)
        store(panel.offsets, at, offset)
