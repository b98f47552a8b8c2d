"""One step of Gauss-Newton, for all rows of rings at once."""

import math

import torch
from torch import Tensor

from photonsim.calibration.twin.ring_model import PRIORS, RowModel, parameters, with_parameters
from photonsim.chip.die import Die

_OUTLIER = 4  # standard deviations, beyond which Cauchy's loss gives a reading little say
_UNSEEN_NM = 0.2
_DAMPING = 100  # the χ² that moving a ring by a half-width must gain; it tells only while the fit is poor
_LENGTHS = (0.0, 0.1, 0.4, 1.0, 1.5)  # of a step, from which each row takes its best


def gauss_newton(twin: Die, model: RowModel, weights: Tensor, trust: Tensor, stages: list[int]) -> Die:
    """`stages` are the numbers of settings that share a noise level, which each row's residual gives."""
    now, residual = parameters(twin).to(weights.device), (weights - model.weights()) * (trust > 0)
    variance = torch.cat(
        [part.square().mean((0, 3), True).expand(len(part), -1, -1, 1) for part in residual.split(stages)]
    ).clamp(min=1e-10)
    widths = [*(width for width in PRIORS.values() for _ in range(weights.shape[-1])), 10.0]
    prior = torch.tensor(widths, dtype=torch.float64).expand(now.shape).clone()
    # A ring with a dead heater may be out of sight of every channel, and then stays near its design.
    prior[..., : weights.shape[-1]][twin.deviations["heater.dead"] > 0] = _UNSEEN_NM
    prior = prior.to(now.device) ** -2
    matrix, gradient = model.normal_equations(residual, trust / (variance + (residual / _OUTLIER).square()))
    step = torch.linalg.solve(
        matrix + prior.diag_embed() + _DAMPING * model.movement(), gradient - prior * now
    )
    step = model.restrained(step)

    def cost(step: Tensor) -> Tensor:
        loss = trust * (((weights - model.after(step)) / _OUTLIER).square() / variance).log1p()
        return _OUTLIER**2 * loss.sum((0, 3)) + (prior * (now + step).square()).sum(-1)

    best = torch.stack([cost(length * step) for length in _LENGTHS]).nan_to_num(math.inf).argmin(0)
    return with_parameters(twin, now + step.new_tensor(_LENGTHS)[best][..., None] * step)
