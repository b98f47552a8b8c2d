"""Checks of the features and labels that a WiSARD is given."""

from typing import Any

import torch
from torch import Tensor

from photonsim.errors import InputError


def _tensor(values: Any, name: str) -> Tensor:
    try:
        return torch.as_tensor(values).detach().cpu()
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"the {name} must be an array of numbers: {error}") from None


def checked_features(features: Any, width: int | None = None) -> Tensor:
    """A matrix of floats on the CPU, with a row for each sample."""
    x = _tensor(features, "features")
    if x.ndim != 2 or not x.numel() or width not in (None, x.shape[1]):
        raise InputError(
            f"features must have the shape (samples, {width or 'features'}), not {tuple(x.shape)}"
        )
    x = x.to(torch.promote_types(x.dtype, torch.float32))
    if not all(bound.isfinite() for bound in x.aminmax()):
        raise InputError("the features hold NaN or infinite values")
    return x


def checked_labels(labels: Any, samples: int, classes: int) -> Tensor:
    """A class number for each sample."""
    y = _tensor(labels, "labels").double()  # `classes` may not fit the labels' own type
    if y.shape != (samples,):
        raise InputError(f"{samples} samples need {samples} labels, not an array of shape {tuple(y.shape)}")
    if (bad := (y != y.long()) | (y < 0) | (y >= classes)).any():
        raise InputError(f"label {y[bad][0]:g} is not one of the {classes} classes, 0 to {classes - 1}")
    return y.long()
