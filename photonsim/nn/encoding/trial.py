"""An encoding tried on a sample of a layer's vectors and rows, with the errors that the datasheet states.

Light is in units of one channel at its peak, and current in units of that light through a weight of 1.
"""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import torch
from torch import Tensor
from torch.nn.functional import pad

from photonsim.chip.expected import Expected
from photonsim.devices import converter
from photonsim.kernels import streams
from photonsim.nn.encoding.base import Encoding
from photonsim.nn.encoding.clipping import HEADROOM, Histogram, best_range, best_step
from photonsim.nn.encoding.observed import some_of

_COARSE_BITS = 4  # up to which rounding is nothing like added noise, and is tried literally
_ADC_SIGMAS = 5  # the ADC's usual full scale, in rms of what it reads
_LEAST_SHARE = 0.01
_KEPT_DRAWS = 1 << 16
_SPARE_NOISE = 0.05  # the share of the other noise's variance that a wider ADC range may add


def _draws(shape: torch.Size) -> Tensor:
    """Of noise. A small layer's are kept, as drawing them would be a tenth of its fit."""
    return (_normal if shape.numel() <= _KEPT_DRAWS else _normal.__wrapped__)(shape)


@lru_cache(maxsize=4)
@torch.inference_mode(False)
def _normal(shape: torch.Size) -> Tensor:
    return torch.randn(shape, generator=streams.generator("sums"), dtype=torch.float32, device="cpu")


@dataclass(frozen=True)
class Trial:
    expected: Expected
    passes: int
    levels: Tensor  # (vectors, groups, column blocks, width), signed for fields, or for two passes
    spans: Tensor  # (vectors, groups, column blocks)
    weights: Tensor  # (groups, column blocks, rows, width), in [−1, 1]
    scales: Tensor  # (groups, column blocks, rows)

    @classmethod
    def of(cls, encoding: Encoding, vectors: Tensor, rows: Tensor, expected: Expected) -> "Trial":
        tiling = encoding.tiling(rows, expected.chip)
        count = rows.shape[1]
        tiling = replace(
            tiling, height=min(tiling.height, count), width=min(tiling.width, tiling.inputs), cores=1
        )
        (levels, spans, _), (tiles, scales) = (
            encoding.spread(vectors, tiling.width),
            encoding.tiles(rows, tiling),
        )
        levels = pad(levels, (0, -tiling.inputs % tiling.width)).unflatten(-1, (-1, tiling.width))

        def stacked(of_blocks: Tensor) -> Tensor:
            return of_blocks.transpose(1, 2).flatten(2, 3)[:, :, :count].contiguous()

        of_tiles = scales.rows[:, None] * (1 if scales.tiles is None else stacked(scales.tiles))
        passes = expected.link.passes(bool(encoding.ranges.signed))
        return cls(expected, passes, levels, spans, stacked(tiling.by_block(tiles)), of_tiles)

    @cached_property
    def _light(self) -> Tensor:
        return self.levels.abs().clamp_(max=1)

    @cached_property
    def detector_variance(self) -> Tensor:
        """Of a tile's sum over its passes, for each vector."""
        power = self.expected.link.power(self._light).sum(-1)
        return self.expected.detector_variance(power / self.passes) * self.passes

    def error(self, of_vectors: Tensor, of_rows: Tensor) -> float:
        """The outputs' squared error, summed with these weights: (vectors,) and (groups, rows)."""
        expected, chip, light = self.expected, self.expected.chip, self._light
        squares = light.square().sum(-1)
        added = self.detector_variance + expected.weight_error**2 * squares
        added += (expected.weight_drift * self.levels.sum(-1)).square()
        bits = chip.dac.bits
        sent = converter.dac(level=light, bits=bits, bipolar=expected.link.coherent) if bits else light
        through_weights = (sent - self.levels.abs()).square_().sum(-1)
        through_weights += (expected.noise.rin + chip.modulator.bias_error**2) * squares
        lift = expected.link.lift
        added += lift**2 * (expected.noise.rin + chip.modulator.bias_error**2) * squares
        if chip.adc.bits:
            step = min(_ADC_SIGMAS / converter.adc_steps(chip.adc.bits), 2.0)
            through_weights += step**2 / 12 * squares.mean()
            if lift:  # the ADC's range must hold the offset of the brightest tiles too
                reach = lift * float(light.sum(-1).max()) / self.passes
                added += self.passes * (reach / converter.adc_steps(chip.adc.bits)) ** 2 / 12

        vectors = self.spans.double().square() * of_vectors[:, None, None]
        rows = self.scales.double().square() * of_rows[:, None]
        error = (vectors * added).sum(0) * rows.sum(-1)
        error += (vectors * through_weights).sum(0) * (rows * self.weights.square().mean(-1)).sum(-1)
        return float(error.sum())

    def weight_clip(self) -> float:
        """The share of the largest weight that should fill the bank's range, were none clipped yet."""
        expected = self.expected
        if not (expected.clips_weights and self._light.any()):
            return 1.0
        if not (magnitudes := Histogram.of(self.weights)).peak:
            return 1.0
        noise = float(self.detector_variance.mean() / self._light.square().sum(-1).mean())
        if (expected.weight_bits or 24) > _COARSE_BITS:
            return min(1.0, best_range(magnitudes, noise + expected.weight_error**2, 1.0))
        return best_step(some_of(self.weights[self.weights != 0], 4096), expected.applied, noise, 1.0)

    def adc_range(self) -> tuple[float, float]:
        """The full scale with the least error, and the share of sums that will pass it."""
        expected, width = self.expected, self.levels.shape[-1]
        widest = width * (1 + expected.link.lift)
        if not (bits := expected.chip.adc.bits):
            return widest, 0.0
        levels = torch.cat([self.levels, -self.levels]) if self.passes == 2 else self.levels
        light = expected.floor + (1 - expected.floor) * levels.clamp(expected.link.least_level, 1)
        variance = expected.detector_variance(expected.link.power(light).sum(-1))
        noise = float(variance.mean())
        variance += (expected.weight_error**2 + expected.noise.rin) * light.square().sum(-1)
        coarse = (expected.weight_bits or 24) <= _COARSE_BITS
        weights = expected.applied(self.weights) if coarse else self.weights
        sums = torch.einsum("vgci,gcoi->vgco", light, weights + expected.link.lift)
        sums = sums.addcmul_(_draws(sums.shape), variance.sqrt_()[..., None])
        currents, steps = sums.abs().nan_to_num_(0, 0), converter.adc_steps(bits)
        if not (peak := float(currents.max())):
            return widest, 0.0
        if bits <= _COARSE_BITS:
            sample = some_of(sums.flatten(), 4096)
            best = best_step(sample, lambda x: converter.adc(signal=x, full_scale=1, bits=bits), 0, 2 * peak)
        else:
            ceiling = HEADROOM * max(peak, float(self.levels.abs().max()))
            # A sum's error is multiplied by its scales, and the largest sums tend to have the largest.
            shares = (self.spans.repeat(self.passes, 1, 1)[..., None].double() * self.scales).square_()
            shares = shares.div_(shares.mean((0, 2), keepdim=True)).nan_to_num_(1, 1)
            best = best_range(
                Histogram.of(currents, shares.clamp_(min=_LEAST_SHARE)), 1 / (12 * steps**2), ceiling
            )
            best *= steps / (steps - 0.5)  # the top code is a step short of full scale
            best = max(best, min(ceiling, steps * (12 * _SPARE_NOISE * noise) ** 0.5))
        return best, int(currents.gt_(best).sum()) / currents.numel()
