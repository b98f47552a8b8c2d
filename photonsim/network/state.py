"""Saving what a compiled model has beside its weights, so that a resumed run equals an unbroken one."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from photonsim import storage
from photonsim.chip import Chip
from photonsim.config import validate
from photonsim.errors import InputError
from photonsim.network.interception import runtime_of
from photonsim.network.runtime import Runtime, fingerprint
from photonsim.nn.ranges import Ranges
from photonsim.nn.state import LayerState, Tally

FORMAT_VERSION = 1


def _setup(runtime: Runtime) -> dict[str, object]:
    """What a saved state is valid for."""
    hardware = runtime.hardware
    return {
        "chip": hardware.chip.figures,
        "die": "on a real bench" if hardware.simulated_die is None else hardware.simulated_die.seed,
        "model": {name: list(use.weights.shape) for name, use in runtime.observation.uses.items()},
    }


def runtime_state(sim: nn.Module) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """A header of plain values, and tensors."""
    runtime = runtime_of(sim)
    header = {
        "setup": _setup(runtime),
        "twin": fingerprint(dict(runtime.hardware.twin.deviations)),
        "seed": runtime.seed,
        "fingerprint": runtime.fingerprint(),
        "layers": {
            name: [asdict(layer.state), asdict(layer.tally)] for name, layer in runtime.layers.items()
        },
    }
    tensors = {f"hardware/{name}": value for name, value in runtime.hardware.state().items()}
    for name, layer in runtime.layers.items():
        if layer.controls is not None:
            tensors[f"controls/{name}"] = layer.controls
    return json.loads(json.dumps(header)), tensors


def restore_runtime(
    sim: nn.Module, header: dict[str, Any], tensors: dict[str, Tensor], source: object
) -> None:
    runtime = runtime_of(sim)
    saved = header["setup"] | {"chip": validate(Chip, header["setup"]["chip"], source).figures}
    for part, present in _setup(runtime).items():
        if saved[part] != present:
            raise InputError(
                f"{source}: was saved with another {part}; compile the same model onto the same hardware"
            )
    same_twin = header["twin"] == fingerprint(dict(runtime.hardware.twin.deviations))
    runtime.hardware.restore({name.removeprefix("hardware/"): value for name, value in tensors.items()})
    runtime.seed, runtime.fitted_to, runtime.layers = header["seed"], header["fingerprint"], {}
    for name, (state, tally) in header["layers"].items():
        layer, ranges = runtime.layer(name), state["ranges"] and Ranges(*state["ranges"])
        layer.restore(
            LayerState(**{**state, "ranges": ranges}), Tally(**tally), tensors.get(f"controls/{name}")
        )
        if not same_twin:  # the saved controls are then only a place to start from
            layer.state.fingerprint = None


def save_runtime(sim: nn.Module, path: str | Path) -> None:
    """Save ranges, noise counters, control settings and the clock. The weights are in `state_dict()`."""
    storage.save(path, "runtime", FORMAT_VERSION, *runtime_state(sim))


def load_runtime(sim: nn.Module, path: str | Path) -> None:
    """Restore what `save_runtime` saved, before or after the weights, to the same model on the same die."""
    restore_runtime(sim, *storage.load(path, "runtime", FORMAT_VERSION), path)
