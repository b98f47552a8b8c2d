"""Sending a layer's inputs through its hardware, by replaying the last call wherever that does the same."""

from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from photonsim.kernels import replay
from photonsim.kernels.job import Reading, Windows
from photonsim.kernels.passes import Call
from photonsim.nn.encoding import Encoding, Extremes
from photonsim.nn.hardware import Hardware
from photonsim.nn.program import Program, place_in_memory
from photonsim.nn.tally import CallWork


class _Recorded(NamedTuple):
    call: Call
    steps: replay.Recording
    work: CallWork
    held: object  # whatever its form knows by an address


class Sender:
    """For one layer on one piece of hardware."""

    def __init__(self) -> None:
        # Of inference and of training, each by its form: all that its steps were worked out from.
        self._latest: tuple[dict[object, _Recorded], ...] = {}, {}

    def send(
        self, hardware: Hardware, program: Program, encoding: Encoding, windows: Windows, bias: Tensor | None,
        extremes: Extremes | None, reads: int, lit: bool, key: int,
    ) -> tuple[Reading, CallWork]:  # fmt: skip
        source, places, taps = windows
        route, conditions = encoding.route(extremes), hardware.recordable(program, windows.count)
        form = (
            program, encoding.ranges, lit, reads, route, conditions, source.shape,
            id(places), id(taps), torch.get_num_threads(),
            None if bias is None else place_in_memory(bias),
        )  # fmt: skip
        latest = self._latest[program.training]
        if recorded := latest.pop(form, None):  # so that no other thread uses it meanwhile
            call, steps, work, _ = recorded
            call.source, call.key = source, key
            steps.replay()
        else:
            latest.clear()
            steps = replay.Recording()
            repeats = source.is_cpu and route is not None and conditions is not None
            with replay.recorded(steps if repeats else None):
                scaling_of = partial(encoding.scaling, program.scales, bias, *hardware.converters(lit))
                passes = encoding.passes(windows, scaling_of, extremes)
                hardware.multiply(call := Call(passes[0].windows.source, key), program, passes, reads, lit)
            sent = sum(one.windows.count for one in passes) / windows.count
            work = CallWork.of(
                program.tiling, windows.count, sent, reads, encoding, hardware.chip.readout == "adc"
            )
            if repeats:
                recorded = _Recorded(
                    call, steps, work, (places, taps, None if bias is None else bias.detach())
                )
        reading = call.finished()
        if recorded:
            latest[form] = recorded
        return reading, work
