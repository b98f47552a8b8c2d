"""Chains of elementwise torch operations, run on pieces that stay in cache."""

from collections.abc import Callable

import torch
from torch import Tensor

_CPU_PIECE = 1 << 16  # elements, for each thread
_GPU_PIECE = 1 << 26  # only to bound the memory of temporaries


def pieces(tensor: Tensor) -> list[slice]:
    """Slices of the first axis."""
    size = _CPU_PIECE * torch.get_num_threads() if tensor.is_cpu else _GPU_PIECE
    step = max(1, size * len(tensor) // max(1, tensor.numel()))
    return [slice(start, start + step) for start in range(0, len(tensor), step)]


def blockwise(function: Callable[[slice], Tensor], like: Tensor) -> Tensor:
    """The results of `function` on each piece, joined in a tensor like `like`. Not differentiable."""
    parts = pieces(like)
    if len(parts) <= 1:
        return function(slice(None))
    result = torch.empty_like(like)
    for part in parts:
        result[part] = function(part)
    return result
