"""How much of the error of a model's outputs each layer causes, from a few backward passes.

To first order, a layer's error e moves a weighted sum of the outputs by g·e, where g is that sum's gradient
at the layer's output. With random weights, a *probe*, the mean of (g·e)² is the squared error that the
layer causes. One pass therefore measures all layers, where paired runs need one for each.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from photonsim.chip.die import Die
from photonsim.deploy.batches import Batch
from photonsim.deploy.passes import Design, without_clipping_warnings
from photonsim.kernels import streams
from photonsim.kernels.placement import device_of, full_precision
from photonsim.network import reconnect
from photonsim.network.interception import Interceptor, runtime_of
from photonsim.network.model_checks import taking
from photonsim.network.runtime import Runtime
from photonsim.nn.geometry import Geometry
from photonsim.training.scorers import main_output
from photonsim.training.task import Values

PROBES = 4  # backward passes for each forward pass
MANY_READS = 64  # leave little but the error that repeats
_HELD_VALUES = 5e7  # of the layers' outputs, which a backward pass needs all at once
NO_GRADIENTS = (
    "The model has no gradients from its outputs to its layers, so each layer's share of the error is taken "
    "from its SNR alone."
)

Probe = Callable[[Tensor, torch.Generator], Tensor]


@dataclass(frozen=True)
class LayerError:
    """The mean squared error of the model's outputs that one layer causes, in the probe's units."""

    noise: float  # with one read; more reads average it
    repeating: float  # as from a wrong weight
    snr_db: float  # at the layer's own output

    def at(self, reads: int) -> float:
        return self.noise / reads + self.repeating


@dataclass(frozen=True)
class Sensitivity:
    layers: dict[str, LayerError]
    from_gradients: bool  # if not, a layer's error is taken relative to its own output

    def shares(self, reads: Mapping[str, int]) -> dict[str, float]:
        errors = {name: layer.at(reads.get(name, 1)) for name, layer in self.layers.items()}
        total = sum(errors.values())
        return {name: error / (total or 1) for name, error in errors.items()}


def all_outputs(output: Tensor, generator: torch.Generator) -> Tensor:
    """A probe to which every output matters alike."""
    return 2.0 * torch.randint(2, output.shape, generator=generator, device="cpu") - 1


def class_gaps(scores: Tensor, generator: torch.Generator) -> Tensor:
    """A probe of the gap between two classes, drawn by their probability.

    A softmax ignores what all scores share, and all but ignores the scores of unlikely classes.
    """
    gumbel = -torch.empty(scores.shape, device="cpu").exponential_(generator=generator).log()
    rivals = (scores.float().cpu() + gumbel).topk(2).indices
    sign = all_outputs(rivals[..., :1], generator)
    return torch.zeros(scores.shape, device="cpu").scatter_(-1, rivals, torch.cat([sign, -sign], -1))


def measure(
    sim: nn.Module, design: Design, runs: Iterable[tuple[Die, int, Iterable[Batch]]], probe: Probe
) -> Sensitivity:
    """Over `runs`, each a die, the seed of its noise, and its samples."""
    design.put_on(sim)
    runtime = runtime_of(sim).refitted()
    names, seen = list(runtime.observation.uses), runtime.observation
    values = sum(use.vectors * use.weights.shape[:2].numel() for use in seen.uses.values()) / seen.samples
    at_once = max(1, int(_HELD_VALUES // max(values, 1)))
    at_outputs: dict[str, Values] = defaultdict(partial(np.zeros, 2))
    in_layers: dict[str, Values] = defaultdict(partial(np.zeros, 3))
    from_gradients, count = True, 0
    for die, seed, batches in runs:
        reconnect(sim, die, seed=seed)
        generator = streams.generator("probes", seed)
        for batch in batches:
            for part in batch.parts(at_once):
                tap = _ErrorTap(runtime, part.size, in_layers)
                from_gradients &= _probed(sim, tap, part, probe, generator, at_outputs)
                count += part.size * PROBES
    layers = {}
    for name in names:
        *parts, signal = in_layers[name]
        error = max(parts[0] / design.reads[name] + parts[1], 0.0)
        noise, repeating = at_outputs[name] / count if from_gradients else np.array(parts) / (signal or 1)
        snr_db = float(10 * torch.tensor(signal / error, device="cpu").log10()) if error else math.inf
        layers[name] = LayerError(float(noise), max(float(repeating), 0.0), snr_db)
    return Sensitivity(layers, from_gradients)


def _probed(
    sim: nn.Module,
    tap: "_ErrorTap",
    batch: Batch,
    probe: Probe,
    generator: torch.Generator,
    sums: dict[str, Values],
) -> bool:
    """Add one batch to `sums`, or say that the model has no gradients."""
    with (
        torch.inference_mode(False),
        torch.enable_grad(),
        full_precision(device_of(sim)),
        without_clipping_warnings(),
    ):
        args, kwargs = batch.inputs.suited_to(sim)
        with taking(batch.inputs.shapes):
            output = main_output(tap.run(sim, *args, **kwargs))
        dials = list(tap.dials.values())
        for _ in range(PROBES if dials else 0):
            # As one number: given a tensor of weights, torch would import sympy, which takes long.
            probed = (output * probe(output.detach(), generator).to(output)).sum()
            try:
                slopes = torch.autograd.grad(probed, dials, retain_graph=True, materialize_grads=True)
            except RuntimeError:  # as under a no_grad of the model's own
                return False
            for name, slope in zip(tap.dials, slopes, strict=True):
                sums[name] += _split(*slope.double().nan_to_num(0, 0, 0))
    return True


def _split(once: Tensor, averaged: Tensor) -> list[float]:
    """The summed squares of the noise and of what repeats, from an error read once and one read often."""
    return [float((once - averaged).square().sum()) / (1 + 1 / MANY_READS), float((once * averaged).sum())]


class _ErrorTap(Interceptor):
    """An exact forward pass. Each layer adds zero times the chip's error, so that the gradient for that
    zero, its *dial*, is g·e."""

    def __init__(self, runtime: Runtime, samples: int, sums: dict[str, Values]) -> None:
        super().__init__(runtime)
        self._samples, self._sums = samples, sums
        self.dials: dict[str, Tensor] = {}  # by layer, (one read and many, samples)

    def multiply(
        self, name: str | None, x: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry
    ) -> Tensor:
        exact = super().multiply(None, x, weight, bias, geometry)
        if name is None or not exact.numel():
            return exact
        layer = self.runtime.layer(name)
        own_reads, errors = layer.reads, []
        with torch.no_grad():
            for layer.reads in (1, MANY_READS):
                errors.append((layer(x, weight, bias, geometry, False, False) - exact).nan_to_num_(0, 0, 0))
            layer.reads = own_reads
            noise, repeating = _split(*(error.float() for error in errors))
            signal = float(geometry.exact(x, weight, None).float().square().sum())
        self._sums[name] += [noise, repeating, signal]
        if name not in self.dials:
            self.dials[name] = exact.new_zeros(2, self._samples, requires_grad=True)
        for dial, error in zip(self.dials[name], errors, strict=True):
            exact = torch.addcmul(exact, _by_sample(dial, exact.shape), error)
        return exact


def _by_sample(dial: Tensor, shape: torch.Size) -> Tensor:
    """Along the axis that holds the samples. Their probes are independent, so a wrong guess adds scatter,
    and only misses how errors that repeat add up within one sample."""
    samples = len(dial)
    axis = shape.index(samples) if samples in shape[:-1] else 0
    owners = torch.arange(shape[axis], device=dial.device) * samples // shape[axis]
    return dial[owners].view(-1, *[1] * (len(shape) - axis - 1))
