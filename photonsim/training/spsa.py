"""Gradients from forward passes alone, by simultaneous perturbation (SPSA)."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from photonsim.errors import InputError
from photonsim.kernels.placement import device_of, forked


@torch.no_grad()
def spsa(
    model: nn.Module, loss: Callable[[], Tensor], perturbation: float = 0.02, directions: int = 1
) -> Tensor:
    """Add an estimate of the gradient of `loss()` to each parameter's `grad`, in place of `backward()`.

    For each of `directions`, every parameter moves by ±`perturbation` at once, one way and then the other.
    Both passes share their dropout masks. The signs come from torch's generator. Returns the mean loss.
    """
    if not (perturbation > 0 and directions >= 1):
        raise InputError(
            f"SPSA needs a positive perturbation and a direction, not {perturbation} and {directions}"
        )
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    centres, losses = [parameter.clone() for parameter in parameters], []

    def loss_at(signs: list[Tensor], step: float) -> Tensor:
        for parameter, centre, sign in zip(parameters, centres, signs, strict=True):
            torch.add(centre, sign, alpha=step, out=parameter)
        losses.append(loss())
        return losses[-1]

    try:
        for _ in range(directions):
            signs = [torch.randint_like(centre, 2) * 2 - 1 for centre in centres]
            with forked(device_of(model)):
                above = loss_at(signs, perturbation)
            slope = (above - loss_at(signs, -perturbation)) / (2 * perturbation * directions)
            for parameter, sign in zip(parameters, signs, strict=True):
                parameter.grad = slope * sign if parameter.grad is None else parameter.grad + slope * sign
    finally:
        for parameter, centre in zip(parameters, centres, strict=True):
            parameter.copy_(centre)
    return torch.stack(losses).mean()
