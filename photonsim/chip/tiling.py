"""Cutting matrices into tiles of a bank's size, which take turns on a chip's cores."""

import math
from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import pad

from photonsim.chip.bank_kinds import KINDS
from photonsim.chip.banks import Bank
from photonsim.chip.datasheet import Datasheet
from photonsim.chip.parts import BankLayout
from photonsim.kernels import layout, replay, threads


@dataclass(frozen=True)
class Tiling:
    """Tiles are numbered by group, then row block, then column block. Tile n runs in turn n // cores, on core
    (first_core + n) % cores. Cells past the edge of a matrix are programmed to 0.
    """

    groups: int
    outputs: int
    inputs: int
    height: int
    width: int
    cores: int
    bank: BankLayout = field(repr=False, compare=False)
    first_core: int = 0

    @classmethod
    def of(cls, matrices: Tensor, chip: Datasheet, first_core: int = 0) -> "Tiling":
        groups, outputs, inputs = matrices.shape
        bank = chip.bank
        return cls(groups, outputs, inputs, bank.outputs, bank.inputs, chip.cores, bank, first_core)

    @cached_property
    def blocks(self) -> tuple[int, int, int]:
        """Groups, row blocks and column blocks."""
        return self.groups, -(-self.outputs // self.height), -(-self.inputs // self.width)

    @cached_property
    def tiles(self) -> int:
        groups, rows, columns = self.blocks
        return groups * rows * columns

    @cached_property
    def turns(self) -> int:
        return -(-self.tiles // self.cores)

    @property
    def last_width(self) -> int:
        """How many channels the last tile of a row uses."""
        return (self.inputs - 1) % self.width + 1

    @property
    def limits_tiles(self) -> bool:
        """Whether the bank has a limit for a tile as a whole."""
        return KINDS[self.bank.kind].norms is not Bank.norms

    def used(self, device: torch.device) -> Tensor:
        """How many channels each core uses in each turn: (turns, cores)."""
        used = torch.full((self.turns, self.cores), self.width, device=device)
        if self.last_width < self.width:
            self.by_block(used)[..., -1] = self.last_width
        return used.roll(self.first_core, 1) if self.first_core else used

    def new_tiles(self, matrices: Tensor) -> Tensor:
        """Room for `cut`, with zeros wherever the matrices leave a cell empty."""
        shape = (self.turns, self.cores, self.height, self.width)
        return (
            matrices.new_empty(shape) if math.prod(shape) == matrices.numel() else matrices.new_zeros(shape)
        )

    def room(self, like: Tensor) -> Tensor:
        """For the tiles of as many turns as `like` has."""
        return like.new_empty(len(like), self.cores, self.height, self.width)

    def cut(self, matrices: Tensor, gain: Tensor | None = None) -> Tensor:
        """(groups, outputs, inputs), times a gain for each row, as (turns, cores, height, width).

        The tiles are in their own order; `on_cores` moves them to the cores that run them.
        """
        (_, rows, columns), turns = self.blocks, self.new_tiles(matrices)
        if not self._fused(matrices.contiguous(), turns, gain, to_tiles=True):
            spare = (0, columns * self.width - self.inputs, 0, rows * self.height - self.outputs)
            into = self.by_block(turns).transpose(2, 3)
            into.copy_(
                pad(matrices if gain is None else matrices * gain[..., None], spare).reshape(into.shape)
            )
        return turns

    def join(self, turns: Tensor, gain: Tensor | None = None) -> Tensor:
        """The inverse of `cut`, times a gain for each row."""
        (groups, rows, _), turns = self.blocks, turns.contiguous()
        matrices = turns.new_empty(groups, self.outputs, self.inputs)
        if self._fused(matrices, turns, gain, to_tiles=False):
            return matrices
        whole = self.by_block(turns).transpose(2, 3).reshape(groups, rows * self.height, -1)
        matrices = whole[:, : self.outputs, : self.inputs]
        return matrices if gain is None else matrices * gain[..., None]

    def normalize(self, turns: Tensor, by_tile: bool = True) -> Tensor | None:
        """Scale tiles in place to just fill the bank's range, if it has a limit for a tile as a whole.

        Returns what they were divided by, with the shape (turns, cores, 1). Unless `by_tile`, that is the
        same for all the tiles of a row block.
        """
        if (norms := KINDS[self.bank.kind].norms(self.bank, turns)) is None:
            return None
        if not by_tile:
            of_tiles = self.by_block(norms)
            of_tiles.copy_(of_tiles.amax(2, keepdim=True).expand_as(of_tiles))
        norms = norms.where(norms > 0, 1)[..., None]
        turns.div_(norms[..., None])
        return norms

    def on_cores(self, turns: Tensor) -> Tensor:
        return replay.derived(lambda: turns.roll(self.first_core, 1)) if self.first_core else turns

    def in_order(self, turns: Tensor) -> Tensor:
        """The inverse of `on_cores`."""
        return replay.derived(lambda: turns.roll(-self.first_core, 1)) if self.first_core else turns

    def for_each_turn(self, of_inputs: Tensor) -> Tensor:
        """(groups, column blocks, width) as what each core is given: (turns, cores, width)."""
        (_, rows, columns), count = self.blocks, self.turns * self.cores
        tiles = torch.arange(count, device=of_inputs.device).clamp_(
            max=self.tiles - 1
        )  # an idle core takes any
        chosen = (tiles // (rows * columns) * columns + tiles % columns).view(self.turns, self.cores)
        chosen, rows_of = chosen.roll(self.first_core, 1), replay.dense(of_inputs).view(-1, self.width)
        if not rows_of.is_cpu:
            return rows_of[chosen]
        given = rows_of.new_empty(self.turns, self.cores, self.width)
        replay.repeated(
            rows_of.numpy().take, chosen.numpy(), 0, given.numpy(), "clip"
        )  # quicker than torch's
        return given

    def by_block(self, turns: Tensor) -> Tensor:
        """A view of (turns, cores, ...) as (groups, row blocks, column blocks, ...)."""
        tiles = turns.flatten(0, 1)[: self.tiles] if self.tiles % self.cores else turns
        return tiles.view(*self.blocks, *turns.shape[2:])

    def _fused(self, matrices: Tensor, turns: Tensor, gain: Tensor | None, to_tiles: bool) -> bool:
        """Whether the kernel has made the move; it leaves the rest to torch."""
        if gain is None or not threads.takes(matrices, turns, gain):
            return False
        tiles = turns.numpy().reshape(-1, self.height, self.width)
        layout.move(matrices.numpy(), tiles, gain.contiguous().numpy(), to_tiles)
        return True


def excess(chip: Datasheet, turns: Tensor) -> Tensor:
    """The factor by which each tile passes the bank's limit for a whole tile, or 1: (turns, cores, 1, 1)."""
    norms = KINDS[chip.bank.kind].norms(chip.bank, turns)
    return (turns.new_ones(turns.shape[:2]) if norms is None else norms.clamp(min=1))[..., None, None]
