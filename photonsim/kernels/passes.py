"""A layer's passes through its tiles, each by the device's own kernel."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from photonsim.kernels import cpu, gpu, reference, replay, streams
from photonsim.kernels.job import Optics, Reading, Scaling, Windows
from photonsim.kernels.taps import SHARP, Read
from photonsim.kernels.transfers import Count


class Pass(NamedTuple):
    """Sending vectors through the tiles once. The outputs of a layer's passes add up to its own."""

    name: str  # of its noise
    windows: Windows
    scaling: Scaling
    samples: Tensor | None = None  # those that `windows` holds, if not all. The first pass holds all.
    tallied: int = 1  # how many times what it clips is counted

    def read(self, read: Read) -> "Pass":
        """Its share of one reading. Those of a pass have the same noise, each at its own instants."""
        scaling = self.scaling._replace(blur=read.blur)
        if read.share != 1:
            gain, bias = (replay.computed(torch.mul, x, read.share) for x in (scaling.gain, scaling.bias))
            scaling = scaling._replace(gain=gain, bias=bias)
        return self._replace(scaling=scaling, tallied=self.tallied * read.own)


@dataclass(slots=True)
class Call:
    """What differs between the calls of a layer that one recording serves, and the sum of the passes."""

    source: Tensor | None = None  # of the passes that hold all samples
    key: int = 0  # of the noise
    output: Tensor | None = None
    clipped_inputs: Count = 0
    clipped_sums: Count = 0

    def inputs(self, one: Pass) -> Callable[[], Tensor]:
        """What gives the pass's source, in this call and in later ones."""
        if one.samples is not None:
            return lambda: one.windows.source
        return lambda: self.source  # type: ignore[return-value]

    def add(self, reading: Reading, samples: Tensor | None, tallied: int) -> None:
        """Of these samples, or with None of all."""
        output, inputs, sums = reading
        if self.output is None:
            self.output = output
        elif samples is None:
            self.output.add_(output)
        else:
            self.output.index_add_(0, samples, output)
        if tallied:
            self.clipped_inputs += inputs * tallied
            self.clipped_sums += sums * tallied

    def finished(self) -> Reading:
        """The sum of its passes. It lets go of that and of the source, and can be used again."""
        assert self.output is not None
        reading = Reading(self.output, self.clipped_inputs, self.clipped_sums)
        self.source, self.output, self.clipped_inputs, self.clipped_sums = None, None, 0, 0
        return reading


def _kernel(one: Pass, optics: Optics) -> cpu.Multiply:
    """One that is recorded holds none of the inputs, which would otherwise stay in memory."""
    if replay.in_progress():
        return cpu.prepared(one.windows, optics, one.scaling)
    multiply = cpu.multiply if optics.tiles.is_cpu else reference.multiply
    if gpu.serves(optics.tiles.device):
        from photonsim.kernels.gpu.passes import multiply
    return lambda _, key, onto: multiply(one.windows, optics, one.scaling, key, onto)


def send(call: Call, one: Pass, optics: Optics) -> None:
    """Add one pass to `call`. Where no kernel takes its equalizer, each of that filter's taps is a pass."""
    blur = one.scaling.blur
    if blur.equalizer != SHARP and not (optics.tiles.is_cpu and cpu.equalizes(one.windows, one.scaling)):
        for read in blur.by_tap():
            send(call, one.read(read), optics)
        return
    kernel, inputs, (name, _, _, samples, tallied) = _kernel(one, optics), call.inputs(one), one

    def step() -> None:
        onto = None
        if samples is None:  # the kernel then adds to the sum by itself
            onto, call.output = call.output, None
        call.add(kernel(inputs(), streams.key(call.key, name), onto), samples, tallied)

    replay.repeated(step)
