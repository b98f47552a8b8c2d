"""The second half of the tiled multiply: light through the tiles, then noise and the ADC, in registers."""

import triton
import triton.language as tl

from photonsim.kernels.gpu.noise import at_least, at_most, draw, filtered_draw, rounded, sample_keys


@triton.jit
def _split(x):
    """The nearest value that tf32 holds, and the rest."""
    high = ((x.to(tl.uint32, bitcast=True) + 0x1000) & 0xFFFFE000).to(tl.float32, bitcast=True)
    return high, x - high


@triton.jit
def _add_product(sums, light, weights):
    """tf32x3, whose three products are nearly one in float32. Triton's own takes more registers."""
    light_high, light_low = _split(light)
    weights_high, weights_low = _split(weights)
    sums = tl.dot(light_low, weights_high, sums, input_precision="tf32")
    sums = tl.dot(light_high, weights_low, sums, input_precision="tf32")
    return tl.dot(light_high, weights_high, sums, input_precision="tf32")


@triton.jit
def _noisy(current, variance, noise, counters, COLOURED: tl.constexpr):
    """Two neighbouring rows share a counter."""
    first_key, second_key, key, instant, weights, lags = noise
    if COLOURED:
        sine, cosine = filtered_draw(key, instant, counters, weights, lags)
        return current + tl.sqrt(variance) * tl.interleave(sine, cosine)
    squared, sine, cosine = draw(first_key, second_key, counters)
    return current + tl.sqrt(tl.interleave(squared, squared) * variance) * tl.interleave(sine, cosine)


@triton.jit
def _converted(current, ADC_STEPS: tl.constexpr):
    if ADC_STEPS == 1:  # a comparator
        return rounded(at_most(at_least(current - 0.5, -1.0), 0.0), ADC_STEPS) + 0.5
    return rounded(at_most(at_least(current, -1.0 * ADC_STEPS), ADC_STEPS - 1.0), ADC_STEPS)


@triton.jit(
    do_not_specialize=[
        "key", "adds", "first_vector", "vectors", "first_beam", "beams_a_group", "blocks_a_beam", "spots",
        "groups", "outputs", "columns", "pairs", "first_noise_lag", "noise_lags", "stride",
    ]
)  # fmt: skip
def detect(
    out, light, power, clips, tiles, shot, idle, gains, biases,
    spans,  # (groups, columns, vectors), where blocks are SCALED
    tile_gains, codes,
    dark,  # a number, or if BY_ROW one for each row of a tile
    adds,  # to what `out` holds
    key: tl.int64, first_vector: tl.int64, vectors, first_beam, beams_a_group, blocks_a_beam, spots,
    groups, outputs, columns,
    pairs,  # of rows, in a beam
    noise_weights, first_noise_lag, noise_lags, stride, COLOURED: tl.constexpr,  # as for `encode`
    HEIGHT: tl.constexpr, WIDTH: tl.constexpr, ADC_STEPS: tl.constexpr, DENSE: tl.constexpr,
    BY_TILE: tl.constexpr, SCALED: tl.constexpr, BY_ROW: tl.constexpr,
    FOLDED: tl.constexpr,  # whether `power` holds variances
    INDEX: tl.constexpr,  # a type that can number the cells of `tiles` and the values of `light`
    VECTORS: tl.constexpr, PAIRS: tl.constexpr, CHANNELS: tl.constexpr,
):  # fmt: skip
    """A program takes VECTORS vectors through PAIRS pairs of rows, which may lie in several row blocks."""
    IN_A_TILE: tl.constexpr = (HEIGHT + 1) // 2
    PARTS: tl.constexpr = (WIDTH + CHANNELS - 1) // CHANNELS
    program, runs, strips = tl.program_id(0), tl.cdiv(pairs, PAIRS), tl.cdiv(vectors, VECTORS)
    run, strip, slot = program % runs, program // runs % strips, (program // runs // strips).to(INDEX)
    beam = first_beam + slot

    # Spare lanes and rows repeat a real one, so that the loop's loads need no mask for them.
    lane = strip * VECTORS + tl.arange(0, VECTORS)[:, None]
    real_lanes, lane = lane < vectors, tl.minimum(lane, vectors - 1)
    place = run * 2 * PAIRS + tl.arange(0, 2 * PAIRS)[None, :]
    row = place % (2 * IN_A_TILE)
    output = (
        (beam % beams_a_group * blocks_a_beam).to(tl.int32) * HEIGHT + place // (2 * IN_A_TILE) * HEIGHT + row
    )
    real_rows = (place < 2 * pairs) & (row < HEIGHT) & (output < outputs)
    block = beam * blocks_a_beam + tl.where(real_rows, place // (2 * IN_A_TILE), 0)
    row = tl.where(real_rows, row, 0)
    pair = run * PAIRS + tl.arange(0, PAIRS)[None, :]
    pair_block = beam * blocks_a_beam + pair // IN_A_TILE
    counters = 2 * (pair_block * (columns if BY_TILE else 1) * IN_A_TILE + pair % IN_A_TILE).to(tl.uint32) + 1

    instant = (first_vector + lane) * stride + first_noise_lag
    first_key, second_key = sample_keys(key, instant)
    noise = first_key, second_key, key, instant, noise_weights, noise_lags
    unlit = (tl.load(dark + row) if BY_ROW else dark) * codes * codes
    limit = tl.where(real_rows, 1.0 * ADC_STEPS, float("inf"))
    spans += (beam // beams_a_group).to(INDEX) * columns * vectors
    lanes, rows = (slot * vectors + lane) * columns, block * columns * HEIGHT + row

    # The last tile goes first, as the light of its idle channels is then what the currents start from.
    current = tl.zeros((VECTORS, 2 * PAIRS), tl.float32) + tl.load(idle + (block * HEIGHT + row)) * codes
    sums = tl.zeros_like(current)  # of codes if BY_TILE, and else of variances
    clipped = tl.zeros((VECTORS, 1), tl.int32)
    for step in tl.range(columns * PARTS, num_stages=3):
        column = (columns - 1 - step // PARTS).to(INDEX)
        channel = step % PARTS * CHANNELS + tl.arange(0, CHANNELS)
        used, here = (channel < WIDTH) | (WIDTH % CHANNELS == 0), rows + column * HEIGHT
        levels = tl.load(light + ((lanes + column) * WIDTH + channel[None, :]), used[None, :], 0.0)
        weights = tl.load(tiles + (here * WIDTH + channel[:, None]), used[:, None], 0.0)
        total = tl.load(power + ((slot * columns + column) * vectors + lane))
        slope = tl.full(here.shape, 1.0, tl.float32) if FOLDED else tl.load(shot + here)
        current = _add_product(current, levels, weights)
        if PARTS == 1 or step % PARTS == PARTS - 1:
            if BY_TILE:
                counter = counters + (2 * IN_A_TILE * column).to(tl.uint32)
                current = _noisy(current, slope * total + unlit, noise, counter, COLOURED)
                if ADC_STEPS:
                    clipped += tl.sum((tl.abs(current) > limit).to(tl.int32), 1, keep_dims=True)
                    current = _converted(current, ADC_STEPS)
                if SCALED:
                    current = (
                        current * tl.load(spans + (column * vectors + lane)) * tl.load(tile_gains + here)
                    )
                sums += current
                current = tl.zeros_like(current)
            else:
                sums += slope * total + unlit
    if ADC_STEPS:
        count = tl.sum(tl.where(real_lanes, clipped, 0))
        if count > 0:
            tl.atomic_add(clips + 1, count.to(tl.int64), sem="relaxed")
    if not BY_TILE:
        sums = _noisy(current, sums, noise, counters, COLOURED)
        if SCALED:
            sums *= tl.load(spans + lane)

    vector, neuron = first_vector + lane, (beam // beams_a_group).to(tl.int64) * outputs + output
    values = sums * (tl.load(gains + neuron, real_rows, 0.0) / codes)
    values += tl.load(biases + neuron, real_rows, 0.0)
    out += vector // spots * groups * outputs * spots + vector % spots
    targets, real = out + neuron * spots, real_lanes & real_rows
    if not DENSE:  # neighbours on axis 1 should be neighbours in memory
        values, targets, real = tl.trans(values), tl.trans(targets), tl.trans(real)
    if adds:
        tl.atomic_add(targets, values, real, sem="relaxed")
    else:
        tl.store(targets, values, real)
