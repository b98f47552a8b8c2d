"""The comparison with plain torch that a card must pass before photonsim runs its kernels on it."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from photonsim.kernels import reference, streams
from photonsim.kernels.blocks import Blocks
from photonsim.kernels.gpu import passes
from photonsim.kernels.gpu.rings import GpuRows
from photonsim.kernels.job import BlockScaling, Optics, Scaling, Windows
from photonsim.kernels.placement import CPU, full_precision
from photonsim.kernels.rings import Rows
from photonsim.kernels.taps import Blur, Taps

Comparison = tuple[str, Tensor, Tensor, float]
"""What was computed, the card's result, that of plain torch on the CPU, and the most that they may differ."""


def compare(device: torch.device) -> None:
    """Run each kernel on a small problem, and raise if it is wrong."""
    with full_precision(CPU):
        for name, found, wanted, tolerance in (*_multiplies(device), *_rings(device)):
            if not (error := float((found.cpu() - wanted).abs().max())) <= tolerance:
                raise RuntimeError(f"{name} differs from the reference by {error:.2g}")


def _uniform(*shape: int) -> Tensor:
    return torch.rand(shape, generator=streams.generator("self-test", shape), dtype=torch.float32, device=CPU)


def _multiplies(device: torch.device) -> Iterator[Comparison]:
    """With noise, two cores, and tiles that the layer does not fill. The noise is about 0.1 of an output."""
    blocks = 1, 2, 3, 16  # groups, row blocks, column blocks, bank outputs
    optics = Optics(
        tiles=2 * _uniform(*blocks, 16) - 1,
        shot=1e-3 * _uniform(*blocks),
        idle_current=0.1 * _uniform(1, 2, 16),
        idle_light=0.7,
        modulation=0.02 * _uniform(2, 16, 256),
        dark=1e-3,
        rin=1e-3,
        shared_light=False,
    )
    gain = _uniform(1, 21)
    # The ADC is so fine that a sum which rounds the other way stays within the tolerance.
    spreading = Blocks(_uniform(1, 40) / 2, _uniform(1, 40) / 9, 8, 16, True, True, False)
    scaled = BlockScaling(spreading, _uniform(*blocks), _uniform(*blocks) - 0.5, 0.9, -0.1)
    light, noise = Taps((0.2, 0.7, 0.1), -1), Taps((0.6, 0.8), -1)
    cases = (
        ("a dense layer", 1, 16, None, Blur()),
        ("a convolution", 5, None, None, Blur(light, noise, 2)),
        ("block scaling", 3, 16, scaled, Blur(light)),
        ("fields", 1, 16, None, Blur(light)),
    )
    for name, places, adc_bits, block, blur in cases:
        taps = torch.arange(40, device=CPU)[None]
        windows = Windows(1.3 * _uniform(7, 39 + places) - 0.1, taps[0, :places], taps)
        job = windows, optics, Scaling(1.0, True, 8, adc_bits, 2.5, gain + 0.5, gain, block, blur=blur)
        if name == "fields":
            job = windows._replace(source=windows.source - 0.6), optics, job[2]._replace(coherent=True)
        if block is not None:  # sums in another order may put a level on the other side of a DAC's step
            smooth = optics._replace(modulation=optics.modulation[..., :0], dark=2e-3 * _uniform(16))
            job = windows, smooth, job[2]._replace(dac_bits=None)
        yield _compared(name, job, device)
    long_rows = optics._replace(
        tiles=_uniform(1, 2, 64, 16, 2) - 0.5,
        shot=1e-4 * _uniform(1, 2, 64, 16),
        modulation=optics.modulation[:, :2].contiguous(),
    )
    scaling = Scaling(1.0, True, 8, None, 2.5, gain + 0.5, gain)
    yield _compared("reused RIN", (Windows.of(_uniform(3, 1, 127)), long_rows, scaling), device)
    lone_row = optics._replace(
        tiles=optics.tiles[:, :1], shot=optics.shot[:, :1], idle_current=_uniform(1, 1, 16)
    )
    scaling = Scaling(1.0, True, 8, 16, 2.5, gain[:, :1] + 0.5, gain[:, :1])
    yield _compared("folded RIN", (Windows.of(_uniform(3, 1, 40)), lone_row, scaling), device)


def _compared(name: str, job: tuple[Windows, Optics, Scaling], device: torch.device) -> Comparison:
    moved: tuple[Windows, Optics, Scaling] = tree_map_only(Tensor, lambda t: t.to(device), job)
    return name, passes.multiply(*moved, 0).output, reference.multiply(*job, 0).output, 2e-3


def _rings(device: torch.device) -> Iterator[Comparison]:
    rows = Rows(
        0.09 + 0.02 * _uniform(1, 1, 5), 8 * _uniform(1, 1, 4), 0.9999, 0.9995, 0.9995, math.pi / 5, 0.37
    )
    fused, weight = GpuRows(tree_map_only(Tensor, lambda t: t.to(device), rows)), _uniform(3, 1, 1, 5) - 0.5
    detuning = rows.tune(weight, None, None, 1e-4)
    yield "the tuning of rings", fused.tune(weight.to(device), None, None, 1e-4), detuning, 2e-4
    yield "the response of rings", fused.respond(detuning.to(device))[0], rows.respond(detuning)[0], 2e-4
