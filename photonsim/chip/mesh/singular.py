"""The singular value decomposition of many square tiles. In float32 it is fused for the CPU.

LAPACK takes ten microseconds even for a tile of 8×8. The kernel uses Jacobi's one-sided method: it rotates
pairs of columns until all are orthogonal. Each lane holds a pair, of one tile or of several. The pairs are
neighbours that trade places as they are rotated, so N steps bring every two columns together.
"""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from photonsim.kernels import simd, threads
from photonsim.kernels.shares import shared_kernel
from photonsim.kernels.simd import LANES, Floats, Vec, floats, fma, inlined, item, load, store

Array = NDArray[Any]
_MOST_PORTS = 64  # above which LAPACK is as quick
_MOST_SWEEPS = 60
_ORTHOGONAL = 4e-7  # a cosine between two columns that is nothing but rounding error
_EMPTY = 2e-7  # and the length of a column, where the whole tile has the length 1
_DISTINCT = 1e-5  # of the largest singular value: the least gap between two, or between one and zero


@inlined
def _step(columns: Floats, x: int, y: int, paired: Vec, shape: tuple[int, int, int]) -> Vec:
    """Rotate and swap the columns that start at `x` and `y`. Returns 1 in the lanes that had to turn.

    The `shape` is the number of a tile's rows, that of all rows, and the distance between two.
    """
    ports, rows, stride = shape
    xx = yy = xy = floats(0.0)
    for at in range(0, ports * stride, stride):
        a, b = load(columns, x + at), load(columns, y + at)
        xx, yy, xy = fma(a, a, xx), fma(b, b, yy), fma(a, b, xy)
    turns = simd.greater(simd.absolute(xy), simd.sqrt(xx * yy) * _ORTHOGONAL)
    turns = turns * simd.greater(simd.minimum(xx, yy), _EMPTY**2) * paired
    gap = (yy - xx) * 0.5
    run = simd.maximum(simd.absolute(gap) + simd.sqrt(fma(gap, gap, xy * xy)), 1e-30)
    tangent = xy * turns * fma(simd.greater(0.0, gap), -2.0, 1.0) / run
    cosine = paired / simd.sqrt(fma(tangent, tangent, 1.0))
    first, second = fma(tangent, cosine, 1.0 - paired), (1.0 - paired) - tangent * cosine
    for at in range(0, rows * stride, stride):
        a, b = load(columns, x + at), load(columns, y + at)
        store(columns, x + at, fma(a, first, b * cosine))
        store(columns, y + at, fma(b, second, a * cosine))
    return turns


@inlined
def _orthogonalize(columns: Floats, paired: Floats, pairs: int, shape: tuple[int, int, int]) -> bool:
    """Returns whether the columns of each tile end in reverse order."""
    odd = shape[2] // 2
    for sweep in range(_MOST_SWEEPS):
        turned = floats(0.0)
        for _ in range(pairs):
            for at in range(0, pairs, LANES):
                turned = turned + _step(columns, at, odd + at, floats(1.0), shape)
            for at in range(0, pairs, LANES):
                turned = turned + _step(columns, odd + at, at + 1, load(paired, at), shape)
        if not simd.any_beyond((turned,), 0.0):
            return sweep % 2 == 0
    return _MOST_SWEEPS % 2 == 1


@shared_kernel
def _decompose(share: int, shares: int, tiles: Floats, values: Array, left: Array, right: Array) -> None:
    """The singular vectors are the rows of `left` and `right`, which are empty if they are not wanted.

    A row of `columns` holds a row of each tile, or below those one of its V: the even columns, then the odd.
    """
    count, n, _ = tiles.shape
    pairs = (n + 1) // 2
    together, odd = max(1, LANES // pairs), -(-pairs // LANES) * LANES + LANES // 2
    shape = n, 2 * n if len(left) else n, 2 * odd
    columns, paired = simd.workspace(shape[1] * 2 * odd // LANES + 1), simd.workspace(odd // LANES + 1)
    for lane in range(together * pairs):
        paired[lane] = (lane + 1) % pairs > 0
    sizes, lengths, places = np.empty(together), np.empty(n), np.empty(n, np.int64)
    end = count * (share + 1) // shares
    for first in range(count * share // shares, end, together):
        columns[:] = 0
        for t in range(min(together, end - first)):
            size = 0.0
            for k in range(n * n):
                size += np.float64(item(tiles, (first + t) * n * n + k)) ** 2
            sizes[t], scale = math.sqrt(size), 1 / math.sqrt(size) if size else 0.0
            for k in range(n):
                place = t * pairs + k // 2 + k % 2 * odd
                for row in range(n):
                    columns[np.uint64(place + row * 2 * odd)] = (
                        item(tiles, ((first + t) * n + row) * n + k) * scale
                    )
                if len(left):
                    columns[place + (n + k) * 2 * odd] = 1
        reverse = _orthogonalize(columns, paired, pairs, shape)
        for t in range(min(together, end - first)):
            total = 0.0
            for k in range(n):  # sorted by length as they come
                now, length, at = 2 * pairs - 1 - k if reverse else k, 0.0, k
                place = t * pairs + now // 2 + now % 2 * odd
                for row in range(n):
                    length += np.float64(item(columns, place + row * 2 * odd)) ** 2
                while at and lengths[at - 1] < length:
                    lengths[at], places[at], at = lengths[at - 1], places[at - 1], at - 1
                lengths[at], places[at], total = length, place, total + length
            shrink = 1 / math.sqrt(total) if total else 1.0  # rounding has stretched every column
            for k in range(n):
                length, place = math.sqrt(lengths[k]), places[k]
                values[first + t, k], scale = length * shrink * sizes[t], 1 / length
                for row in range(n if len(left) else 0):  # with no −0, which a further sweep would change
                    left[first + t, k, row] = item(columns, place + row * 2 * odd) * scale + 0.0
                    right[first + t, k, row] = item(columns, place + (n + row) * 2 * odd) * shrink + 0.0


def _fused(tiles: Tensor, with_vectors: bool) -> tuple[Array, Array, Array] | None:
    """None where only torch can do the work, or can say what is wrong."""
    count, n, width = tiles.shape
    if not threads.takes(tiles) or n != width or n > _MOST_PORTS:
        return None
    values, (left, right) = np.empty((count, n)), np.empty((2, count * with_vectors, n, n))
    shares = min(threads.threads_for(count * 60 * n**3), max(count, 1))
    threads.run(_decompose, shares, tiles.contiguous().numpy(), values, left, right)
    return (left, values, right) if np.isfinite(values).all() else None


def _by_lapack(tiles: Tensor) -> tuple[Array, Array, Array]:
    """Its last bits, and so its null vectors, depend on where in a cache line a tile starts."""
    found = [
        torch.linalg.svd(some) for some in tiles.double().split(1 if tiles.shape[-1] % 4 else len(tiles))
    ]
    left, values, right = (torch.cat(parts) for parts in zip(*found, strict=True))
    return left.mT.contiguous().numpy(), values.numpy(), right.contiguous().numpy()


def decomposed(tiles: Tensor) -> tuple[Array, Array, Array]:
    """Uᵀ, Σ and Vᵀ in float64, for tiles on the host with the shape (count, N, N). Σ is descending.

    LAPACK takes the tiles whose factors are not unique. Where a tile lacks rank, the kernel finds no whole U.
    Where singular values are equal, it may leave the whole tile to one mesh, and that is less accurate.
    """
    if (found := _fused(tiles, True)) is None:
        return _by_lapack(tiles)
    gaps = -np.diff(found[1], append=0)
    if len(ambiguous := np.flatnonzero(gaps.min(1) <= _DISTINCT * found[1][:, 0])):
        for factor, again in zip(found, _by_lapack(tiles[torch.from_numpy(ambiguous)]), strict=True):
            factor[ambiguous] = again
    return found


def spectral_norms(tiles: Tensor) -> Tensor:
    """The largest singular value of each tile, which need not be square."""
    if found := _fused(tiles, False):
        return torch.from_numpy(found[1][:, 0].copy())
    exact = tiles.double()
    squares: Tensor = torch.linalg.eigvalsh(exact @ exact.mT)
    return squares[:, -1].clamp(min=0).sqrt()
