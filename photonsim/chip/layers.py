"""`Die.solve` and `Die.respond` for all the tiles of a layer, with no temporary as large as they are.

A bank takes them in one pass if it can, and otherwise piece by piece. Each function can be recorded.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from photonsim.chip.banks import Bank, Circumstances, Results, Surroundings
from photonsim.chip.die import Die
from photonsim.kernels import replay
from photonsim.kernels.blockwise import blockwise, pieces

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


def respond(die: Callable[[], Die], controls: Tensor, out: Results, use: Circumstances = _SETTLED) -> None:
    """Fill `out` from `Die.respond`, or from `Die.in_use`. In a replay, the die may have drifted."""
    now, (before, light, used, gain, of_totals) = die(), use
    surroundings = Surroundings(now.row_gain(controls), lambda: die().warming_k, now.remainder)
    if (bank := _fusing(now, controls)) and bank.respond_in_one_pass(controls, surroundings, use, out):
        return

    def fill(part: slice) -> None:
        if before is None and light is None:
            weight, total = die().respond(controls[part])
        else:
            first = controls[:1] if before is None else before
            turns = controls[part.start - 1 : part.stop] if part.start else torch.cat([first, controls[part]])
            weight, total = die().in_use(turns, None if light is None else light[part])
        if out.weights is not None:
            torch.mul(weight, gain, out=out.weights[part])
        if used is not None:
            count = used[part, :, None]
            lit = torch.arange(weight.shape[-1], device=weight.device) < count[..., None]
            if out.sums is not None:
                out.sums[part] = (weight * lit).sum(-1) * gain
            if out.totals is not None and total is not None:
                out.totals[part] = (total * lit).sum(-1) * (gain * of_totals) / count

    for part in pieces(controls):
        replay.repeated(fill, part)
