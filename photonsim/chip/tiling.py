"""Cutting matrices into tiles of a bank's size, which take turns on a chip's cores."""

import math
from dataclasses import dataclass

from torch import Tensor
from torch.nn.functional import pad

from photonsim.chip.chip import Chip
from photonsim.kernels import layout, threads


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
        shape = (self.turns, self.cores, self.height, self.width)
        turns = (
            matrices.new_empty(shape) if math.prod(shape) == matrices.numel() else matrices.new_zeros(shape)
        )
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

    def by_block(self, turns: Tensor) -> Tensor:
        """A view of (turns, cores, ...) as (groups, row blocks, column blocks, ...)."""
        tiles = turns.flatten(0, 1)[: self.tiles] if self.tiles % self.cores else turns
        return tiles.view(*self.blocks, *turns.shape[2:])

    def _fused(self, matrices: Tensor, turns: Tensor, gain: Tensor | None, to_tiles: bool) -> bool:
        """Whether the kernel has made the move; it leaves the rest to torch."""
        if gain is None or not threads.takes(matrices, turns, gain):
            return False
        layout.move(
            matrices.numpy(), turns.numpy().reshape(-1, self.height, self.width), gain.numpy(), to_tiles
        )
        return True
