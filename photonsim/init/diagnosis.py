"""Whether a model can be trained from its present weights."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import cache
from typing import Any

import pandas as pd
from torch import Tensor, nn

from photonsim.chip import Chip
from photonsim.chip.die import Die
from photonsim.errors import InputError
from photonsim.init.curve import rising_edge
from photonsim.init.graph import Graph, working_copy
from photonsim.init.on_chip import read_on_chip
from photonsim.init.signals import measure, predict
from photonsim.init.tap import by_unit
from photonsim.network.inputs import Inputs

VANISHED = 1e-16
"""A variance whose root is under Adam's ε, and under float32's precision beside a value near 1."""
EXPLODED = 1e8
DROWNED_DB = -10.0


@dataclass(frozen=True)
class LayerDiagnosis:
    """A layer's output u. SNR is None without a chip, and the shares unless it drives a modulator."""

    name: str
    variance: float
    predicted_variance: float
    gradient_variance: float
    predicted_gradient_variance: float
    snr_db: float | None
    predicted_snr_db: float | None
    dark: float | None
    """The share of drives, over neurons and samples, at or below the null."""
    past_peak: float | None


@dataclass(frozen=True, repr=False)
class Diagnosis:
    """Print it, or read its fields."""

    layers: tuple[LayerDiagnosis, ...]
    problems: tuple[str, ...]
    """Each is a reason that the model will not train."""

    def table(self) -> pd.DataFrame:
        """A row for each call of a layer."""
        return pd.DataFrame(map(asdict, self.layers))

    def __repr__(self) -> str:
        table = self.table().dropna(axis=1, how="all")
        table.columns = table.columns.str.replace("predicted_.*", "(predicted)", regex=True)
        verdict = "No obstacle to training was found."
        if self.problems:
            verdict = f"This initialization will not train: {'; '.join(self.problems)}."
        return f"{table.to_string(index=False, na_rep='', float_format='{:.3g}'.format)}\n{verdict}"


def diagnose(model: nn.Module, inputs: Any, chip: Chip | Die | None = None) -> Diagnosis:
    """Measure each layer on a typical batch, in training mode. The model is left as it was."""
    batch, copy = Inputs.of(inputs), working_copy(model).requires_grad_()
    graph = Graph.of(copy, batch)
    if all(node.is_modulator for node in graph.nodes):
        raise InputError("the model calls no dense or convolutional layer to diagnose")
    measured = measure(copy, graph, batch)
    if not any(seen.input_variance for seen in measured.values()):
        raise InputError("the inputs do not vary over the batch; pass a hundred or more different samples")
    readings = {} if chip is None else read_on_chip(copy, graph, batch, chip)
    predicted = predict(measured, {node: reading.own_noise for node, reading in readings.items()})
    edge_of, layers = cache(rising_edge), []
    for node, seen in measured.items():
        if node.is_modulator:
            continue
        theory, snr, expected_snr, dark, past_peak = predicted[node], None, None, None, None
        if node in readings:
            snr = _snr_db(by_unit(seen.output, node.axis), by_unit(readings[node].output, node.axis))
            expected_snr = _db(theory.variance, theory.noise)
        if modulator := node.modulator:
            u, (foot, peak) = measured[modulator].input, edge_of(modulator.part)
            dark, past_peak = float((u <= foot).double().mean()), float((u > peak).double().mean())
        variances = seen.variance, theory.variance, seen.gradient, theory.gradient
        layers.append(LayerDiagnosis(node.name, *variances, snr, expected_snr, dark, past_peak))
    return Diagnosis(tuple(layers), tuple(_problems(layers)))


def _snr_db(exact: Tensor, on_chip: Tensor) -> float:
    """The part of the chip's output that follows the exact one, over the rest. Clipping cannot flatter it."""
    exact, on_chip = (rows - rows.mean(1, keepdim=True) for rows in (exact, on_chip))
    following = (exact * ((exact * on_chip).sum() / exact.square().sum())).nan_to_num()
    return _db(float(following.square().mean()), float((on_chip - following).square().mean()))


def _db(signal: float, noise: float) -> float:
    if not signal:
        return -math.inf
    return 10 * (math.log10(signal) - math.log10(noise)) if noise else math.inf


def _problems(layers: list[LayerDiagnosis]) -> Iterator[str]:
    """From the measurements alone. A layer that starts at zero inside a residual branch is no problem."""
    first, last = layers[0], layers[-1]
    if broken := next((layer for layer in layers if not math.isfinite(layer.variance)), None):
        yield f"the output of layer {broken.name!r} is not finite"
        return
    # A last layer of zeros passes nothing either way, yet learns at once from the signal that reaches it.
    reaching = max(layer.variance for layer in layers[-2:])
    if reaching < VANISHED and len(layers) > 1:
        lost = next(layer for layer in layers if layer.variance < VANISHED)
        yield f"the signal's variance falls under {VANISHED:g} at layer {lost.name!r}"
    if last.variance > EXPLODED:
        yield f"the signal's variance grows to {last.variance:.2g}"
    if not first.gradient_variance <= EXPLODED:
        yield f"the gradient's variance grows {first.gradient_variance:.2g} times on its way back"
    if first.gradient_variance < VANISHED and (last.variance or reaching < VANISHED):
        yield f"the gradient's variance falls to {first.gradient_variance:.2g} on its way back"
    if last.snr_db is not None and last.variance and last.snr_db < DROWNED_DB:
        yield f"on the chip, the outputs' SNR is {last.snr_db:.0f} dB"
