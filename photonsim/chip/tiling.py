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

    def cut(self, matrices: Tensor, gain: Tensor | float = 1.0) -> Tensor:
        """(groups, outputs, inputs), times a gain for each row, as (turns, cores, height, width)."""
        groups, rows, columns = self.blocks
        turns = matrices.new_zeros(self.turns, self.cores, self.height, self.width)
        into = self.by_block(turns).transpose(2, 3)
        whole = self.inputs // self.width * self.width
        gains = torch.as_tensor(gain, dtype=matrices.dtype, device=matrices.device).expand(
            groups, self.outputs
        )
        gains = pad(gains, (0, rows * self.height - self.outputs)).view(groups, rows, self.height, 1, 1)
        if rows * self.height > self.outputs:
            matrices = pad(matrices, (0, 0, 0, rows * self.height - self.outputs))
        matrices = matrices.reshape(groups, rows, self.height, self.inputs)
        torch.mul(
            matrices[..., :whole].unflatten(-1, (whole // self.width, self.width)),
            gains,
            out=into[:, :, :, : whole // self.width],
        )
        if whole < self.inputs:
            torch.mul(
                matrices[..., None, whole:], gains, out=into[:, :, :, columns - 1 :, : self.inputs - whole]
            )
        return turns

    def by_block(self, turns: Tensor) -> Tensor:
        """A view of (turns, cores, ...) as (groups, row blocks, column blocks, ...)."""
        return turns.flatten(0, 1)[: self.tiles].unflatten(0, self.blocks)

    def join(self, turns: Tensor) -> Tensor:
        """The inverse of `cut`."""
        groups, rows, columns = self.blocks
        whole = self.by_block(turns).transpose(2, 3).reshape(groups, rows * self.height, columns * self.width)
        return whole[:, : self.outputs, : self.inputs]
