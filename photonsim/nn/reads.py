"""The reads of one pass on a simulated die: each by itself, or all as one where that gives the same."""

import torch
from torch import Tensor

from photonsim.chip.channel import Channel
from photonsim.devices.converter import adc_steps
from photonsim.kernels import replay
from photonsim.kernels.job import Optics, Scaling
from photonsim.kernels.lasers import SLIGHT_RIN
from photonsim.kernels.passes import Call, Pass, send
from photonsim.kernels.transfers import uploaded
from photonsim.nn.hardware import Hardware

_DITHERING = 0.5  # of an ADC step: noise of this rms makes rounding act as independent noise
_COARSE_BITS = 4  # up to which the best range of an ADC clips many single reads
_FINEST_BITS = 24


def send_reads(
    hardware: Hardware, channel: Channel, call: Call, one: Pass, optics: Optics, reads: int, lit: bool
) -> None:
    """Add one pass to `call`. `channel` is the die's own, and the rest is as in `Hardware.multiply`."""
    if lit:
        optics = optics._replace(modulation=optics.modulation[..., :0])
    believed, equalizer = hardware.believed_channel, hardware.equalizer(reads)
    if reads > 1 and (averaged := _averaged(optics, channel, one.scaling, reads)) is not None:
        scaling = one.scaling._replace(adc_bits=one.scaling.adc_bits and _FINEST_BITS)
        one, believed = one._replace(scaling=scaling, tallied=reads), believed.averaged(reads)[0]
        (optics, channel), reads = averaged, 1
    for read in channel.reads(reads, equalizer):
        send(call, one.read(read), optics)
    if hardware.link.offset:
        offset, exact = _offset(hardware, one, optics, lit)
        for read in believed.reads(reads, equalizer):
            send(call, offset.read(read), exact)


def _averaged(
    optics: Optics, channel: Channel, scaling: Scaling, reads: int
) -> tuple[Optics, Channel] | None:
    """Optics and a channel whose one read has the mean and covariance of the mean of `reads`, if any do.

    The ADC's rounding averages out only where the detectors' noise dithers it, even in the dark. Its clipping
    must not depend on that noise.
    """
    if scaling.adc_bits and scaling.adc_bits <= _COARSE_BITS:
        return None
    step = scaling.adc_range / adc_steps(scaling.adc_bits) if scaling.adc_bits else 0.0
    darks = optics.dark.tolist() if isinstance(optics.dark, Tensor) else [optics.dark]
    dithers = _DITHERING * step <= min(darks) ** 0.5 and max(darks) ** 0.5 <= scaling.adc_range / 3
    if optics.rin > SLIGHT_RIN or (step and not dithers):
        return None
    rounding, gain = step**2 / 12, channel.averaged(reads)[1]
    white = round(rounding / (sum(darks) / len(darks) + rounding), 2) if rounding else 0.0
    mean = optics._replace(
        shot=replay.computed(torch.mul, optics.shot, gain),
        dark=optics.dark * gain + rounding / reads,
        rin=optics.rin * gain,
    )
    return mean, channel.averaged(reads, white)[0]


def _offset(hardware: Hardware, one: Pass, optics: Optics, lit: bool) -> tuple[Pass, Optics]:
    """Takes off the offset that the twin expects: the light through equal weights, read exactly."""
    lift, (*_, columns, _, width) = hardware.link.lift, optics.tiles.shape
    idle = columns * width - one.windows.taps.shape[1]
    modulation = hardware.believed_modulation[..., : 0 if lit else None]
    exact = optics._replace(
        tiles=torch.full_like(optics.tiles, lift),
        shot=torch.zeros_like(optics.shot),
        idle_current=torch.full_like(optics.idle_current, lift * idle * hardware.floor),
        modulation=uploaded(modulation, optics.tiles.device),
        dark=0.0,
        rin=0.0,
    )
    scaling, block = one.scaling, one.scaling.block
    scaling = scaling._replace(
        adc_bits=None,
        gain=replay.computed(torch.neg, scaling.gain),
        bias=torch.zeros_like(scaling.bias),
        block=None if block is None else block._replace(of_origin=0.0, of_span=0.0),
    )
    return one._replace(scaling=scaling, tallied=0), exact
