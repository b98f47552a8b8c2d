"""The cells of a behavioral bank, fused for the CPU. `chip/banks/behavioral.py` says what they compute.

A tile is one flat run of cells, so the leak into a cell from its left and from its right is 0 at the ends of
a row. A weight is what a cell transmits times a `scale`. The result may take the place of the given tiles.
"""

from collections.abc import Callable

import numpy as np
from torch import Tensor

from photonsim.kernels import replay, simd
from photonsim.kernels.reductions import fetch_ahead
from photonsim.kernels.shares import shared_kernel
from photonsim.kernels.simd import (
    LANES,
    Floats,
    Ints,
    Vec,
    floats,
    fma,
    inlined,
    item,
    load,
    load_some,
    store,
    store_some,
)

_GAIN, _OFFSET, _LEFT, _RIGHT, _SCALE = range(5)


@inlined
def _figure(figures: Floats, kind: int, core: int, i: int) -> Vec:
    """Of the cells from number i on."""
    return load(figures, (core * figures.shape[1] + kind) * figures.shape[2] + i)


@inlined
def _leak(own: Floats, figures: Floats, core: int, i: int) -> Vec:
    """`own` has a vector of zeros before the first cell."""
    from_right = _figure(figures, _RIGHT, core, i) * load(own, LANES + i + 1)
    return fma(_figure(figures, _LEFT, core, i), load(own, LANES + i - 1), from_right)


@inlined
def _solve_tile(
    weights: Floats, out: Floats, figures: Floats, tile: int, rounds: int, steps: float,
    room: tuple[Floats, ...]
) -> None:  # fmt: skip
    (_, cores, cells), (wanted, own, better), shift = weights.shape, room, steps % 1
    core, first = tile % cores, tile * cells
    for i in range(0, cells, LANES):
        weight = load_some(weights, first + i, cells - i) * _figure(figures, _SCALE, core, i)
        fetch_ahead(weights, first + i)
        store(wanted, i, weight)
        store(own, LANES + i, weight)
    for _ in range(rounds - 1):
        for i in range(0, cells, LANES):
            store(better, LANES + i, load(wanted, i) - _leak(own, figures, core, i))
        own, better = better, own
    for i in range(0, cells, LANES):
        control = load(wanted, i) - _leak(own, figures, core, i) - _figure(figures, _OFFSET, core, i)
        control = simd.minimum(1.0, simd.maximum(-1.0, control * _figure(figures, _GAIN, core, i)))
        if steps:
            control = (simd.rint(control * steps - shift) + shift) * (1 / steps)
        store_some(out, first + i, control, cells - i)


@shared_kernel
def _solve(
    share: int, shares: int, weights: Floats, out: Floats, figures: Floats, rounds: int, steps: float
) -> None:
    """The gain and the scale are given as their inverses."""
    tiles, vectors = len(weights) * weights.shape[1], weights.shape[2] // LANES + 3
    room = simd.workspace(vectors), simd.workspace(vectors), simd.workspace(vectors)
    for tile in range(tiles * share // shares, tiles * (share + 1) // shares):
        _solve_tile(weights, out, figures, tile, rounds, steps, room)


@inlined
def _add_rows(sums: Floats, at: int, cells: Floats, shape: tuple[int, int, int], scratch: Floats) -> None:
    """The sums of the first cells in each row of a tile. Its `shape` is its height, its width, and how many.

    `scratch` holds LANES vectors.
    """
    height, width, used = shape
    for top in range(0, height, LANES):
        left = rows = min(LANES, height - top)
        lanes = LANES  # that each row has
        if used == width and LANES % width == 0:  # several rows fill a vector as they lie
            lanes, left = width, -(-rows * width // LANES)
            for at_row in range(0, left * LANES, LANES):
                store(scratch, at_row, load_some(cells, top * width + at_row, rows * width - at_row))
        else:
            for row in range(rows):
                start, part = (top + row) * width, floats(0.0)
                for k in range(0, used, LANES):
                    part = part + load_some(cells, start + k, used - k)
                store(scratch, row * LANES, part)
        while lanes > 1:
            lanes, left = lanes // 2, (left + 1) // 2
            for i in range(0, left * LANES, LANES):
                store(scratch, i, simd.fold(load(scratch, 2 * i), load(scratch, 2 * i + LANES)))
        simd.store_some(sums, at + top, load(scratch, 0), rows)


@shared_kernel
def _respond(
    share: int, shares: int, controls: Floats, figures: Floats, out: Floats, used: Ints, sums: Floats,
    height: int, drift: float,
) -> None:  # fmt: skip
    """Either of `out` and `sums` is empty if it is not wanted."""
    turns, cores, cells = controls.shape
    own, tile, scratch = (
        simd.workspace(cells // LANES + 3),
        simd.workspace(cells // LANES + 1),
        simd.workspace(LANES),
    )
    for turn in range(turns * share // shares, turns * (share + 1) // shares):
        for core in range(cores):
            first = (turn * cores + core) * cells
            for i in range(0, cells, LANES):
                control, gain = load_some(controls, first + i, cells - i), _figure(figures, _GAIN, core, i)
                store(own, LANES + i, fma(control, gain, _figure(figures, _OFFSET, core, i) + drift))
            for i in range(0, cells, LANES):
                weight = load(own, LANES + i) + _leak(own, figures, core, i)
                weight = simd.minimum(1.0, simd.maximum(-1.0, weight)) * _figure(figures, _SCALE, core, i)
                store(tile, i, weight)
                fetch_ahead(controls, first + i)
                if len(out):
                    store_some(out, first + i, weight, cells - i)
                    fetch_ahead(out, first + i)
            if len(sums):
                number = turn * cores + core
                _add_rows(sums, number * height, tile, (height, cells // height, item(used, number)), scratch)


class FusedCells:
    def __init__(self, gain: Tensor, offset: Tensor, from_left: Tensor, from_right: Tensor) -> None:
        self._shape, self._cells = gain.shape, gain[0].numel()
        figures = np.stack([x.flatten(1).numpy() for x in (gain, offset, from_left, from_right, gain)], 1)
        self._figures = np.pad(figures, ((0, 0), (0, 0), (0, -self._cells % LANES)))

    def solve(
        self, weights: Tensor, out: Tensor, scale: Tensor | None, drift: float, rounds: int, steps: float
    ) -> None:
        """`drift` is added to each offset."""
        figures = self._scaled(scale)
        figures[:, ::_SCALE, : self._cells] = 1 / figures[:, ::_SCALE, : self._cells]
        figures[:, _OFFSET] += np.float32(drift)
        replay.launch(_solve, weights.numel(), *self._flat(weights, out), figures, rounds, float(steps))

    def respond(
        self, controls: Tensor, scale: Tensor | None, drift: Callable[[], float], out: Tensor | None,
        used: Tensor | None = None, sums: Tensor | None = None,
    ) -> None:  # fmt: skip
        """Fill the weights, and each row's sum over the channels that its tile has `used`."""
        optional = replay.flat_or_empty(out), replay.flat_or_empty(used, np.int64), replay.flat_or_empty(sums)
        given = *self._flat(controls), self._scaled(scale), *optional, self._shape[1]
        replay.launch(_respond, controls.numel(), *given, latest=lambda: float(drift()))

    def _scaled(self, scale: Tensor | None) -> Floats:
        figures = simd.aligned(self._figures).reshape(self._figures.shape)
        figures[:, _SCALE, : self._cells] = (
            1 if scale is None else scale.expand(self._shape).flatten(1).numpy()
        )
        return figures

    def _flat(self, *tiles: Tensor) -> list[Floats]:
        return [replay.flat(x).reshape(len(x), self._shape[0], self._cells) for x in tiles]
