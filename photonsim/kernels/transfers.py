"""Moving numbers between the host and an accelerator, with as few waits as can be."""

from itertools import accumulate, pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Count = int | Tensor  # on an accelerator, a tensor with no axes, which the host has yet to wait for


def counted(flags: Tensor) -> Count:
    """How many are true."""
    return int(flags.sum()) if flags.is_cpu else flags.sum()


def all_finite(values: Tensor) -> bool:
    """`values.isfinite().all()`, which takes ten times as long."""
    if not (values.is_floating_point() and values.layout == torch.strided and values.numel()):
        return bool(values.isfinite().all())
    return bool(torch.stack(values.detach().aminmax()).isfinite().all())


def uploaded(values: Tensor, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """A tensor on `device`. From the host, it is queued behind the device's work, with no wait."""
    if not values.is_cpu or device.type == "cpu":
        return values.to(device, dtype)
    staged = values.to(dtype or values.dtype).contiguous()
    return (staged.pin_memory() if device.type == "cuda" else staged).to(device, non_blocking=True)


def downloaded(*values: Tensor | int) -> list[NDArray[np.float64]]:
    """Each as a flat array, after one wait for all of them. Whole numbers are exact up to 2^53."""
    away = [value.flatten().double() for value in values if isinstance(value, Tensor) and not value.is_cpu]
    joined = torch.cat(away).cpu().numpy() if away else np.empty(0)
    parts = (joined[start:stop] for start, stop in pairwise(accumulate(map(len, away), initial=0)))
    return [
        next(parts) if isinstance(value, Tensor) and not value.is_cpu else np.asarray(value).ravel()
        for value in values
    ]
