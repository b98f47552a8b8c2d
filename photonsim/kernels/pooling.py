"""Pooling over 2×2 pixels on the CPU, with torch's own results.

Torch pools one value at a time, which in a small CNN can take as long as all of the chip's multiplies.
"""

from torch import Tensor

from photonsim.kernels import simd, threads
from photonsim.kernels.shares import kernel_as_written
from photonsim.kernels.simd import LANES, Floats, Vec, as_floats, as_words, inlined, load_some


@inlined
def _pairs(pixels: Floats, start: int, count: int) -> tuple[Vec, Vec]:
    """The left and the right pixel of `count` pairs."""
    low, high = load_some(pixels, start, 2 * count), load_some(pixels, start + LANES, 2 * count - LANES)
    return simd.evens(low, high), simd.odds(low, high)


@inlined
def _larger(a: Vec, b: Vec) -> Vec:
    """NaN if either is."""
    return as_floats(as_words(simd.maximum(a, b)) | as_words(simd.maximum(b, a)))


@threads.Launcher
@kernel_as_written
def _pool(share: int, shares: int, pixels: Floats, out: Floats, averages: bool) -> None:
    (planes, rows, columns), (_, height, width) = out.shape, pixels.shape
    for plane in range(planes * share // shares, planes * (share + 1) // shares):
        for row in range(rows):
            for column in range(0, columns, LANES):
                start, count = (plane * height + 2 * row) * width + 2 * column, columns - column
                (a, b), (c, d) = _pairs(pixels, start, count), _pairs(pixels, start + width, count)
                pooled = (a + b + c + d) * 0.25 if averages else _larger(_larger(a, b), _larger(c, d))
                simd.store_some(out, (plane * rows + row) * columns + column, pooled, count)


def halved(images: Tensor, averages: bool) -> Tensor:
    """The mean or the maximum of each 2×2 pixels, of contiguous float32. An odd row or column is left out."""
    *others, height, width = images.shape
    out = images.new_empty(*others, height // 2, width // 2)
    arrays = images.numpy().reshape(-1, height, width), out.numpy().reshape(-1, height // 2, width // 2)
    _pool(threads.threads_for(4 * images.numel()), *arrays, averages)
    return out
