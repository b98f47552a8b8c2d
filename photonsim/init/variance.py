"""Initializers that choose each layer's weight variance from its fan-in and fan-out.

They set every dense and convolutional layer, zero its bias, and leave other layers alone.
From equal generators they draw the same numbers, and differ only in scale.
"""

import math
from collections.abc import Callable
from typing import Literal, TypeVar, get_args

import torch
from torch import nn

from photonsim.errors import InputError

Distribution = Literal["uniform", "normal"]
Model = TypeVar("Model", bound=nn.Module)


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


def _fill(
    model: Model,
    variance: Callable[[int, int], float],
    distribution: Distribution,
    generator: torch.Generator | None,
) -> Model:
    if distribution not in get_args(Distribution):
        raise InputError(f"distribution must be 'uniform' or 'normal', not {distribution!r}")
    for layer in weighted_layers(model):
        weight = layer.weight
        std = math.sqrt(variance(weight[0].numel(), weight[:, 0].numel()))
        if distribution == "uniform":
            nn.init.uniform_(weight, -math.sqrt(3) * std, math.sqrt(3) * std, generator)
        else:
            nn.init.normal_(weight, 0.0, std, generator)
        if layer.bias is not None:
            nn.init.zeros_(layer.bias)
    return model


def weighted_layers(model: nn.Module) -> list[nn.Linear | nn.Conv1d | nn.Conv2d | nn.Conv3d]:
    """The layers that an initializer sets."""
    if not isinstance(model, nn.Module):
        raise InputError(f"the model must be a torch.nn.Module, not a {type(model).__name__}")
    layers = {
        name: layer
        for name, layer in model.named_modules()
        if isinstance(layer, nn.Linear | nn.Conv1d | nn.Conv2d | nn.Conv3d)
    }
    if not layers:
        raise InputError("the model has no dense or convolutional layer to initialize")
    for name, layer in layers.items():
        if not isinstance(layer.weight, nn.Parameter):
            raise InputError(
                f"layer {name!r} computes its weight from other parameters, so setting it would "
                "do nothing; initialize before adding weight_norm, pruning or a parametrization"
            )
    return list(layers.values())
