"""Sums and extremes along the rows of a tensor: in plain torch, and fused for the CPU."""

import numpy as np
import torch
from torch import Tensor

from photonsim.kernels import simd, threads
from photonsim.kernels.shares import kernel_as_written
from photonsim.kernels.simd import LANES, Floats, Vec, inlined, load, load_some

_S1, _S2, _S4, _S8, _S16 = map(simd.swapped, (1, 2, 4, 8, 16))


@inlined
def fetch_ahead(values: Floats, at: int) -> None:
    """Ask for the vector that a run through `values` will come to a page later."""
    for line in range(0, LANES, 16):
        simd.prefetch(values, at + 1024 + line)


@inlined
def largest(x: Vec, size: int) -> Vec:
    """Each lane takes the largest in its run of `size`, a power of two."""
    x = simd.maximum(x, _S1(x)) if size > 1 else x
    x = simd.maximum(x, _S2(x)) if size > 2 else x
    x = simd.maximum(x, _S4(x)) if size > 4 else x
    x = simd.maximum(x, _S8(x)) if size > 8 else x
    return simd.maximum(x, _S16(x)) if min(size, LANES) > 16 else x


@inlined
def total(x: Vec) -> Vec:
    """Each lane takes the sum of all."""
    x = x + _S1(x)
    x = x + _S2(x)
    x = x + _S4(x)
    x = x + _S8(x)
    return x + _S16(x) if LANES > 16 else x


@inlined
def magnitude(x: Vec) -> Vec:
    """NaN counts as infinite."""
    return simd.minimum(simd.absolute(x), np.inf)


@threads.Launcher
@kernel_as_written
def _extremes(share: int, shares: int, rows: Floats, least: Floats, peaks: Floats) -> None:
    count, size = rows.shape
    for row in range(count * share // shares, count * (share + 1) // shares):
        whole = size - size % LANES
        last = load_some(rows, row * size + whole, size - whole)
        low, high = simd.minimum(last, 0.0), magnitude(last)
        for at in range(row * size, row * size + whole, LANES):
            x = load(rows, at)
            low, high = simd.minimum(x, low), simd.maximum(magnitude(x), high)
        simd.store_some(least, row, largest(low * -1.0, LANES) * -1.0, 1)
        simd.store_some(peaks, row, largest(high, LANES), 1)


def extremes(rows: Tensor) -> tuple[Floats, Floats] | tuple[Tensor, Tensor]:
    """Of each row of a contiguous matrix: its least value or 0, and its largest magnitude.

    The second is not finite unless all the values are.
    """
    if not threads.takes(rows):
        least = rows.amin(1).clamp_(max=0)
        return least, torch.maximum(rows.amax(1), -least)
    array = rows.numpy()
    found = np.empty(len(array), np.float32), np.empty(len(array), np.float32)
    _extremes(threads.threads_for(array.size), array, *found)
    return found
