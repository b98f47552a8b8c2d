"""A layer's weights, turned into the settings of a bank. Only the twin is consulted."""

import math
from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor

from photonsim.chip.die import Die
from photonsim.chip.tiling import Tiling
from photonsim.kernels.blockwise import blockwise
from photonsim.kernels.job import Optics
from photonsim.kernels.scalars import Scalar, both, held, maybe, pick, surely, uploaded

_TINY = 1e-30  # whose inverse float32 still holds


def row_peaks(matrices: Tensor) -> tuple[Tensor, bool]:
    """The largest magnitude in each row, NaN where that is not finite; and whether all are surely finite.

    A row of zeros is still read, at the gain of the layer's largest.
    """
    peaks = torch.maximum(matrices.amax(-1), matrices.amin(-1).neg_())
    least, greatest = map(held, peaks.aminmax())
    finite = greatest < math.inf
    if not surely(both(finite, least > _TINY)):
        largest = held(peaks.nan_to_num(0, 0).max())
        largest = pick(largest > 0, largest, matrices.shape[-1] ** -0.5)
        peaks = peaks.where(peaks != 0, largest).clamp(min=_TINY).masked_fill(~peaks.isfinite(), torch.nan)
    return peaks, surely(finite)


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
    def of(cls, matrices: Tensor, clip: Scalar, twin: Die, start: Tensor | None, stale: Scalar) -> "Program":
        """Clip each row at `clip` of its peak. `start` holds earlier controls: the answer, unless `stale`."""
        tiling, (scale, finite) = Tiling.of(matrices, twin.chip), row_peaks(matrices)
        if maybe(clip < 1):
            scale = scale * clip
            matrices = matrices.clamp(-scale[..., None], scale[..., None])
        gain = scale.reciprocal()
        if not finite:  # a diverged row reads NaN, and no NaN reaches a bench
            matrices, gain = matrices.nan_to_num(0, 0, 0), gain.nan_to_num()
        controls = earlier = None if start is None else uploaded(start, matrices.device)
        if controls is None or maybe(stale):
            tiles = tiling.cut(matrices, gain)
            solved = blockwise(
                lambda part: twin.solve(tiles[part], None if earlier is None else earlier[part]),
                tiles,
                overwrite=True,
            )
            controls = solved if earlier is None else pick(stale, solved, earlier)
        return cls(twin, tiling, scale, matrices.sum(-1) * gain, controls)

    def applied_by(self, die: Die) -> Tensor:
        """The matrices that `die` makes of these controls, in the layer's own units."""
        tiles = blockwise(lambda part: die.respond(self.controls[part]).weight, self.controls)
        return self.tiling.join(tiles, self.scale)

    @cached_property
    def believed(self) -> Tensor:
        """The matrices that the twin expects."""
        return self.applied_by(self.twin)
