"""Chains of elementwise torch operations, run on pieces that stay in cache."""

from collections.abc import Callable

import torch
from torch import Tensor

_CPU_PIECE = 1 << 17  # elements, for each thread
_GPU_PIECE = 1 << 23  # only to bound the memory of temporaries


def pieces(tensor: Tensor, temporaries: float = 1) -> list[slice]:
    """Slices of the first axis. The more `temporaries` of its size a piece needs, the smaller it is."""
    size = _CPU_PIECE * torch.get_num_threads() if tensor.is_cpu else _GPU_PIECE
    count = tensor.shape[0]
    step = max(1, int(size / temporaries) * count // max(1, tensor.numel()))
    return [slice(start, start + step) for start in range(0, count, step)]


def blockwise(function: Callable[[slice], Tensor], like: Tensor, overwrite: bool = False) -> Tensor:
    """`function` of each piece of `like`, joined. Not differentiable.

    With `overwrite`, the result takes the memory of `like` if it has the same shape.
    """
    parts = pieces(like)
    if len(parts) <= 1:
        return function(slice(None))
    first = function(parts[0])
    shape = (len(like), *first.shape[1:])
    result = like if overwrite and shape == like.shape else like.new_empty(shape)
    result[parts[0]] = first
    for part in parts[1:]:
        result[part] = function(part)
    return result
