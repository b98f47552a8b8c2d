"""The mean level of each input in a pass, which heats its rings, and the weights that it leaves.

Each is in plain torch, and fused for the CPU.
"""

import functools
import math
import threading
import weakref
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

from photonsim.kernels import replay, simd, threads
from photonsim.kernels.cpu import with_blocks
from photonsim.kernels.cpu.plan import Arrays, Plan
from photonsim.kernels.cpu.row import fetch, new_row
from photonsim.kernels.job import Scaling, Windows
from photonsim.kernels.shares import shared_kernel
from photonsim.kernels.simd import LANES, Floats, Ints, item, load, load_some, store
from photonsim.kernels.transfers import uploaded

_rooms = weakref.WeakValueDictionary[tuple[int, int], Floats]()  # by thread and size
_NO_PLAN = Plan._make(kind() for kind in Plan.__annotations__.values())
_NO_ARRAYS = Arrays._make(
    np.empty(0, np.int64 if kind == Ints else np.float32) for kind in Arrays.__annotations__.values()
)


@functools.lru_cache(maxsize=256)
@torch.inference_mode(False)
def sampled(count: int, most: int, device: torch.device) -> Tensor:
    """All of `count` vectors, or `most` by steps of the golden ratio, which follow no period of the data."""
    chosen = torch.arange(min(count, most), device="cpu")
    if count > most:
        chosen = (chosen.double() * (math.sqrt(5) - 1) / 2 % 1 * count).long()
    return uploaded(chosen, device)


def reference_light(windows: Windows, scaling: Scaling, chosen: Tensor, width: int, floor: float) -> Tensor:
    """Over its peak, with the shape (groups, column blocks, width). NaN and unused channels are dark."""
    vectors = windows.vectors(chosen, windows.taps)
    if scaling.block is not None:
        vectors = scaling.block.blocks.spread(vectors).levels
    levels = (vectors * scaling.input_gain).clamp_(0, 1).nan_to_num_().mean(0)
    light = pad(levels, (0, -levels.shape[-1] % width)).mul_(1 - floor).add_(floor)
    return light.view(len(light), -1, width)


@threads.Launcher
@shared_kernel
def _mean_light(share: int, shares: int, job: Arrays, plan: Plan, chosen: Ints, floor: float) -> None:
    row, sums, each = new_row(plan), simd.workspace(plan.inputs // LANES + 1), len(job.out) // plan.groups
    job.out[:] = floor
    for group in range(plan.groups):
        sums[:] = 0
        for vector in chosen:
            fetch(job, row, plan, vector, group)
            for k in range(0, plan.inputs, LANES):
                store(sums, k, load(sums, k) + simd.maximum(load(row.levels, k), 0.0))
        for k in range(plan.inputs):
            job.out[group * each + k] += sums[k] * (1 - floor) / len(chosen)


def mean_light(
    windows: Windows, scaling: Scaling, chosen: Tensor, width: int, floor: float, source: Callable[[], Tensor]
) -> Tensor:
    """On the CPU it can be recorded, and a replay takes the windows' source from `source`."""
    if not threads.takes(windows.source):
        return reference_light(windows, scaling, chosen, width, floor)
    groups, inputs = windows.taps.shape
    light, columns = np.empty((groups, -(-inputs // width), width), np.float32), -(-inputs // width)
    places, taps, vectors = (tensor.numpy().ravel() for tensor in (*windows[1:], chosen))
    plan = _NO_PLAN._replace(
        features=windows.source.shape[1], groups=groups, inputs=inputs, column_blocks=columns, width=width,
        input_gain=float(scaling.input_gain), top_level=1.0,
    )  # fmt: skip
    plan, of_blocks = with_blocks(plan, scaling.block)
    job = _NO_ARRAYS._replace(places=places, taps=taps, out=light.ravel(), **of_blocks)
    replay.repeated(
        lambda: _mean_light(1, job._replace(source=source().numpy().ravel()), plan, vectors, float(floor))
    )
    return torch.from_numpy(light)


@shared_kernel
def _interpolate(
    share: int, shares: int, usual: NDArray[np.int16], per_light: NDArray[np.int8], steps: Floats,
    light: Floats, expected: float, out: Floats,
) -> None:  # fmt: skip
    (groups, columns, width), (tiles, cells) = light.shape, out.shape
    excess = np.empty((columns, cells), np.float32)
    for group in range(groups):
        for column in range(columns):
            for k in range(width):
                excess[column, k] = light[group, column, k] - expected
            for start in range(width, cells, width):
                for k in range(0, width, LANES):
                    given = load_some(excess, column * cells + k, width - k)
                    simd.store_some(excess, column * cells + start + k, given, width - k)
        for first in range(tiles // groups * group, tiles // groups * (group + 1), columns):
            for column in range(columns):
                tile = first + column
                of_usual, of_slope = item(steps, 2 * tile), item(steps, 2 * tile + 1)
                for k in range(cells):
                    weight, slope = (
                        np.float32(item(usual, tile * cells + k)),
                        np.float32(item(per_light, tile * cells + k)),
                    )
                    out[np.uint64(tile), k] = weight * of_usual + slope * of_slope * item(
                        excess, column * cells + k
                    )


class Linearized(NamedTuple):
    """Weights that follow their channel's mean light along a line, in three bytes each.

    Each tile has steps of its own. A weight is kept to 1/65,534 of the tile's largest, and a slope to 1/254.
    """

    usual: Tensor  # (turns, cores, height, width): in the expected light
    per_light: Tensor
    steps: Tensor  # (turns, cores, 2): of each of those two

    @classmethod
    def of(cls, usual: Tensor, per_light: Tensor) -> "Linearized":
        """The arguments are lost."""
        codes, steps = [], []
        for values, dtype in (usual, torch.int16), (per_light, torch.int8):
            peaks = torch.maximum(values.amax((2, 3)), values.amin((2, 3)).neg_())
            steps.append(peaks.div_(torch.iinfo(dtype).max).clamp_(min=1e-30))
            codes.append(values.div_(steps[-1][..., None, None]).round_().to(dtype))
        return cls(codes[0], codes[1], torch.stack(steps, -1))

    def at(self, light: Tensor, expected: float, row_blocks: int, room: int = 0) -> Tensor:
        """`Optics.tiles` in a `mean_light`. On the CPU it can be recorded.

        A thread's recordings then share one `room` for so many cells, and each overwrites the one before.
        """
        (groups, columns, _), (height, width) = light.shape, self.usual.shape[2:]
        blocks, count = (groups, row_blocks, columns), groups * row_blocks * columns
        if not threads.takes(light):
            usual, per_light, steps = (x.flatten(0, 1)[:count].unflatten(0, blocks) for x in self)
            excess = (light - expected)[:, None, :, None] * steps[..., 1, None, None]
            return torch.mul(per_light, excess).addcmul_(usual, steps[..., 0, None, None])
        size = count * height * width
        memory = np.empty(max(size, room) if replay.in_progress() else size, np.float32)
        if replay.in_progress():
            memory = _rooms.setdefault((threading.get_ident(), len(memory)), memory)
        arrays, out = (x.numpy() for x in (*self, light)), memory[:size].reshape(count, -1)
        replay.launch(_interpolate, 0, *arrays, float(expected), out)
        return torch.from_numpy(out.reshape(*blocks, height, width))
