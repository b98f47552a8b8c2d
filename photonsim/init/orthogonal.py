"""Random orthogonal weights, for a digital layer or for a bank."""

import math

import numpy as np
import torch
from torch import Tensor, nn


def orthogonal(shape: torch.Size, generator: torch.Generator | None) -> Tensor:
    """Drawn evenly from all orthogonal matrices, so the entries are close to Gaussian."""
    drawn = torch.empty(shape, device=generator.device if generator else None)
    return nn.init.orthogonal_(drawn, generator=generator)


def level_orthogonal(shape: torch.Size, generator: torch.Generator | None) -> Tensor:
    """Entries of nearly one size. A row's largest weight fills the bank's range, so it sets the row's noise.

    They are random rows and columns, with random signs, of the Kronecker product of a Hadamard matrix and a
    Hartley matrix of odd size. Its peak equals its rms where its size is a power of two, and is under
    √2 times that elsewhere.
    """
    outputs, inputs = shape[0], shape[1:].numel()
    if 2**inputs < outputs**2:  # with so few patterns of signs, neurons would repeat each other
        return orthogonal(shape, generator)
    size, device = max(outputs, inputs), generator.device if generator else None
    odd = size // (size & -size)

    def chosen(count: int) -> tuple[Tensor, Tensor]:
        places = torch.randperm(size, generator=generator, device=device)[:count].cpu()
        return places, torch.randint(2, (count,), generator=generator, device=device).cpu()

    (rows, row_flips), (columns, column_flips) = chosen(outputs), chosen(inputs)
    hadamard = torch.from_numpy(np.bitwise_count((rows[:, None] // odd & columns // odd).numpy()))
    signs = 1 - 2 * ((hadamard + row_flips[:, None] + column_flips) % 2)
    angles = rows[:, None] * columns % odd * (2 * math.pi / odd)
    return (signs * (angles.cos() + angles.sin()) / math.sqrt(size)).view(shape)
