"""The initializer that sets each layer's gain and each modulator's bias point."""

import math
from collections.abc import Callable
from functools import cache
from statistics import fmean
from typing import Any

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from photonsim.chip import Chip
from photonsim.chip.die import Die
from photonsim.devices.modulator import floor
from photonsim.errors import InputError
from photonsim.init.curve import Transfer, TransferCurve, rising_edge
from photonsim.init.graph import Graph, Node, working_copy
from photonsim.init.on_chip import read_on_chip
from photonsim.init.point import OperatingPoint, best_point
from photonsim.init.tap import WEIGHTED, by_unit, signal_variance, tapped
from photonsim.init.variance import Model, weighted_layers
from photonsim.network.inputs import Inputs

_TOLERANCE = 0.05  # of the spread: how far from its bias point a modulator may end up


@torch.inference_mode(False)
def operating_point_(
    model: Model,
    inputs: Any,
    chip: Chip | Die | None = None,
    *,
    curve: Transfer | tuple[ArrayLike, ArrayLike] | None = None,
    generator: torch.Generator | None = None,
) -> Model:
    """Orthogonal weights, with gains and biases that put every modulator at the best point for this depth.

    Args:
        inputs: a typical batch, of a hundred samples or more: a tensor, or a tuple or dict of them.
        chip: the hardware that the model will be trained on, whose noise and extinction move the point.
        curve: what the model's modulators really do, in place of their own curves. See `TransferCurve`.
    """
    weighted_layers(model)
    if not isinstance(chip, Chip | Die | None):
        raise InputError(f"chip must be a Chip or a Die, not a {type(chip).__name__}; see Chip.load")
    batch, copy = Inputs.of(inputs), working_copy(model)
    graph = Graph.of(copy, batch)
    _check(graph)
    for layer in dict.fromkeys(node.part for node in graph.nodes if not node.is_modulator):
        _reset(layer, generator)
    datasheet = chip.chip if isinstance(chip, Die) else chip
    leak = 0.0 if datasheet is None else float(floor(extinction_db=datasheet.active.modulator.extinction_db))
    if (given := None if curve is None else TransferCurve(curve)) is not None:
        rising_edge(given)  # a bad curve is refused here, where the model cannot be blamed

    @cache
    def real(own: Transfer) -> Transfer:
        return given or (lambda u: leak + (1 - leak) * own(u))

    setting = _Setting(graph, real, noise=0.0).apply(copy, batch)
    if chip is not None:
        readings = read_on_chip(copy, graph, batch, chip)
        # A layer's noise over its signal, times its light's variance, is that noise referred to the light.
        noises = [
            reading.own_noise / setting.variances[node] * setting.point(node.sources[-1]).light_variance
            for node, reading in readings.items()
            if node.sources and node.sources[-1].is_modulator
        ]
        setting = _Setting(graph, real, fmean(noises or [0.0])).apply(copy, batch)
    setting.verify(copy, batch)
    with torch.no_grad():
        for parameter, chosen in zip(model.parameters(), copy.parameters(), strict=True):
            parameter.copy_(chosen)
    return model


def _check(graph: Graph) -> None:
    driven = [node for node in graph.nodes if node.is_modulator and node.sources]
    if not driven:
        raise InputError(
            "no layer of this model drives an MZM, so it has no operating point; use ps.nn.MZM as its "
            "activation, or ps.init.he_ for a ReLU network"
        )
    for driver in filter(None, map(_driver, driven)):
        if driver.part.bias is None:
            raise InputError(f"layer {driver.name!r} drives an MZM, and needs a bias to set its bias point")


def _driver(modulator: Node) -> Node | None:
    """The layer whose bias sets a modulator's bias point: the last of those that feed it."""
    return next((source for source in reversed(modulator.sources) if not source.is_modulator), None)


@torch.no_grad()
def _reset(layer: Any, generator: torch.Generator | None) -> None:
    if isinstance(layer, WEIGHTED):
        drawn = torch.empty(layer.weight.shape, device=generator.device if generator else None)
        layer.weight.copy_(nn.init.orthogonal_(drawn, generator=generator))
    else:
        layer.weight.fill_(1)
    if layer.bias is not None:
        layer.bias.zero_()


class _Setting:
    """One pass that sets each layer as the batch reaches it."""

    def __init__(self, graph: Graph, real: Callable[[Transfer], Transfer], noise: float) -> None:
        self.graph, self.real = graph, real
        self.noise, self.depth, self.branch_share = noise, graph.depth, 1 / (2 * graph.branches)
        self.variances: dict[Node, float] = {}
        self.biased: list[Node] = []
        self._best = cache(best_point)

    def point(self, modulator: Node) -> OperatingPoint:
        curve = self.real(modulator.part)
        if any(node.is_modulator for node in (*modulator.sources, *modulator.consumers)):
            # A skip takes the light to the next modulator with no weights between. So the light must not
            # outgrow the drive, and the curve's bends add in amplitude, not in power.
            return self._best(curve, self.depth**2, self.noise / self.depth, 1 / (1 + self.branch_share))
        return self._best(curve, self.depth, self.noise)

    @torch.no_grad()
    def apply(self, model: nn.Module, batch: Inputs) -> "_Setting":
        calls = iter(self.graph.nodes)
        owners: dict[int, Node] = {}  # weights that are used twice are set where they are used first

        def visit(_name: str, _part: Any, x: Tensor, forward: Callable[[Tensor], Tensor]) -> Tensor:
            node = next(calls)
            if node.is_modulator:
                driver = _driver(node)
                if driver and owners[id(driver.part.weight)] is driver and node is driver.modulator:
                    x.copy_(self._bias(node, driver, x))  # in place, since a skip may carry it on
                output = self.real(node.part)(x)
            else:
                output = forward(x)
                if owners.setdefault(id(node.part.weight), node) is node:
                    output = _adjust(node, output, self._variance_for(node), 0.0)
            self.variances[node] = signal_variance(output, node.axis)
            return output

        tapped(model, batch, visit)
        return self

    def _variance_for(self, layer: Node) -> float:
        modulator = layer.modulator
        wanted = 1.0 if modulator is None else self.point(modulator).spread ** 2
        if layer.skips:
            skipped = sum(self.variances[skip] for skip in layer.skips)
            return max(self.branch_share * skipped, wanted - skipped if modulator else 0.0)
        return wanted / (sum(not source.skips for source in modulator.sources) if modulator else 1)

    def _bias(self, modulator: Node, driver: Node, u: Tensor) -> Tensor:
        """Measured at the modulator itself, so that pooling or a sum on the way there is allowed for."""
        point = self.point(modulator)
        if u.ndim < 2 or u.shape[driver.axis] != driver.part.bias.shape[-1]:
            raise _obstructed(driver)
        u = _adjust(driver, u, point.spread**2 if len(modulator.sources) == 1 else None, point.bias)
        self.variances[driver] = point.spread**2 if len(modulator.sources) == 1 else self.variances[driver]
        self.biased.append(modulator)
        return u

    @torch.no_grad()
    def verify(self, model: nn.Module, batch: Inputs) -> None:
        """`_bias` takes it that a change of bias reaches the modulator unchanged. This proves it."""
        calls = iter(self.graph.nodes)

        def visit(_name: str, _part: Any, x: Tensor, forward: Callable[[Tensor], Tensor]) -> Tensor:
            node = next(calls)
            if node in self.biased:
                point = self.point(node)
                if not (by_unit(x, node.axis).mean(1) - point.bias).abs().mean() <= _TOLERANCE * point.spread:
                    raise _obstructed(_driver(node) or node)
            return self.real(node.part)(x) if node.is_modulator else forward(x)

        tapped(model, batch, visit)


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
