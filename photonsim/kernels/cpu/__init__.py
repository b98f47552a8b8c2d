"""The tiled multiply, fused for the CPU: choosing a kernel and sharing out its work.

`reference.py` says what it computes.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from torch import Tensor

from photonsim.devices.converter import adc_steps, dac_steps
from photonsim.kernels import lasers, replay, threads
from photonsim.kernels.blocks import flat_signs
from photonsim.kernels.cpu import narrow, wide
from photonsim.kernels.cpu.plan import Arrays, Plan
from photonsim.kernels.job import BlockScaling, Optics, Reading, Scaling, Windows
from photonsim.kernels.simd import LANES
from photonsim.kernels.taps import SHARP

_FEW = LANES // 4  # vectors, up to which taking one at a time is faster
_PANEL_FLOATS = 48_000  # light held at once: well inside a core's second-level cache
_MAX_STRIPS = 16
_DRAWN = 64  # values for each lane that are drawn at once, where tiles are smaller
_UNUSED = np.empty(0, np.float32)
_SOURCE, _OUT, _CLIPS = map(Arrays._fields.index, ("source", "out", "clips"))
_KEY, _ADDS = map(Plan._fields.index, ("key", "adds"))

Multiply = Callable[[Tensor, int, Tensor | None], Reading]
"""Of a source and a key. Given the output of an earlier pass, it adds this one's to that in place."""


def _vectors_at_once(count: int, floats_each: int, shares: int, spare: int) -> int:
    """In panels of even size: whole strips, less the `spare` lanes, which take an eighth of them at most."""
    most = min(_MAX_STRIPS, _PANEL_FLOATS // (floats_each * LANES), -(-count // LANES) // shares)
    panels = max(1, -(-count // (max(1, most, -(-8 * spare // LANES)) * LANES - spare)))
    return max(1, -(-(-(-count // panels) + spare) // LANES)) * LANES - spare


def equalizes(windows: Windows, scaling: Scaling) -> bool:
    """Whether the kernel for this pass can take an equalizer."""
    return scaling.by_tile and windows.count > _FEW


def with_blocks(plan: Plan, block: BlockScaling | None) -> tuple[Plan, dict[str, Any]]:
    """The plan for scaled blocks, and the fields of `Arrays` that they fill."""
    names = "input_gains", "input_shifts", "mixed_signs", "tile_gains", "tile_sums"
    if block is None:
        return plan, dict.fromkeys(names, _UNUSED)
    gain, shift, mix, _, by_tile, floating, signed = block.blocks
    plan = plan._replace(
        mix=mix, one_span=not by_tile, floating=floating, signed=signed,
        of_origin=float(block.of_origin), of_span=float(block.of_span),
    )  # fmt: skip
    tensors = gain, shift, flat_signs(mix, plan.inputs, gain.device), block.gain, block.sums
    return plan, {name: replay.flat(tensor) for name, tensor in zip(names, tensors, strict=True)}


def prepared(windows: Windows, optics: Optics, scaling: Scaling) -> Multiply:
    """`reference.multiply` for any source of this shape. It sees later changes of the other tensors."""
    groups, row_blocks, column_blocks, height, width = optics.tiles.shape
    (samples, features), (spots,) = windows.source.shape, windows.places.shape
    count, inputs, outputs = samples * spots, windows.taps.shape[1], scaling.gain.shape[1]
    (cores, _, knots), (light, noise, stride, equalizer) = optics.modulation.shape, scaling.blur
    assert equalizer == SHARP or equalizes(windows, scaling), "each of its taps is a pass"
    light, noise = light.shifted(equalizer.first), noise.shifted(equalizer.first * stride)

    kernel = narrow if count <= _FEW else wide
    shares = threads.threads_for(count * groups * inputs * (outputs + 32))
    slides = stride == 1 and len(noise.weights) > 1 and equalizes(windows, scaling)
    spare = len(equalizer.weights) - 1 + slides * (len(noise.weights) - 1)
    at_once = (
        1 if kernel is narrow else _vectors_at_once(count, inputs * (2 - optics.shared_light), shares, spare)
    )
    panels = -(-count // at_once)
    runs = shares if panels % shares and panels < 4 * shares else 1
    steps = adc_steps(scaling.adc_bits) if scaling.adc_bits else 0
    codes = steps / scaling.adc_range if steps else 1.0
    folded, drawn = lasers.folded(optics, scaling), _DRAWN if scaling.by_tile else 2 * _DRAWN
    each = 2 if folded else max(min(height, outputs), min(width, inputs))
    tiles_at_once = 1 if spare else min(column_blocks, max(1, drawn // max(height, width)))
    strips = -(-(at_once + spare) // LANES)
    top_level = 1.0 if scaling.saturates else math.inf
    plan = Plan(
        count, features, groups, inputs, outputs, row_blocks, column_blocks, height, width, cores, knots,
        vectors_at_once=at_once,
        lanes=strips * LANES,
        blocks_at_once=-(-groups * row_blocks // runs),
        tiles_at_once=tiles_at_once,
        strips_at_once=strips if spare else min(strips, max(1, drawn // (tiles_at_once * each))),
        shared_light=optics.shared_light,
        adds=False,
        key=0,
        input_gain=float(scaling.input_gain),
        least_level=-top_level if scaling.coherent else 0.0,
        top_level=top_level,
        may_clip=scaling.saturates and (scaling.block is None or abs(scaling.input_gain) > 1),
        dac_steps=float(dac_steps(scaling.dac_bits, scaling.coherent) if scaling.dac_bits else 0),
        adc_steps=float(steps),
        codes=codes,
        rin=0.0 if folded else optics.rin,
        folded_rin=optics.rin if folded else 0.0,
        reuses_rin=lasers.reused(optics, scaling),
        idle_light=optics.idle_light * codes ** (1 + scaling.coherent),
        by_tile=scaling.by_tile,
        coherent=scaling.coherent,
        blurs=light != SHARP,
        first_light_lag=light.first,
        first_noise_lag=noise.first,
        stride=stride,
        slides=slides,
        own_reading=min(equalizer.before, len(equalizer.weights) - 1),
    )  # fmt: skip
    plan, of_blocks = with_blocks(plan, scaling.block)
    of_optics = optics.tiles, optics.shot, optics.idle_current, optics.modulation
    flat = [replay.flat(tensor) for tensor in (*windows[1:], *of_optics, scaling.gain, scaling.bias)]
    of_blur = (np.array(taps.weights, np.float32) for taps in (light, noise, equalizer))
    dark = np.full(height, optics.dark * codes**2, np.float32)
    constants = [_UNUSED, *flat, *of_blocks.values(), *of_blur, dark, _UNUSED, _UNUSED]
    run, shape = threads.Launcher(kernel.multiply), (samples, groups * outputs, spots)

    def multiply(source: Tensor, key: int, onto: Tensor | None) -> Reading:
        out, clips = source.new_empty(*shape) if onto is None else onto, np.zeros(2 * shares, np.int64)
        arrays, scalars = list(constants), list(plan)  # several times quicker than `_replace`
        arrays[_SOURCE], arrays[_OUT], arrays[_CLIPS] = source.numpy().ravel(), out.numpy().ravel(), clips
        scalars[_KEY], scalars[_ADDS] = key, onto is not None
        run(shares, Arrays._make(arrays), Plan._make(scalars))
        counts = clips.tolist()
        return Reading(out, sum(counts[0::2]), sum(counts[1::2]))

    return multiply


def multiply(
    windows: Windows, optics: Optics, scaling: Scaling, key: int, onto: Tensor | None = None
) -> Reading:
    return prepared(windows, optics, scaling)(windows.source, key, onto)
