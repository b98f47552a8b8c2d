"""The tiled multiply on a GPU. `kernels/reference.py` says what it computes, down to each draw of noise.

`encode` turns some of the vectors into light once, in a buffer of bounded size, and `detect` sends that
light through every tile. Both read the gain, the ADC's range and `signed` from the device.
"""

from itertools import product

import torch
import triton.language as tl

from photonsim.devices.converter import adc_steps, dac_steps
from photonsim.kernels import gpu, streams
from photonsim.kernels.gpu.light import encode
from photonsim.kernels.gpu.tiles import detect
from photonsim.kernels.job import Optics, Reading, Scaling, Windows
from photonsim.kernels.scalars import Scalar, held, maybe, placed

_VECTORS, _PAIRS = 64, 16  # of a program of `detect`: so few that three programs share the registers
_ENCODED = 1024  # values that a program of `encode` holds at once
_INPUTS_A_RUN = 256  # that such a program takes in all, for each vector
_REGISTERS = 168  # for a thread of either; left to choose, the assembler may take fewer and spill
_CHANNELS = 16, 32  # the least inputs that `tl.dot` takes, and the most that it is given
_LEAST_BUFFER = 1 << 21  # values of light
_FEW_FOR_INT32 = 1 << 30  # cells, or values of light; 64-bit offsets take more registers


def _power_of_two(count: int, least: int, most: int) -> int:
    return min(max(1 << (count - 1).bit_length(), least), most)


def multiply(windows: Windows, optics: Optics, scaling: Scaling, signed: Scalar, key: int) -> Reading:
    """As `kernels.passes.multiply`."""
    groups, row_blocks, columns, height, width = optics.tiles.shape
    (samples, features), count, spots = windows.source.shape, windows.count, len(windows.places)
    inputs, outputs, device = windows.taps.shape[1], scaling.gain.shape[1], windows.source.device
    cores, _, knots = optics.modulation.shape
    beams_a_group, blocks_a_beam = (1, row_blocks) if optics.shared_light else (row_blocks, 1)
    last_rows = min(height, outputs - (blocks_a_beam - 1) * height)
    pairs = (blocks_a_beam - 1) * ((height + 1) // 2) + (last_rows + 1) // 2

    out = windows.source.new_empty(samples, groups * outputs, spots)
    clips = torch.zeros(2, dtype=torch.int64, device=device)
    room = max(_LEAST_BUFFER, (windows.source.numel() + out.numel()) // 4) // (columns * (width + 1))
    all_beams = groups * beams_a_group
    most_vectors = min(count, max(1, room // all_beams // _VECTORS) * _VECTORS)
    most_beams = min(all_beams, max(1, room // most_vectors))
    light, power = (out.new_empty(most_beams * most_vectors * columns * size) for size in (width, 1))

    of_light = [tensor.contiguous() for tensor in (*windows, optics.modulation if knots else out)]
    of_tiles = [tensor.contiguous() for tensor in (*optics[:3], scaling.gain, scaling.bias)]
    input_gain, adc_range, flag = (placed(x, device) for x in (scaling.input_gain, scaling.adc_range, signed))
    of_laser = float(optics.rin), float(optics.idle_light)
    steps = adc_steps(scaling.adc_bits) if scaling.adc_bits else 0
    channels, columns_a_run = _power_of_two(width, 4, _CHANNELS[1]), max(1, _INPUTS_A_RUN // width)
    index = tl.int32 if max(optics.tiles.numel(), light.numel()) < _FEW_FOR_INT32 else tl.int64
    lanes, pairs_a_run = _ENCODED // channels, _power_of_two(pairs, 8, _PAIRS)

    keys = {sign: streams.key(key, name) for sign, name in ((1, "+"), (-1, "-"))}
    for sign, first_vector, first_beam in product(
        keys if maybe(signed) else [1], range(0, count, most_vectors), range(0, all_beams, most_beams)
    ):
        vectors, beams = min(most_vectors, count - first_vector), min(most_beams, all_beams - first_beam)
        part = keys[sign], sign, first_vector, vectors, first_beam, beams_a_group, blocks_a_beam, spots
        gpu.launch(
            encode, beams * -(-vectors // lanes) * -(-columns // columns_a_run),
            light, power, clips, *of_light, input_gain, adc_range, flag, *of_laser,
            *part, features, inputs, columns, cores,
            WIDTH=width, KNOTS=knots, DAC_STEPS=dac_steps(scaling.dac_bits) if scaling.dac_bits else 0,
            ADC_STEPS=steps, SATURATES=scaling.saturates, RIN=optics.rin > 0, ALONG=int(spots == 1),
            VECTORS=lanes, CHANNELS=channels, COLUMNS=columns_a_run, maxnreg=_REGISTERS,
        )  # fmt: skip
        gpu.launch(
            detect, beams * -(-vectors // _VECTORS) * -(-pairs // pairs_a_run),
            out, light, power, clips, *of_tiles, adc_range, flag, float(optics.dark),
            *part, groups, outputs, columns, pairs,
            HEIGHT=height, WIDTH=width, ADC_STEPS=steps, DENSE=spots == 1, INDEX=index,
            VECTORS=_VECTORS, PAIRS=pairs_a_run, CHANNELS=_power_of_two(width, *_CHANNELS),
            maxnreg=_REGISTERS,
        )  # fmt: skip
    return Reading(out, *map(held, clips.unbind()))
