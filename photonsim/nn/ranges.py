"""The ranges of a layer's inputs, weights and ADC, from its data and from the chip's datasheet."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from photonsim.devices.converter import adc_steps, dac_steps
from photonsim.kernels import streams
from photonsim.kernels.job import Windows
from photonsim.nn.clipping import Histogram, best_range
from photonsim.nn.hardware import Hardware
from photonsim.nn.program import row_peaks

_SAMPLED_VALUES = 1 << 16
_SAMPLED_ROWS = 128
_HEADROOM = 4.0  # the most that a range exceeds the largest value seen


class Ranges(NamedTuple):
    input: float  # the input that drives a modulator to its peak
    input_clip: float  # `input` over the largest input, where that is less than 1
    weight_clip: float  # the share of each row's largest weight that fills the bank's range
    adc: float  # full scale, in channels at their peak through a weight of 1
    adc_clipping: float  # the share of sums that is expected to pass it
    signed: float  # 1 if inputs take two passes, one for each sign


def _some(count: int, wanted: int) -> Tensor:
    if count <= wanted:
        return torch.arange(count)
    return torch.randint(count, (wanted,), generator=streams.generator("sample", count))


class Seen(NamedTuple):
    """What is kept of the inputs that a layer was given."""

    magnitudes: Histogram
    vectors: Tensor  # a sample, of shape (count, groups, inputs)
    signed: bool

    @classmethod
    def of(cls, windows: Windows) -> "Seen":
        chosen = _some(windows.count, max(64, _SAMPLED_VALUES // windows.taps.numel())).to(
            windows.taps.device
        )
        vectors = windows.vectors(chosen, windows.taps).nan_to_num(0, 0, 0).cpu()
        return cls(Histogram.of(windows.source), vectors, bool((windows.source < 0).any()))

    def __add__(self, other: "Seen") -> "Seen":  # type: ignore[override]
        vectors = torch.cat([self.vectors, other.vectors])
        if len(vectors) > 256 and vectors.numel() > 4 * _SAMPLED_VALUES:
            vectors = vectors[_some(len(vectors), len(vectors) // 2)]
        return Seen(self.magnitudes + other.magnitudes, vectors, self.signed or other.signed)


def saturates(hardware: Hardware) -> bool:
    """Whether inputs are clipped at their range, which is the doing of the DAC and the modulator."""
    return "dac" in hardware.impairments or "modulator" in hardware.impairments


def fit(seen: Seen, matrices: Tensor, hardware: Hardware, lit: bool, recent_peak: float = 0.0) -> Ranges:
    """Ranges with the least expected error. `recent_peak` is the largest input of other batches."""
    chip, peak = hardware.chip, seen.magnitudes.peak
    groups, outputs, inputs = matrices.shape
    rows = matrices[:, _some(outputs, _SAMPLED_ROWS)].nan_to_num(0, 0, 0).cpu()
    rows = rows / row_peaks(rows)[0][..., None]
    width = min(inputs, chip.bank.inputs)
    columns, weight_range = -(-inputs // width), chip.bank.weight_range

    def detector_variance(light: Tensor) -> Tensor:
        return (hardware.noise.dark + hardware.noise.shot * light) / weight_range**2

    # The detectors' variance, shared out among the products of a sum.
    levels = seen.vectors.abs() / (1.0 if lit else peak or 1.0)
    noise = float(detector_variance(levels.mean() * width)) * columns * (1 + seen.signed) / inputs

    input_range, input_clip = max(peak, recent_peak), 1.0
    if lit:
        input_range = 1.0
    elif peak and saturates(hardware):
        rounding = 1 / (12 * dac_steps(chip.dac.bits) ** 2) if chip.dac.bits else 0.0
        cost = noise / max(float(rows.square().mean()), 1e-12) + rounding + chip.modulator.bias_error**2
        best = best_range(seen.magnitudes, cost, _HEADROOM * peak)
        input_clip = min(1.0, best / peak)
        input_range = max(best, input_clip * recent_peak)
    input_range = max(input_range, 1e-30) if input_range else 1.0

    weight_clip = 1.0
    if ("weights" in hardware.impairments or saturates(hardware)) and peak and rows.any():
        cost = noise / max(float(levels.square().mean()), 1e-12) + hardware.weight_error**2
        weight_clip = best_range(Histogram.of(rows), cost, 1.0)

    adc_range, adc_clipping = float(width), 0.0
    if chip.adc.bits:
        levels = seen.vectors / input_range
        levels = (torch.cat([levels, -levels]) if seen.signed else levels).clamp(0, 1)
        light = pad(hardware.floor + (1 - hardware.floor) * levels, (0, columns * width - inputs))
        light = light.view(-1, groups, columns, width)
        tiles = pad((rows / weight_clip).clamp(-1, 1), (0, columns * width - inputs)).view(
            groups, -1, columns, width
        )
        sums = torch.einsum("sgci,goci->sgco", light, tiles)
        error = hardware.weight_error**2 + hardware.noise.rin
        variance = detector_variance(light.sum(-1, keepdim=True)) + error * light.square().sum(
            -1, keepdim=True
        )
        draws = torch.randn(sums.shape, generator=streams.generator("sums"), dtype=sums.dtype)
        currents, steps = Histogram.of(sums + variance.sqrt() * draws), adc_steps(chip.adc.bits)
        best = best_range(currents, 1 / (12 * steps**2), _HEADROOM * max(currents.peak, peak / input_range))
        adc_range = best * steps / (steps - 0.5) or adc_range  # the top code is a step short of full scale
        adc_clipping = currents.share_above(adc_range)
    return Ranges(input_range, input_clip, weight_clip, adc_range, adc_clipping, float(seen.signed))
