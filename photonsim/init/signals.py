"""The signal and the gradient at each call of a model: measured on a batch, and by mean-field theory."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from photonsim.errors import InputError
from photonsim.init.curve import Response
from photonsim.init.graph import Graph, Node
from photonsim.init.tap import WEIGHTED, by_unit, signal_variance, tapped
from photonsim.kernels import streams
from photonsim.network.inputs import Inputs


@dataclass(frozen=True)
class Measured:
    """One call. Variances are about each neuron's own mean, and gradients' are about zero."""

    input: Tensor
    output: Tensor
    input_variance: float
    variance: float
    input_gradient: float
    gradient: float


class Predicted(NamedTuple):
    """Variances at a call's output."""

    variance: float
    gradient: float
    noise: float


def measure(model: nn.Module, graph: Graph, inputs: Inputs) -> dict[Node, Measured]:
    """The gradient is that of a random projection of the outputs, so it starts with a variance of 1."""
    ends: list[Tensor] = []

    def keep(_name: str, _part: Any, x: Tensor, forward: Callable[[Tensor], Tensor]) -> Tensor:
        x = x.clone().requires_grad_()
        ends.extend([x, forward(x)])
        return ends[-1].clone()  # an activation may work in place

    with torch.enable_grad():
        leaves = tree_leaves(tapped(model, inputs, keep))
        outputs = [leaf for leaf in leaves if isinstance(leaf, Tensor) and leaf.requires_grad]
        if not outputs:
            raise InputError("the model returns no tensor that a gradient can flow back from")
        signs = [
            torch.randint(2, y.shape, generator=streams.generator("probe")).to(y) * 2 - 1 for y in outputs
        ]
        found = torch.autograd.grad(outputs, ends, signs, materialize_grads=True)
    gradients = [float(gradient.double().square().mean()) for gradient in found]
    return {
        node: Measured(
            x.detach(), y.detach(), signal_variance(x, node.axis), signal_variance(y, node.axis), gx, gy
        )
        for node, x, y, gx, gy in zip(
            graph.nodes, ends[::2], ends[1::2], gradients[::2], gradients[1::2], strict=True
        )
    }


def predict(measured: dict[Node, Measured], own_noise: dict[Node, float]) -> dict[Node, Predicted]:
    """Variances carried forward from the inputs and back from the outputs, for independent Gaussian neurons.

    A layer's gain comes from its weights, and a modulator's from its curve about each neuron's mean drive.
    All else, such as pooling, dropout, a ReLU or a normalization, keeps its measured gain.
    """
    variances: dict[Node, float] = {}
    noises: dict[Node, float] = {}
    backward_gains: dict[Node, float] = {}
    for node, seen in measured.items():
        link = _ratio(seen.input_variance, sum(measured[source].variance for source in node.sources))
        variance = (
            link * sum(variances[source] for source in node.sources) if node.sources else seen.input_variance
        )
        if node.is_modulator:
            spread = torch.tensor(variance, dtype=torch.float64).sqrt()
            response = Response.of(node.part, by_unit(seen.input, node.axis).mean(1), spread)
            variances[node] = float(response.variance.mean())
            gain = backward_gains[node] = float(response.slope_squared.mean())
        elif isinstance(node.part, WEIGHTED):
            gain = float(node.part.weight.detach().double().flatten(1).square().sum(1).mean())
            variances[node], backward_gains[node] = (
                gain * variance,
                gain * seen.output.numel() / seen.input.numel(),
            )
        else:
            gain = _ratio(seen.variance, seen.input_variance)
            variances[node], backward_gains[node] = seen.variance, _ratio(seen.input_gradient, seen.gradient)
        noises[node] = gain * link * sum(noises[source] for source in node.sources) + own_noise.get(node, 0.0)

    gradients: dict[Node, float] = {}
    for node, seen in reversed(measured.items()):
        link = _ratio(seen.gradient, sum(measured[later].input_gradient for later in node.consumers))
        arriving = sum(gradients[later] * backward_gains[later] for later in node.consumers)
        gradients[node] = seen.gradient if node.is_output else link * arriving
    return {node: Predicted(variances[node], gradients[node], noises[node]) for node in measured}


def _ratio(after: float, before: float) -> float:
    """A measured gain. Where the signal has underflowed there is none, and the theory goes on alone."""
    return after / before if before else 1.0
