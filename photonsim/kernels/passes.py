"""A layer's passes through its tiles, one for each sign of the inputs, by the device's own kernel."""

import torch

from photonsim.kernels import cpu, gpu, reference, streams
from photonsim.kernels.job import Optics, Reading, Scaling, Windows
from photonsim.kernels.scalars import Scalar, maybe, pick


def multiply(windows: Windows, optics: Optics, scaling: Scaling, signed: Scalar, key: int) -> Reading:
    """The pass of the positive inputs, less that of the negative ones if they are `signed`."""
    if gpu.serves(windows.source.device):
        from photonsim.kernels.gpu import passes

        return passes.multiply(windows, optics, scaling, signed, key)
    one_pass = cpu.multiply if windows.source.is_cpu else reference.multiply
    plus = one_pass(windows, optics, scaling, streams.key(key, "+"))
    if not maybe(signed):
        return plus
    scaling = scaling._replace(input_gain=-scaling.input_gain, bias=torch.zeros_like(scaling.bias))
    key = streams.key(key, "-")
    if windows.source.is_cpu:
        _, inputs, sums = cpu.multiply(
            windows, optics, scaling._replace(gain=-scaling.gain), key, plus.output
        )
    else:
        output, inputs, sums = (pick(signed, part, 0) for part in one_pass(windows, optics, scaling, key))
        plus.output.sub_(output)
    return Reading(plus.output, plus.clipped_inputs + inputs, plus.clipped_sums + sums)
