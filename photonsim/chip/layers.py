"""`Die.solve` and `Die.respond` for all the tiles of a layer, with no temporary as large as they are.

A bank takes them in one pass if it can, and otherwise piece by piece. Each function can be recorded.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from photonsim.chip.banks import Bank, Circumstances, Surroundings
from photonsim.chip.die import Die
from photonsim.kernels import replay
from photonsim.kernels.blockwise import blockwise
from photonsim.kernels.reductions import reference_row_sums

_SETTLED = Circumstances()


def _fusing(die: Die, tiles: Tensor) -> Bank | None:
    """One port reads a bank's total beside its weight, which no kernel does."""
    return None if die.link.offset else die.bank(tiles)


def solve_in_place(twin: Die, tiles: Tensor, start: Tensor | None, notes: Any = None) -> Tensor:
    """The controls for these weights, which are lost. In a replay, it starts from its own last answer.

    Whoever gives it the bank's `notes` must record the twin's response to the controls, with the same notes.
    """
    if not twin.bank(tiles).remembers:
        start = None
    elif start is not None and replay.in_progress():
        start = start.clone()

    def piece(part: slice) -> Tensor:
        return twin.solve(tiles[part], None if start is None else start[part])

    bank, controls = _fusing(twin, tiles), tiles
    surroundings = Surroundings(twin.row_gain(tiles), lambda: twin.warming_k)
    if not (bank and bank.solve_in_one_pass(tiles, surroundings, start, notes)):
        controls = replay.derived(lambda: blockwise(piece, tiles, overwrite=True))
    if start is not None and replay.in_progress():
        replay.repeated(np.copyto, start.numpy(), controls.numpy())
    return controls


def respond(
    die: Callable[[], Die], controls: Tensor, use: Circumstances = _SETTLED, out: Tensor | None = None
) -> tuple[Tensor, Tensor | None]:
    """The weights of `Die.respond` or of `Die.in_use`. In a replay, the die may have drifted.

    With `use.used` come the means of the rows' totals. The weights may take the memory of `out`.
    """
    now, (before, light, gain, used, of_totals, _) = die(), use
    surroundings = Surroundings(now.row_gain(controls), lambda: die().warming_k, now.remainder)
    if (bank := _fusing(now, controls)) and (
        found := bank.respond_in_one_pass(controls, surroundings, use, out)
    ):
        return found

    def in_pieces() -> tuple[Tensor, ...]:
        totals = []

        def piece(part: slice) -> Tensor:
            if before is None and light is None:
                weight, total = die().respond(controls[part])
            else:
                first = controls[:1] if before is None else before
                turns = (
                    controls[part.start - 1 : part.stop] if part.start else torch.cat([first, controls[part]])
                )
                weight, total = die().in_use(turns, None if light is None else light[part])
            if used is not None and total is not None:
                totals.append(reference_row_sums(total.expand_as(weight), used[part]))
            return weight if gain == 1 else weight * gain

        weights = blockwise(piece, controls)
        if used is None:
            return (weights,)
        return weights, torch.cat(totals) * (gain * of_totals / used[..., None].to(weights.dtype))

    weights, *means = replay.derived(in_pieces)
    return weights, means[0] if means else None
