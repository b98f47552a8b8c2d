"""A layer's weights, turned into the settings of a bank. Only the twin is consulted."""

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from photonsim.chip import layers
from photonsim.chip.die import Die
from photonsim.chip.tiling import Tiling
from photonsim.kernels import layout, threads
from photonsim.kernels.job import Optics, Scaling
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


def _scaled(matrices: Tensor, clip: Scalar) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Finite matrices; and for each row its scale, the gain that makes that 1, and its sum within ±1."""
    if threads.takes(matrices) and matrices.is_contiguous():
        figures = layout.survey(matrices.numpy().reshape(-1, matrices.shape[-1]), clip)
        if np.isfinite(figures).all() and figures[0].min() > _TINY:
            scale, sums = map(torch.from_numpy, figures.reshape(2, *matrices.shape[:2]))
            return matrices, scale, scale.reciprocal(), sums
    scale, finite = row_peaks(matrices)
    if maybe(clip < 1):
        scale = scale * clip
        matrices = matrices.clamp(-scale[..., None], scale[..., None])
    gain = scale.reciprocal()
    if not finite:  # a diverged row reads NaN, and no NaN reaches a bench
        matrices, gain = matrices.nan_to_num(0, 0, 0), gain.nan_to_num()
    return matrices, scale, gain, matrices.sum(-1) * gain


@dataclass(eq=False)
class Program:
    """Each row is scaled to fill the bank's range, and its scale is undone after the readout."""

    twin: Die
    tiling: Tiling
    scale: Tensor  # (groups, outputs): the weight that ±1 stands for; NaN where the row is not finite
    sums: Tensor  # (groups, outputs): of the scaled weights, for taking off the modulators' floor
    controls: (
        Tensor | None
    )  # (turns, cores, bank outputs, bank inputs); None once the optics have their memory
    optics: dict[float, Optics] = field(default_factory=dict)  # what a die makes of it, by temperature
    scalings: dict[object, Scaling] = field(default_factory=dict)  # the latest, by what it was made from

    @classmethod
    def of(cls, matrices: Tensor, clip: Scalar, twin: Die, start: Tensor | None, stale: Scalar) -> "Program":
        """Clip each row at `clip` of its peak. `start` holds earlier controls: the answer, unless `stale`."""
        tiling, (matrices, scale, gain, sums) = Tiling.of(matrices, twin.chip), _scaled(matrices, clip)
        controls = earlier = None if start is None else uploaded(start, matrices.device)
        if controls is None or maybe(stale):
            tiles = tiling.cut(matrices, gain)
            solved = layers.solve_in_place(twin, tiles.clamp_(-1, 1) if maybe(clip < 1) else tiles, earlier)
            controls = solved if earlier is None else pick(stale, solved, earlier)
        return cls(twin, tiling, scale, sums, controls)

    def applied_by(self, die: Die) -> Tensor:
        """The matrices that `die` makes of these controls, in the layer's own units."""
        assert self.controls is not None
        return self.tiling.join(layers.respond(die, self.controls)[0], self.scale)

    @cached_property
    def believed(self) -> Tensor:
        """The matrices that the twin expects."""
        return self.applied_by(self.twin)
