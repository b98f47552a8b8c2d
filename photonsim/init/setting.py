"""One pass of a batch that sets each layer's gain and biases as it reaches them."""

import math
from functools import cache
from statistics import fmean
from typing import NamedTuple, Self

from torch import Tensor, nn

from photonsim.errors import InputError
from photonsim.init.curve import Transfer
from photonsim.init.graph import Graph, Node
from photonsim.init.layers import WEIGHTED, by_unit, power_gain, signal_variance
from photonsim.init.on_chip import Reading
from photonsim.init.point import OperatingPoint, best_point
from photonsim.kernels import streams

_TOLERANCE = 0.05  # of the spread: how far from its bias point a modulator may end up


class Noise(NamedTuple):
    """Variances that a chip adds. It scales each row to the bank, so no change of gain moves them."""

    at_inputs: dict[Node, float]
    """Each layer's own, referred to its inputs."""
    in_light: float
    """Their mean, referred to the light of the modulator before."""


NOISELESS = Noise({}, 0.0)


class Setting:
    """It changes the layers in `free`. Run it without gradients."""

    def __init__(self, graph: Graph, free: set[nn.Module], noise: Noise) -> None:
        self.graph, self.free, self.noise = graph, free, noise
        self.depth, self.branch_share = graph.depth, 1 / (2 * graph.branches)
        self.variances: dict[Node, float] = {}
        self.biased: list[Node] = []
        self._owners: dict[Tensor, Node] = {}  # weights that are used twice are set where they are used first
        self._best = cache(best_point)

    def apply(self) -> Self:
        self.graph.replay(self._set)
        return self

    def verify(self) -> None:
        """`_bias` takes it that a change of bias reaches the modulator unchanged. This proves it."""

        def visit(node: Node, x: Tensor, forward: Transfer) -> Tensor:
            if node in self.biased:
                point = self._point(node)
                if not (by_unit(x, node.axis).mean(1) - point.bias).abs().mean() <= _TOLERANCE * point.spread:
                    raise _obstructed(node.driver or node)
            return self._noisy(node, forward(x))

        self.graph.replay(visit)

    def noise_in(self, readings: dict[Node, Reading]) -> Noise:
        """From readings that were taken with the weights of this setting."""
        own = {node: reading.own_noise for node, reading in readings.items() if self.variances[node]}
        in_light = [
            noise / self.variances[node] * self._point(node.sources[-1]).light_variance
            for node, noise in own.items()
            if node.sources and node.sources[-1].is_modulator
        ]
        at_inputs = {
            node: own[node] / power_gain(node.part) for node in own if isinstance(node.part, WEIGHTED)
        }
        return Noise(at_inputs, fmean(in_light or [0.0]))

    def _noisy(self, node: Node, output: Tensor) -> Tensor:
        """Noise drives a modulator too, so it counts towards the spread. Each pass draws the same."""
        if node not in self.noise.at_inputs:
            return output
        draws = streams.normal(output.shape, streams.generator("setting", self.graph.nodes.index(node)))
        return output + math.sqrt(self.noise.at_inputs[node] * power_gain(node.part)) * draws.to(output)

    def _set(self, node: Node, x: Tensor, forward: Transfer) -> Tensor:
        driver = node.driver
        if driver and self._owners.get(driver.part.weight) is driver and node is driver.modulator:
            x.copy_(self._bias(node, driver, x))  # in place, since a skip may carry it on
        output = self._noisy(node, forward(x))
        if node.part in self.free and self._owners.setdefault(node.part.weight, node) is node:
            output = _adjust(node, output, self._variance_for(node), 0.0)
        self.variances[node] = signal_variance(output, node.axis)
        return output

    def _point(self, modulator: Node) -> OperatingPoint:
        curve, noise = modulator.part, self.noise.in_light
        if any(node.is_modulator for node in (*modulator.sources, *modulator.consumers)):
            # A skip takes the light to the next modulator with no weights between. So the light must not
            # outgrow the drive, and the curve's bends add in amplitude, not in power.
            return self._best(curve, self.depth**2, noise / self.depth, 1 / (1 + self.branch_share))
        return self._best(curve, self.depth, noise)

    def _variance_for(self, layer: Node) -> float:
        modulator = layer.modulator
        wanted = 1.0 if modulator is None else self._point(modulator).spread ** 2
        if layer.skips:
            skipped = sum(self.variances[skip] for skip in layer.skips)
            return max(self.branch_share * skipped, wanted - skipped if modulator else 0.0)
        return wanted / (sum(not source.skips for source in modulator.sources) if modulator else 1)

    def _bias(self, modulator: Node, driver: Node, u: Tensor) -> Tensor:
        """Measured at the modulator itself, so that pooling or a sum on the way there is allowed for."""
        point = self._point(modulator)
        if u.ndim < 2 or u.shape[driver.axis] != driver.part.bias.shape[-1]:
            raise _obstructed(driver)
        self.biased.append(modulator)
        if len(modulator.sources) > 1:  # the driver's gain acts on only a part of this sum
            return _adjust(driver, u, None, point.bias)
        self.variances[driver] = point.spread**2
        return _adjust(driver, u, point.spread**2, point.bias)


def _adjust(node: Node, values: Tensor, variance: float | None, mean: float) -> Tensor:
    """Change a layer so that `values`, which follow its output, get this variance and this mean."""
    layer, found = node.part, signal_variance(values, node.axis)
    if not 0 < found < math.inf:
        raise InputError(
            f"the output of layer {node.name!r} does not vary over the batch, so its gain cannot be set; "
            "pass a hundred or more different samples"
        )
    gain = 1.0 if variance is None else math.sqrt(variance / found)
    layer.weight.mul_(gain)
    if layer.bias is None:
        return values * gain
    shift = (mean - gain * by_unit(values, node.axis).mean(1)).to(values.dtype)
    layer.bias.mul_(gain).add_(shift)
    return (values.movedim(node.axis, -1) * gain + shift).movedim(-1, node.axis)


def _obstructed(layer: Node) -> InputError:
    return InputError(
        f"the bias of layer {layer.name!r} does not reach its MZM unchanged, so it sets no bias point; "
        "put only pooling and sums between them, and give a normalization there its own weight and bias"
    )
