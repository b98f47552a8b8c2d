"""How far each layer's output on a chip is from the exact one."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from photonsim import network
from photonsim.chip import Chip
from photonsim.chip.die import Die
from photonsim.init.graph import Graph, Node
from photonsim.init.tap import signal_variance, tapped
from photonsim.network.inputs import Inputs


class Reading(NamedTuple):
    """One call of a layer, on the chip."""

    output: Tensor
    own_noise: float
    """The variance of its error, against the exact product of the inputs that it was given."""


@torch.no_grad()
def read_on_chip(model: nn.Module, graph: Graph, inputs: Inputs, chip: Chip | Die) -> dict[Node, Reading]:
    """One pass on the die of seed 0, with the dropout masks of a digital pass."""
    sim = network.compile(model, chip, inputs.kwargs or inputs.args)
    layers = [node for node in graph.nodes if not node.is_modulator]
    calls: list[tuple[Tensor, Tensor]] = []
    names = {node.name for node in layers}

    def keep(name: str, _: Any, x: Tensor, forward: Callable[[Tensor], Tensor]) -> Tensor:
        output = forward(x)
        if name in names:
            calls.append((x.clone(), output.clone()))
        return output

    tapped(sim, inputs, keep)
    return {
        node: Reading(output, signal_variance(output - node.part(x), node.axis))
        for node, (x, output) in zip(layers, calls, strict=True)
    }
