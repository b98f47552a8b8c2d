"""Cutting matrices into tiles of a bank's size, which take turns on a chip's cores."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from photonsim.chip.chip import Chip


@dataclass(frozen=True)
class Tiling:
    """Tiles are numbered by group, then row block, then column block, and tile n runs on core n % cores.

    Cells past the edge of a matrix are programmed to 0.
    """

    groups: int
    outputs: int
    inputs: int
    height: int
    width: int
    cores: int

    @classmethod
    def of(cls, matrices: Tensor, chip: Chip) -> "Tiling":
        groups, outputs, inputs = matrices.shape
        return cls(groups, outputs, inputs, chip.bank.outputs, chip.bank.inputs, chip.cores)

    @property
    def blocks(self) -> tuple[int, int, int]:
        """Groups, row blocks and column blocks."""
        return self.groups, -(-self.outputs // self.height), -(-self.inputs // self.width)

    @property
    def tiles(self) -> int:
        groups, rows, columns = self.blocks
        return groups * rows * columns

    @property
    def turns(self) -> int:
        return -(-self.tiles // self.cores)

    def cut(self, matrices: Tensor, gain: Tensor | None = None) -> Tensor:
        """(groups, outputs, inputs), times a gain for each row, as (turns, cores, height, width)."""
        _, rows, columns = self.blocks
        turns = matrices.new_empty(self.turns, self.cores, self.height, self.width)
        if self.tiles % self.cores:
            turns[-1] = 0
        spare = (0, columns * self.width - self.inputs, 0, rows * self.height - self.outputs)
        into = self._by_row(turns)
        padded = pad(matrices, spare) if any(spare) else matrices
        self._write(padded.reshape(into.shape), gain, into)
        return turns

    def join(self, turns: Tensor, gain: Tensor | None = None) -> Tensor:
        """The inverse of `cut`, times a gain for each row."""
        groups, rows, columns = self.blocks
        tiles, whole = self._by_row(turns), turns.new_empty(groups, rows * self.height, columns * self.width)
        self._write(tiles, gain, whole.view(tiles.shape))
        return whole[:, : self.outputs, : self.inputs]

    def by_block(self, turns: Tensor) -> Tensor:
        """A view of (turns, cores, ...) as (groups, row blocks, column blocks, ...)."""
        tiles = turns.flatten(0, 1)[: self.tiles] if self.tiles % self.cores else turns
        return tiles.view(*self.blocks, *turns.shape[2:])

    def _by_row(self, turns: Tensor) -> Tensor:
        return self.by_block(turns.contiguous()).transpose(2, 3)

    def _write(self, rows: Tensor, gain: Tensor | None, into: Tensor) -> None:
        if gain is None:
            into.copy_(rows)
        else:
            padded = pad(gain, (0, spare)) if (spare := -self.outputs % self.height) else gain
            torch.mul(rows, padded.view(self.groups, -1, self.height, 1, 1), out=into)
