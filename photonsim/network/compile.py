"""Putting a model on a chip."""

import copy
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from typing import Any, Literal, TypeVar

import torch
from torch import nn

from photonsim.bench import Bench
from photonsim.chip import Chip
from photonsim.chip.die import Die
from photonsim.config import suggestion
from photonsim.errors import InputError
from photonsim.network.given import check_weights
from photonsim.network.inputs import Inputs
from photonsim.network.interception import Scope, runtime_of
from photonsim.network.origins import tensors_in
from photonsim.network.ranging import after_loading, refit
from photonsim.network.runtime import Runtime, connect

Model = TypeVar("Model", bound=nn.Module)
Filter = str | Iterable[str] | Callable[[str, nn.Module], bool]


def compile(
    model: Model,
    hardware: Chip | Die | Bench,
    inputs: Any,
    twin: Die | Chip | None = None,
    seed: int = 0,
    digital: Filter = (),
    backward: Literal["twin", "chip"] = "twin",
) -> Model:
    """A copy of `model` whose multiplies run on `hardware`, in `train()` and `eval()` alike.

    Args:
        hardware: a Chip, from which `seed` fabricates a die; a Die; or a Bench.
        inputs: a typical batch, which sets the ranges: a tensor, a tuple, or a dict of keyword inputs.
        twin: what the weights are programmed with. By default, the die as the chip's stated calibration
            would find it. A Chip stands for its datasheet, with no calibration.
        seed: of the noise, and of the die where `hardware` is a Chip.
        digital: modules to keep off the chip, with all that they contain: names or patterns such as
            `"head"` and `"blocks.*.attention"`, or a function of a name and a module.
        backward: what carries errors back through a layer: the matrices that the twin expects, digitally;
            or the chip, with the weights transposed and with its own noise.
    """
    check_weights(model)
    if backward not in ("twin", "chip"):
        raise InputError(f"backward must be 'twin' or 'chip', not {backward!r}")
    with torch.inference_mode(False):
        sim = copied_model(model)
        runtime = Runtime(
            sim, connect(hardware, twin, seed), seed, _chosen(sim, digital), Inputs.of(inputs), backward
        )
    for name, module in sim.named_modules():
        if not isinstance(module, torch.jit.ScriptModule):
            module.forward = Scope(runtime, name, module)
            if after_loading not in module._load_state_dict_post_hooks.values():
                module.register_load_state_dict_post_hook(after_loading)
    refit(runtime, runtime.inputs)
    if not (runtime.layers or runtime.observation.activations):
        raise InputError(
            f"nothing in this {type(model).__name__} would run on the chip: outside the modules kept "
            "digital, it multiplies by no weights and has no MZM, or it is TorchScript"
        )
    return sim


def reconnect(
    sim: nn.Module, hardware: Chip | Die | Bench, twin: Die | Chip | None = None, seed: int | None = None
) -> None:
    """Move a compiled model to other hardware, or give it a new twin, and program it again.

    Its ranges are kept if the chip is the same, and fitted afresh if not. With a `seed` its noise and its
    tallies start over, as after `compile`; without one they go on.
    """
    runtime = runtime_of(sim)
    before = runtime.hardware
    runtime.use(connect(hardware, twin, runtime.seed if seed is None else seed), seed)
    if (before.chip, before.calibrated) != (runtime.hardware.chip, runtime.hardware.calibrated):
        refit(runtime, runtime.inputs)


def advance(sim: nn.Module, seconds: float) -> None:
    """Let simulated time pass. The die drifts with its controls held; nothing is reprogrammed."""
    runtime_of(sim).hardware.advance(seconds)


def copied_model(model: Model) -> Model:
    # Pruning and the older weight norms keep a computed weight, which deepcopy would refuse.
    computed = tensors_in([value for module in model.modules() for value in vars(module).values()])
    return copy.deepcopy(
        model, {id(value): value.detach().clone() for value in computed if not value.is_leaf}
    )


def _chosen(model: nn.Module, digital: Filter) -> frozenset[str]:
    modules = dict(model.named_modules(remove_duplicate=False))
    if callable(digital):
        roots = [name for name, module in modules.items() if digital(name, module)]
    else:
        roots = []
        for pattern in [digital] if isinstance(digital, str) else digital:
            if not (matches := [name for name in modules if fnmatchcase(name, pattern)]):
                raise InputError(
                    f"digital: no module is named {pattern!r}; {suggestion(pattern, list(modules)[1:])}"
                )
            roots += matches
    kept = {module for root in roots for module in modules[root].modules()}
    return frozenset(name for name, module in modules.items() if module in kept)
