"""Initializers that choose each layer's weight variance from its fan-in and fan-out.

They set every dense and convolutional layer that is not frozen, zero its bias, and leave other layers alone.
From equal generators they draw the same numbers, and differ only in scale.
"""

import math
from collections.abc import Callable
from typing import Literal, get_args

import torch

from photonsim.errors import InputError
from photonsim.init.layers import Model, layers_to_set

Distribution = Literal["uniform", "normal"]


def variance_preserving_(
    model: Model,
    u0: float = 0.25,
    distribution: Distribution = "uniform",
    *,
    generator: torch.Generator | None = None,
) -> Model:
    """The rule of Passalis et al. for the sin² activation: Var[w] = 2 / (c₁² · fan_in).

    c₁ = (π/2)·sin(π·u0) is the activation's slope at `u0`, a drive in units of V_π.
    """
    if not 0 < u0 < 1:
        raise InputError(f"u0 must be between 0 and 1, where the MZM's curve rises, not {u0}")
    slope = math.pi / 2 * math.sin(math.pi * u0)
    return _fill(model, lambda fan_in, _: 2 / (slope**2 * fan_in), distribution, generator)


def xavier_(
    model: Model,
    distribution: Distribution = "uniform",
    *,
    generator: torch.Generator | None = None,
) -> Model:
    """The rule of Glorot and Bengio: Var[w] = 2 / (fan_in + fan_out)."""
    return _fill(model, lambda fan_in, fan_out: 2 / (fan_in + fan_out), distribution, generator)


def he_(
    model: Model,
    distribution: Distribution = "uniform",
    *,
    generator: torch.Generator | None = None,
) -> Model:
    """The rule of He et al. for ReLU: Var[w] = 2 / fan_in."""
    return _fill(model, lambda fan_in, _: 2 / fan_in, distribution, generator)


@torch.no_grad()
def _fill(
    model: Model,
    variance: Callable[[int, int], float],
    distribution: Distribution,
    generator: torch.Generator | None,
) -> Model:
    if distribution not in get_args(Distribution):
        raise InputError(f"distribution must be 'uniform' or 'normal', not {distribution!r}")
    for layer in layers_to_set(model):
        weight = layer.weight
        std = math.sqrt(variance(weight[0].numel(), weight[:, 0].numel()))
        drawn = torch.empty_like(weight, device=generator.device if generator else None)
        if distribution == "uniform":
            weight.copy_(drawn.uniform_(-math.sqrt(3) * std, math.sqrt(3) * std, generator=generator))
        else:
            weight.copy_(drawn.normal_(0.0, std, generator=generator))
        if layer.bias is not None:
            layer.bias.zero_()
    return model
