"""`Die.solve` and `Die.respond` for all the tiles of a layer, with no temporary as large as they are.

A behavioral bank on the CPU takes one pass. Any other goes piece by piece.
"""

import torch
from torch import Tensor

from photonsim.chip.banks.behavioral import Behavioral
from photonsim.chip.die import Die
from photonsim.kernels import cells, threads
from photonsim.kernels.blockwise import blockwise
from photonsim.kernels.simd import Floats


def _fused(die: Die, tiles: Tensor) -> tuple[Behavioral, list[Floats]] | None:
    bank = die.bank(tiles)
    if (
        isinstance(bank, Behavioral)
        and threads.takes(tiles)
        and tiles.is_contiguous()
        and bank.kernel_figures
    ):
        return bank, bank.kernel_figures
    return None


def _flat(tiles: Tensor) -> Floats:
    return tiles.numpy().reshape(*tiles.shape[:2], -1)


def _for_each_cell(of_rows: Tensor, tiles: Tensor) -> Floats:
    return of_rows.numpy().repeat(tiles.shape[-1], -1).reshape(tiles.shape[1], -1)


def solve_in_place(twin: Die, tiles: Tensor, start: Tensor | None) -> Tensor:
    """The controls for these weights, which are lost."""
    if (fused := _fused(twin, tiles)) is None:
        return blockwise(
            lambda part: twin.solve(tiles[part], None if start is None else start[part]),
            tiles,
            overwrite=True,
        )
    (bank, figures), flat = fused, _flat(tiles)
    scale = _for_each_cell(twin.row_gain(tiles), tiles)
    cells.solve(flat, *figures, bank.rounds, bank.steps, scale=scale, out=flat)
    return tiles


def respond(
    die: Die, controls: Tensor, channels: tuple[int, ...] = (), gain: float = 1.0, overwrite: bool = False
) -> tuple[Tensor, list[Tensor]]:
    """The weights times `gain`; and for each count of `channels`, each row's mean total over that many.

    With `overwrite`, the controls are lost.
    """
    if (fused := _fused(die, controls)) is not None:
        weights, of_rows = controls if overwrite else torch.empty_like(controls), die.row_gain(controls)
        scale = _for_each_cell(of_rows, controls) * gain
        cells.respond(_flat(controls), *fused[1], scale=scale, out=_flat(weights))
        return weights, [of_rows[..., 0].expand(controls.shape[:-1]).contiguous()] * len(channels)
    totals: list[list[Tensor]] = [[] for _ in channels]

    def piece(part: slice) -> Tensor:
        weight, total = die.respond(controls[part])
        assert total is not None
        for found, count in zip(totals, channels, strict=True):
            found.append(total[..., :count].mean(-1).expand(weight.shape[:-1]))
        return weight if gain == 1 else weight * gain

    return blockwise(piece, controls, overwrite), [torch.cat(found) for found in totals]
