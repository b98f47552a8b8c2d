"""A bank that is read before it has settled keeps a part of the tile before.

Every symbol meets the bank as it is at the end of the wait, and the tile before is taken to have settled.
"""

import math
from operator import attrgetter
from typing import NamedTuple

import torch
from torch import Tensor

from photonsim.chip.datasheet import Datasheet
from photonsim.chip.tiling import Tiling
from photonsim.kernels.transfers import uploaded

_LOST_STEPS, _LOST_SHARE = 0.05, 1e-4


def remainder(chip: Datasheet, later_s: float = 0.0) -> float:
    """The share of a step that a bank has still to make, this long after its wait."""
    bank = chip.active.bank
    waited_us = bank.settle_time_us + later_s * 1e6
    return math.exp(-waited_us / bank.time_constant_us) if bank.time_constant_us else 0.0


def noticeable_remainder(chip: Datasheet) -> float:
    """`remainder`, or 0 where it is lost in the rounding of the controls."""
    share, bits = remainder(chip), attrgetter(chip.bank.bits_field)(chip.active.bank)
    return 0.0 if bits and share < min(_LOST_STEPS / 2**bits, _LOST_SHARE) else share


class Held(NamedTuple):
    """The controls that each core was given last. A core with no tile in a turn keeps its own."""

    controls: Tensor | None = None  # of one turn; None for zeros
    sources: tuple[object, ...] = ()  # for each core, what stands for its controls in a comparison

    def turn(self, like: Tensor) -> Tensor:
        """The controls, to go before these turns."""
        if self.controls is None:
            return torch.zeros_like(like[:1])
        return uploaded(self.controls, like.device, like.dtype)

    def after(self, controls: Tensor, tiling: Tiling, source: object) -> "Held":
        """Once a layer has run. Only the last two turns of its `controls` matter."""
        last, sources = controls.narrow_copy(0, -1, 1), [source] * tiling.cores
        for place in range(tiling.tiles, tiling.turns * tiling.cores):
            core = (tiling.first_core + place) % tiling.cores
            last[0, core] = controls[-2, core] if tiling.turns > 1 else self.turn(controls)[0, core]
            if tiling.turns == 1 and self.sources:
                sources[core] = self.sources[core]
        return Held(last, tuple(sources))
