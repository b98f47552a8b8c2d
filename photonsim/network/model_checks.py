"""Checking a model that a user gives, and calling it without changing it."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import nn

from photonsim.errors import InputError
from photonsim.kernels.transfers import all_finite


def check_module(model: object) -> None:
    if not isinstance(model, nn.Module):
        raise InputError(f"the model must be a torch.nn.Module, not a {type(model).__name__}")


def check_weights(model: nn.Module) -> None:
    check_module(model)
    for name, parameter in model.named_parameters():
        if not all_finite(parameter):
            raise InputError(f"the weights {name} hold NaN or infinite values")


@contextmanager
def taking(shapes: object) -> Iterator[None]:
    """Around a call of the model: whatever its own code raises is reported with the inputs' shapes."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"the model cannot take inputs of shape {shapes}: {error}") from error


@contextmanager
def modes_kept(model: nn.Module) -> Iterator[None]:
    """Afterwards, each module is back in `train()` or `eval()`, as it was."""
    modes = {module: module.training for module in model.modules()}
    try:
        yield
    finally:
        for module, training in modes.items():
            module.training = training
