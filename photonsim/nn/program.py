"""A layer's weights, turned into the settings of a bank. Only the twin is consulted."""

from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor

from photonsim.chip.die import Die
from photonsim.chip.tiling import Tiling
from photonsim.kernels.blockwise import blockwise
from photonsim.kernels.job import Optics


def row_peaks(matrices: Tensor) -> Tensor:
    """The largest magnitude in each row. A row of zeros is still read, at the gain of the layer's largest."""
    peaks = torch.maximum(matrices.amax(-1), -matrices.amin(-1))
    largest = peaks.nan_to_num(0, 0).max()
    return peaks.where(peaks != 0, largest.where(largest > 0, matrices.shape[-1] ** -0.5)).clamp(min=1e-30)


@dataclass(eq=False)
class Program:
    """Each row is scaled to fill the bank's range, and its scale is undone after the readout."""

    twin: Die
    tiling: Tiling
    scale: Tensor  # (groups, outputs): the weight that ±1 stands for; NaN where the row is not finite
    sums: Tensor  # (groups, outputs): of the scaled weights, for taking off the modulators' floor
    controls: Tensor  # (turns, cores, bank outputs, bank inputs)
    optics: dict[float, Optics] = field(default_factory=dict)  # what a die makes of it, by temperature

    @classmethod
    def of(cls, matrices: Tensor, clip: float, twin: Die, start: Tensor | None, solved: bool) -> "Program":
        """Clip each row at `clip` of its peak. `start` holds earlier controls: these very ones if `solved`."""
        tiling, scale = Tiling.of(matrices, twin.chip), row_peaks(matrices) * clip
        if not (finite := scale.isfinite()).all():  # a diverged row reads NaN, and no NaN reaches a bench
            matrices, scale = matrices.where(finite[..., None], 0), scale.where(finite, torch.nan)
        gain = (1 / scale).nan_to_num()
        if clip < 1:
            bound = scale.nan_to_num()[..., None]
            matrices = matrices.clamp(-bound, bound)
        if start is not None:
            start = start.to(matrices.device)
        if start is None or not solved:
            tiles, earlier = tiling.cut(matrices, gain), start
            start = blockwise(
                lambda part: twin.solve(tiles[part], None if earlier is None else earlier[part]), tiles
            )
        return cls(twin, tiling, scale, matrices.sum(-1) * gain, start)

    @cached_property
    def believed(self) -> Tensor:
        """The matrices that the twin expects the chip to apply, in the layer's own units."""
        tiles = blockwise(lambda part: self.twin.respond(self.controls[part]).weight, self.controls)
        return self.tiling.join(tiles) * self.scale[..., None]
