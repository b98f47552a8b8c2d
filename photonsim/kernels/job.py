"""What the tiled multiply is given, and what it gives back.

Light is in units of one channel at its modulator's peak, and current in units of that light through a
weight of 1. Tile `(group, row_block, column_block)` runs on core `flat index % cores`.
"""

from typing import NamedTuple

from torch import Tensor

from photonsim.devices.converter import dac
from photonsim.kernels.scalars import Scalar, held

CLIP_LEVEL = 1.0001  # an input above this counts as clipped; rounding alone never gets there


class Windows(NamedTuple):
    """The input vectors of a layer, left in place: a convolution never unfolds its input.

    Entry k of the vector at place p, for group g, is `source[sample, places[p] + taps[g, k]]`.
    """

    source: Tensor  # (samples, features), float32 and contiguous
    places: Tensor  # (places,)
    taps: Tensor  # (groups, inputs)

    @property
    def count(self) -> int:  # type: ignore[override]
        return len(self.source) * len(self.places)

    def vectors(self, chosen: Tensor, taps: Tensor) -> Tensor:
        """The vectors with these flat numbers, at some of the taps: shape (len(chosen), *taps.shape)."""
        starts = chosen // len(self.places) * self.source.shape[1] + self.places[chosen % len(self.places)]
        return self.source.take(starts.view(-1, *[1] * taps.ndim) + taps)


class Optics(NamedTuple):
    """A programmed layer, as the light finds it."""

    tiles: Tensor  # (groups, row blocks, column blocks, bank outputs, bank inputs): the effective weights
    shot: Tensor  # as `tiles` less its last axis: a row's variance for each unit of light in its tile
    idle_current: (
        Tensor  # (groups, row blocks, bank outputs): what leaks through the last tile's unused channels
    )
    idle_light: float  # and the light in those channels
    modulation: (
        Tensor  # (cores, bank inputs, knots): light minus level at even knots on [0, 1]; may have none
    )
    dark: float  # a row's variance with no light
    rin: float  # variance of a channel's power over its square
    shared_light: bool  # whether all row blocks take the same light, which they can only on one core


class Scaling(NamedTuple):
    """One pass: from the layer's numbers to light, and from current back to numbers."""

    input_gain: Scalar  # level = input · input_gain, and dark where that is negative
    saturates: bool  # whether the level stops at 1
    dac_bits: int | None
    adc_bits: int | None  # with no ADC, the tiles' currents add and take one draw of noise
    adc_range: Scalar
    gain: Tensor  # (groups, outputs): output = summed current · gain + bias
    bias: Tensor

    def levels(self, inputs: Tensor) -> tuple[Tensor, Scalar]:
        """What the DAC puts out for these inputs, and how many of them it clipped."""
        level, clipped = (inputs * self.input_gain).clamp(min=0), 0
        if self.saturates:
            level, clipped = level.clamp(max=1), held((level > CLIP_LEVEL).sum())
        return dac(level=level, bits=self.dac_bits) if self.dac_bits else level, clipped

    def output(self, currents: Tensor, windows: Windows) -> Tensor:
        """Summed currents of shape (vectors, groups, row blocks, bank outputs) as a reading's output."""
        output = currents.flatten(2)[..., : self.gain.shape[1]] * self.gain + self.bias
        return output.reshape(len(windows.source), len(windows.places), self.gain.numel()).mT.contiguous()


class Reading(NamedTuple):
    output: Tensor  # (samples, groups · outputs, places)
    clipped_inputs: Scalar
    clipped_sums: Scalar
