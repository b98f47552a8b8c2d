"""The tiled multiply in plain torch. It defines what the fused kernel must do, and runs on any device."""

import torch
from torch import Tensor

from photonsim.devices import converter
from photonsim.kernels import lasers
from photonsim.kernels.gaussian import reference_normals, reference_signs
from photonsim.kernels.job import Optics, Reading, Scaling, Windows
from photonsim.kernels.taps import SHARP
from photonsim.kernels.transfers import Count, counted


def multiply(
    windows: Windows, optics: Optics, scaling: Scaling, key: int, onto: Tensor | None = None
) -> Reading:
    """With `onto`, the output of an earlier pass, this one's is added to it in place."""
    groups, row_blocks, column_blocks, height, width = optics.tiles.shape
    inputs, outputs = windows.taps.shape[1], scaling.gain.shape[1]
    cores, _, knots = optics.modulation.shape
    device, count, blur = windows.source.device, windows.count, scaling.blur
    assert blur.equalizer == SHARP, "each of its taps is a pass"
    folded, reused = lasers.folded(optics, scaling), lasers.reused(optics, scaling)

    def normals(stream: int, blocks: Tensor, size: int) -> Tensor:
        """`size` draws for each block and sample. RIN takes the even counters, and detectors the odd."""
        pairs = (size + 1) // 2
        counters = 2 * (blocks.reshape(-1, 1) * pairs + torch.arange(pairs, device=device)) + stream
        drawn = windows.source.new_zeros(count, 2 * counters.numel())
        for lag, weight in zip(blur.noise.lags, blur.noise.weights, strict=True):
            instants = range(lag, lag + count * blur.stride, blur.stride)
            drawn.add_(reference_normals(key, instants, counters.flatten()), alpha=weight)
        return drawn.view(count, *blocks.shape, 2 * pairs)[..., :size]

    def laser_noise(column: int) -> Tensor:
        """For each sample, source and channel of a tile. `lasers.py` says what is reused, and when."""
        if not reused:
            return normals(0, sources * column_blocks + column, width)
        first, start = blocks[:, :1], column * width
        drawn = normals(0, first * column_blocks + (column + blocks - first) % column_blocks, width)
        words = torch.arange(start // 32, (start + width + 31) // 32, device=device)
        counters = 2 * (blocks[..., None] * column_blocks * ((width + 1) // 2) + words)
        instants = range(blur.noise.first, blur.noise.first + count * blur.stride, blur.stride)
        signs = reference_signs(key, instants, counters.flatten()).view(count, *blocks.shape, 32 * len(words))
        signs[:, :, 0] = 1
        return drawn * signs[..., start % 32 : start % 32 + width]

    def modulated(level: Tensor, tile: Tensor) -> Tensor:
        if not knots:
            return level
        share = (level + 1) / 2 if scaling.coherent else level
        knot = (share.nan_to_num().clamp(0, 1) * (knots - 1)).round().long()
        channels = torch.arange(level.shape[-1], device=device)
        return level + optics.modulation[tile[..., None] % cores, channels, knot]

    # Axes below: sample, group, row block, and a tile's inputs or outputs.
    blocks = torch.arange(groups * row_blocks, device=device).view(groups, row_blocks)
    sources = blocks[:, :1] if optics.shared_light else blocks
    real = torch.arange(row_blocks * height, device=device).view(row_blocks, height) < outputs
    total = variance = windows.source.new_zeros(count, groups, row_blocks, height)
    clipped_inputs: Count = 0
    clipped_sums: Count = 0
    block, sent = scaling.block, windows
    if block is not None:
        spread = block.blocks.spread(windows.unfolded())
        sent, spans = Windows.of(spread.levels), spread.spans[:, :, None, :, None]
    for column in range(column_blocks):
        taps = sent.taps[:, None, column * width : (column + 1) * width]
        used, tile, source_tile = (
            taps.shape[-1],
            blocks * column_blocks + column,
            sources * column_blocks + column,
        )
        level, clipped = scaling.levels(sent.vectors(torch.arange(count, device=device), taps))
        clipped_inputs += clipped
        light = blur.light(modulated(level, source_tile), modulated(level.new_zeros(used), source_tile))
        if not folded:
            flicker = laser_noise(column)[..., : 1 if scaling.coherent else used]
            light = light * (1 + optics.rin**0.5 * flicker).clamp(min=0)

        weights = optics.tiles[:, :, column, :, :used]
        current = torch.einsum("sgri,groi->sgro", light.expand(-1, -1, row_blocks, -1), weights)
        power = (light.square() if scaling.coherent else light).sum(-1, keepdim=True)
        if (column + 1) * width >= inputs:
            current, power = current + optics.idle_current, power + optics.idle_light
        tile_variance = optics.dark + optics.shot[:, :, column] * power.clamp(min=0)  # taps may undershoot
        if folded:
            tile_variance += optics.rin * torch.einsum("sgri,groi->sgro", light.square(), weights.square())
        if scaling.by_tile:
            current = current + tile_variance.sqrt() * normals(1, tile, height)
            if scaling.adc_bits:
                clipped_sums += counted((current.abs() > scaling.adc_range) & real)
                current = converter.adc(signal=current, full_scale=scaling.adc_range, bits=scaling.adc_bits)
            if block is not None:
                current = current * spans[:, :, :, column] * block.gain[:, :, column]
        total, variance = total + current, variance + tile_variance
    if not scaling.by_tile:
        total = total + variance.sqrt() * normals(1, blocks, height)
        total = total if block is None else total * spans[:, :, :, 0]

    output = scaling.output(
        total if block is None else total + block.offsets(spread.spans, spread.origins), windows
    )
    return Reading(output if onto is None else onto.add_(output), clipped_inputs, clipped_sums)
