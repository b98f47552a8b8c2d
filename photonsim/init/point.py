"""Choosing a modulator's operating point from how signal, gradients and noise pass through the layers."""

from typing import NamedTuple

import torch

from photonsim.errors import InputError
from photonsim.init.curve import Transfer, rising_edge
from photonsim.init.response import Response


class OperatingPoint(NamedTuple):
    """Each neuron's drive has this mean and standard deviation, in units of V_π."""

    bias: float
    spread: float
    light_variance: float


def best_point(
    curve: Transfer, depth: float, noise: float = 0.0, max_gain: float = float("inf")
) -> OperatingPoint:
    """The point with the most signal for its mean light, after the cost of depth and of noise.

    It maximizes (variance / mean) · (√χ · (1 + noise / variance))^−depth, with the moments of the light.
    χ is what a layer multiplies the gradient's variance by, when its gain keeps the signal's.

    Args:
        depth: how many modulators the signal passes.
        noise: the variance that the chip adds to each modulator's light, with the peak as its unit.
        max_gain: the most that the light's variance may be, over the drive's.
    """
    foot, peak = rising_edge(curve)
    shares = torch.linspace(-0.25, 1, 126)[:, None], torch.logspace(-2, -0.3, 60)
    bias, spread = torch.broadcast_tensors(foot + (peak - foot) * shares[0], (peak - foot) * shares[1])
    mean, variance, slope_squared = Response.of(curve, bias, spread)
    growth = (spread**2 * slope_squared / variance).clamp(min=1)
    merit = (variance / mean).log() - depth * (growth.log() / 2 + (noise / variance).log1p())
    allowed = merit.isfinite() & (variance > 1e-9) & (variance <= max_gain * spread**2)
    if not allowed.any():
        raise InputError(f"no point of this curve carries a signal through {depth:.0f} modulators")
    best = merit.where(allowed, -torch.inf).argmax()
    return OperatingPoint(*(float(values.flatten()[best]) for values in (bias, spread, variance)))
