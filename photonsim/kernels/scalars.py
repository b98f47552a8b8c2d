"""Single numbers that are Python's on the CPU, and stay on an accelerator so that the host need not wait.

Arithmetic and comparisons serve both kinds as they are. The functions here stand in for `if`, `and`, `or`
and `max`. A scalar is never changed in place, so copies of a state may share it.
"""

from typing import Any

import torch
from torch import Tensor

Scalar = Any  # a float, an int or a bool; or a tensor with no axes, in float64, int64 or bool


def held(value: Tensor) -> Scalar:
    """A tensor's one value, left where it is."""
    if value.is_cpu:
        return value.item()
    return value.double() if value.is_floating_point() else value


def read(value: Scalar) -> Scalar:
    """As a Python number, for which the host waits."""
    return value.item() if isinstance(value, Tensor) else value


def placed(value: Scalar, device: torch.device) -> Tensor:
    """As a tensor. It is filled on the device, since a copy from the host would wait."""
    if isinstance(value, Tensor):
        return value
    return torch.full((), value, dtype=torch.float64 if isinstance(value, float) else None, device=device)


def uploaded(values: Tensor, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """A tensor on `device`. From the host, it is queued behind the device's work, with no wait."""
    if not values.is_cpu or device.type == "cpu":
        return values.to(device, dtype)
    staged = values.to(dtype or values.dtype).contiguous()
    return (staged.pin_memory() if device.type == "cuda" else staged).to(device, non_blocking=True)


def known(value: Scalar) -> bool:
    """Whether the host has it."""
    return not isinstance(value, Tensor)


def surely(flag: Scalar) -> bool:
    """Whether the host knows that it is true."""
    return not isinstance(flag, Tensor) and bool(flag)


def maybe(flag: Scalar) -> bool:
    """Whether it is true for all that the host knows."""
    return isinstance(flag, Tensor) or bool(flag)


def pick(flag: Scalar, if_true: Scalar, if_false: Scalar) -> Scalar:
    """One of two scalars, or of two tensors."""
    if not isinstance(flag, Tensor):
        return if_true if flag else if_false
    return torch.where(flag, placed(if_true, flag.device), placed(if_false, flag.device))


def either(a: Scalar, b: Scalar) -> Scalar:
    if isinstance(a, Tensor):
        return a | b if isinstance(b, Tensor) else b or a
    return a or b


def both(a: Scalar, b: Scalar) -> Scalar:
    if isinstance(a, Tensor):
        return a & b if isinstance(b, Tensor) else b and a
    return a and b


def larger(a: Scalar, b: Scalar) -> Scalar:
    if isinstance(a, Tensor):
        return a.clamp(min=b)
    return b.clamp(min=a) if isinstance(b, Tensor) else max(a, b)
