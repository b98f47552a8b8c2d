"""What the tiled multiply is given, and what it gives back.

Light is in units of one channel at its modulator's peak, and current in units of that light through a
weight of 1. It is a power, or on a coherent link a field, which has a sign. Tile `(group, row_block,
column_block)` runs on core `flat index % cores`, counted from the layer's first core.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from photonsim.devices.converter import dac
from photonsim.kernels.blocks import Blocks
from photonsim.kernels.taps import Blur
from photonsim.kernels.transfers import Count, counted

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
        return self.source.shape[0] * self.places.shape[0]

    def vectors(self, chosen: Tensor, taps: Tensor) -> Tensor:
        """The vectors with these flat numbers, at some of the taps: shape (len(chosen), *taps.shape)."""
        starts = chosen // len(self.places) * self.source.shape[1] + self.places[chosen % len(self.places)]
        return self.source.take(starts.view(-1, *[1] * taps.ndim) + taps)

    def unfolded(self, start: int = 0, stop: int | None = None) -> Tensor:
        """A run of the vectors, with the shape (count, groups, inputs)."""
        chosen = torch.arange(start, self.count if stop is None else stop, device=self.source.device)
        return self.vectors(chosen, self.taps)

    @classmethod
    def of(cls, vectors: Tensor) -> "Windows":
        """Of vectors with the shape (count, groups, inputs)."""
        taps = torch.arange(vectors.shape[1:].numel(), device=vectors.device).view(vectors.shape[1:])
        return cls(vectors.flatten(1).contiguous(), taps.new_zeros(1), taps)


class Optics(NamedTuple):
    """A programmed layer, as the light finds it."""

    tiles: Tensor  # (groups, row blocks, column blocks, bank outputs, bank inputs): the effective weights
    shot: Tensor  # as `tiles` less its last axis: a row's variance for each unit of power in its tile
    idle_current: (
        Tensor  # (groups, row blocks, bank outputs): what leaks through the last tile's unused channels
    )
    idle_light: float  # and the power in those channels
    modulation: (
        Tensor  # (cores, bank inputs, knots): light minus level at even knots over all levels; may have none
    )
    dark: float | Tensor  # a row's variance with no light: of all rows, or of each of a bank's outputs
    rin: float  # variance of a channel's power over its square
    shared_light: bool  # whether all row blocks take the same light, which they can only on one core


class BlockScaling(NamedTuple):
    """How inputs are spread over the DAC's range, and how that is undone after each tile.

    A row's sum takes `span · gain · current + (of_origin · origin + of_span · span) · sums` from a tile.
    """

    blocks: Blocks
    gain: Tensor  # (groups, row blocks, column blocks, bank outputs); all ones unless `blocks.by_tile`
    sums: Tensor  # the same shape: what a tile adds for a level of 1 in each channel
    of_origin: float
    of_span: float

    def offsets(self, spans: Tensor, origins: Tensor) -> Tensor:
        """The second term, over all tiles of a row: (vectors, groups, row blocks, bank outputs)."""
        light = self.of_origin * origins + self.of_span * spans
        return torch.einsum("vgc,grco->vgro", light, self.sums)


class Scaling(NamedTuple):
    """One pass: from the layer's numbers to light, and from current back to numbers."""

    input_gain: float  # level = input · input_gain, and dark where that is negative, unless `coherent`
    saturates: bool  # whether the level stops at ±1
    dac_bits: int | None
    adc_bits: int | None
    adc_range: float
    gain: Tensor  # (groups, outputs): output = summed current · gain + bias
    bias: Tensor
    block: BlockScaling | None = None  # whose levels then stand for the inputs
    coherent: bool = False  # whether levels are fields: signed, and with one laser's noise for a whole tile
    blur: Blur = Blur()

    @property
    def by_tile(self) -> bool:
        """Whether each tile is read by itself. If not, their currents add and take one draw of noise."""
        return bool(self.adc_bits) or (self.block is not None and self.block.blocks.by_tile)

    def levels(self, inputs: Tensor) -> tuple[Tensor, Count]:
        """What the DAC puts out for these inputs, and how many of them it clipped."""
        level = inputs * self.input_gain if self.coherent else (inputs * self.input_gain).clamp(min=0)
        clipped = counted(level.abs() > CLIP_LEVEL) if self.saturates else 0
        level = level.clamp(-1, 1) if self.saturates else level
        return dac(
            level=level, bits=self.dac_bits, bipolar=self.coherent
        ) if self.dac_bits else level, clipped

    def output(self, currents: Tensor, windows: Windows) -> Tensor:
        """Summed currents of shape (vectors, groups, row blocks, bank outputs) as a reading's output."""
        output = currents.flatten(2)[..., : self.gain.shape[1]] * self.gain + self.bias
        return output.reshape(len(windows.source), len(windows.places), self.gain.numel()).mT.contiguous()


class Reading(NamedTuple):
    output: Tensor  # (samples, groups · outputs, places)
    clipped_inputs: Count
    clipped_sums: Count
