"""What a modulator's curve does to a Gaussian drive."""

from typing import NamedTuple

import torch
from torch import Tensor

from photonsim.init.curve import Transfer

_NODES = torch.linspace(-5, 5, 101, dtype=torch.float64)
_WEIGHTS = torch.softmax(-(_NODES**2) / 2, 0)


class Response(NamedTuple):
    """Moments of the light under a Gaussian drive."""

    mean: Tensor
    variance: Tensor
    slope_squared: Tensor
    """E[f′²], which multiplies the variance of gradients and of small noise."""

    @classmethod
    def of(cls, curve: Transfer, bias: Tensor, spread: Tensor) -> "Response":
        """For drives of mean `bias` and standard deviation `spread`, which broadcast together."""
        with torch.enable_grad():
            u = (bias.double().cpu()[..., None] + spread.double().cpu()[..., None] * _NODES).requires_grad_()
            light = curve(u)
            (slope,) = torch.autograd.grad(light.sum(), u)
        light = light.detach()
        mean = light @ _WEIGHTS
        return cls(mean, (light - mean[..., None]).square() @ _WEIGHTS, slope.square() @ _WEIGHTS)


def through_noise(
    curve: Transfer, bias: Tensor, spread: float, following: float, noise: float
) -> tuple[float, float]:
    """What a Gaussian signal and noise of any strength become in the light, over neurons with these biases.

    The noisy drive is `following` times the signal, plus noise of variance `noise`. This returns the same two
    for the noisy light against the exact one.
    """
    bias, signal = bias.double().cpu()[:, None], spread * _NODES
    noisy = Response.of(curve, bias + following * signal, bias.new_tensor(noise).sqrt())
    exact, mean = (
        light - (light @ _WEIGHTS)[:, None] for light in (curve(bias + signal).detach(), noisy.mean)
    )
    slope = ((exact * mean @ _WEIGHTS).sum() / (exact.square() @ _WEIGHTS).sum()).nan_to_num(0, 0, 0)
    return float(slope), float(((noisy.variance + (mean - slope * exact).square()) @ _WEIGHTS).mean())
