"""The tiled multiply on a GPU. `kernels/reference.py` says what it computes, down to each draw of noise.

`encode` turns some of the vectors into light once, in a buffer of bounded size, and `detect` sends that
light through every tile. Where blocks are scaled, torch first turns those vectors into levels.
"""

import functools

import torch
import triton.language as tl
from torch import Tensor

from photonsim.devices.converter import adc_steps, dac_steps
from photonsim.kernels import gpu, lasers
from photonsim.kernels.gpu.light import encode
from photonsim.kernels.gpu.tiles import detect
from photonsim.kernels.job import Optics, Reading, Scaling, Windows
from photonsim.kernels.taps import SHARP, Taps
from photonsim.kernels.transfers import uploaded

_VECTORS, _PAIRS = 64, 16  # of a program of `detect`: so few that three programs share the registers
_ENCODED = 1024  # values that a program of `encode` holds at once
_INPUTS_A_RUN = 256  # that such a program takes in all, for each vector
_REGISTERS = 168  # for a thread of either; left to choose, the assembler may take fewer and spill
_MOST_REGISTERS = 255  # which scaled blocks need on wide tiles, so that only two programs share them
_CHANNELS = 16, 32  # the least inputs that `tl.dot` takes, and the most that it is given
_LEAST_BUFFER = 1 << 21  # values of light
_FEW_FOR_INT32 = 1 << 30  # cells, or values of light; 64-bit offsets take more registers


def _power_of_two(count: int, least: int, most: int) -> int:
    return min(max(1 << (count - 1).bit_length(), least), most)


@functools.lru_cache(maxsize=1024)
def _weights_on(weights: tuple[float, ...], device: torch.device) -> Tensor:
    return uploaded(torch.tensor(weights, dtype=torch.float32, device="cpu"), device)


def _arguments(taps: Taps, device: torch.device) -> tuple[Tensor, int, int]:
    return _weights_on(taps.weights, device), taps.first, len(taps.weights)


def multiply(
    windows: Windows, optics: Optics, scaling: Scaling, key: int, onto: Tensor | None = None
) -> Reading:
    groups, row_blocks, columns, height, width = optics.tiles.shape
    samples, count, spots, block = len(windows.source), windows.count, len(windows.places), scaling.block
    inputs, outputs, device = windows.taps.shape[1], scaling.gain.shape[1], windows.source.device
    cores, _, knots = optics.modulation.shape
    beams_a_group, blocks_a_beam = (1, row_blocks) if optics.shared_light else (row_blocks, 1)
    last_rows = min(height, outputs - (blocks_a_beam - 1) * height)
    pairs = (blocks_a_beam - 1) * ((height + 1) // 2) + (last_rows + 1) // 2

    out = windows.source.new_empty(samples, groups * outputs, spots) if onto is None else onto
    clips = torch.zeros(2, dtype=torch.int64, device=device)
    room = max(_LEAST_BUFFER, (windows.source.numel() + out.numel()) // 4) // (columns * (width + 1))
    all_beams = groups * beams_a_group
    most_vectors = min(count, max(1, room // all_beams // _VECTORS) * _VECTORS)
    most_beams = min(all_beams, max(1, room // most_vectors))
    light, power = (out.new_empty(most_beams * most_vectors * columns * size) for size in (width, 1))

    modulation = optics.modulation.contiguous() if knots else out
    of_tiles = [tensor.contiguous() for tensor in (*optics[:3], scaling.gain, scaling.bias)]
    of_laser = float(optics.rin), float(optics.idle_light)
    dark = optics.dark if isinstance(optics.dark, Tensor) else float(optics.dark)
    steps = adc_steps(scaling.adc_bits) if scaling.adc_bits else 0
    codes = steps / scaling.adc_range if steps else 1.0
    channels, columns_a_run = _power_of_two(width, 4, _CHANNELS[1]), max(1, _INPUTS_A_RUN // width)
    index = tl.int32 if max(optics.tiles.numel(), light.numel()) < _FEW_FOR_INT32 else tl.int64
    lanes, pairs_a_run = _ENCODED // channels, _power_of_two(pairs, 8, _PAIRS)

    of_light, of_noise, stride, equalizer = scaling.blur
    assert equalizer == SHARP, "each of its taps is a pass"
    noise, coloured = (*_arguments(of_noise, device), stride), len(of_noise.weights) > 1
    folded, reused = lasers.folded(optics, scaling), lasers.reused(optics, scaling)

    sent, spans, tile_gains, scales = windows, out, out if block is None else block.gain.contiguous(), []
    for first_vector in range(0, count, most_vectors):
        vectors = min(most_vectors, count - first_vector)
        first_held = max(0, first_vector - of_light.before)
        if block is not None:
            stop = min(count, first_vector + vectors + of_light.after)
            levels, *figures = block.blocks.spread(windows.unfolded(first_held, stop))
            scales.append([figure.narrow(0, first_vector - first_held, vectors) for figure in figures])
            sent, spans = Windows.of(levels), scales[-1][0].permute(1, 2, 0).contiguous()
        for first_beam in range(0, all_beams, most_beams):
            beams = min(most_beams, all_beams - first_beam)
            part = key, first_vector, vectors, first_beam, beams_a_group, blocks_a_beam, spots
            gpu.launch(
                encode, beams * -(-vectors // lanes) * -(-columns // columns_a_run),
                light, power, clips, *(tensor.contiguous() for tensor in sent), modulation, *of_tiles[:2],
                float(scaling.input_gain), codes, *of_laser,
                *part, sent.source.shape[1], inputs, columns, cores,
                first_held, count, *_arguments(of_light, device), *noise,
                BLURS=of_light != SHARP, COLOURED=coloured,
                WIDTH=width, KNOTS=knots, COHERENT=scaling.coherent,
                DAC_STEPS=dac_steps(scaling.dac_bits, scaling.coherent) if scaling.dac_bits else 0,
                SATURATES=scaling.saturates, RIN=optics.rin > 0 and not folded, REUSED=reused,
                FOLDED=height if folded else 0, UNFOLDED=block is not None, ALONG=int(len(sent.places) == 1),
                VECTORS=lanes, CHANNELS=channels, COLUMNS=columns_a_run, maxnreg=_REGISTERS,
            )  # fmt: skip
            gpu.launch(
                detect, beams * -(-vectors // _VECTORS) * -(-pairs // pairs_a_run),
                out, light, power, clips, *of_tiles, spans, tile_gains, codes, dark,
                int(onto is not None), *part, groups, outputs, columns, pairs, *noise, COLOURED=coloured,
                HEIGHT=height, WIDTH=width, ADC_STEPS=steps, DENSE=spots == 1,
                BY_TILE=scaling.by_tile, SCALED=block is not None, BY_ROW=isinstance(dark, Tensor),
                FOLDED=folded, INDEX=index,
                VECTORS=_VECTORS, PAIRS=pairs_a_run, CHANNELS=_power_of_two(width, *_CHANNELS),
                maxnreg=_MOST_REGISTERS if block is not None and width > _CHANNELS[0] else _REGISTERS,
            )  # fmt: skip
    if block is not None:
        offsets = block.offsets(*map(torch.cat, zip(*scales, strict=True))).flatten(2)[..., :outputs]
        out.view(samples, groups, outputs, spots).addcmul_(
            offsets.unflatten(0, (samples, spots)).movedim(1, -1), scaling.gain[..., None]
        )
    return Reading(out, *clips.unbind())
