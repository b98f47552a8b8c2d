"""The ways from a digital model to a trained network on a chip."""

from collections.abc import Callable
from copy import deepcopy

from torch import nn

from photonsim import network
from photonsim.chip import Chip
from photonsim.chip.die import Die
from photonsim.errors import InputError
from photonsim.training.loop import History, train
from photonsim.training.recipe import Recipe
from photonsim.training.samples import Samples

RANGE_SAMPLES = 1024
"""How many training samples set the converters' ranges."""


def deploy(model: nn.Module, hardware: Chip | Die, samples: Samples, *, seed: int = 0) -> nn.Module:
    """A copy of `model` on the hardware, in `eval()` mode, with ranges fitted to `samples`."""
    inputs = samples.draw(RANGE_SAMPLES, seed).inputs
    return network.compile(deepcopy(model).eval(), hardware, inputs, seed=seed)


def train_ex_situ(
    model: nn.Module,
    hardware: Chip | Die,
    samples: Samples,
    recipe: Recipe,
    *,
    seed: int = 0,
    test: Samples | None = None,
) -> tuple[nn.Module, History]:
    """Train a copy of `model` digitally, then deploy it. The history is the digital one."""
    digital = deepcopy(model)
    history = train(digital, samples, recipe, seed=seed, test=test)
    if history.diverged:
        raise InputError(
            f"training diverged at step {len(history.losses)}, so there is nothing to deploy; "
            "lower the learning rate"
        )
    return deploy(digital, hardware, samples, seed=seed), history


def train_in_situ(
    model: nn.Module,
    hardware: Chip | Die,
    samples: Samples,
    recipe: Recipe,
    *,
    seed: int = 0,
    test: Samples | None = None,
    on_step: Callable[[], None] | None = None,
) -> tuple[nn.Module, History]:
    """Train a copy of `model` on the hardware: forward on the die, backward through the twin.

    The ranges are then fitted to the trained weights, as `deploy` fits them.
    """
    sim = deploy(model, hardware, samples, seed=seed)
    history = train(sim, samples, recipe, seed=seed, test=test, on_step=on_step)
    if not history.diverged:
        network.fit_ranges(sim, samples.draw(RANGE_SAMPLES, seed).inputs)
    return sim, history
