"""A programmed microring bank as a circuit of simphony's ideal couplers and waveguides."""

import math
from typing import Any

import torch
from torch import Tensor

from photonsim.chip.banks.microring import Microring
from photonsim.chip.die import Die
from photonsim.errors import InputError
from photonsim.interop.models import Model, library, microring_bank

_EFFECTIVE_INDEX = 2.34  # picks the resonance order, on which no power depends


def simphony_netlist(die: Die, controls: Tensor, *, row: int = 0, core: int = 0) -> dict[str, Any]:
    """One row as a SAX netlist of `coupler` and `waveguide`, with the ports in, through, drop and add.

    `controls` are one loading of the die, of shape (cores, outputs, inputs). Heat, drift and fabrication
    error all appear as the effective index of a waveguide.
    """
    spec = microring_bank(die.chip)
    shape = (die.chip.cores, spec.outputs, spec.inputs)
    if controls.shape not in (shape, (1, *shape)) or not ((controls >= 0) & (controls <= 1)).all():
        raise InputError(f"controls need the shape {shape} and values in [0, 1], as from die.solve")
    if not (0 <= core < shape[0] and 0 <= row < shape[1]):
        raise InputError(f"there is no row {row} on core {core} of {shape[0]} core(s) with {shape[1]} rows")
    controls = controls.detach().to("cpu", torch.float64).reshape(1, *shape)
    bank = die.bank(controls)
    assert isinstance(bank, Microring)

    def waveguide(length_um: float, wavelength_nm: float, phase: float) -> dict[str, Any]:
        waves = length_um * 1e3 / wavelength_nm
        index = (round(_EFFECTIVE_INDEX * waves) + phase / (2 * math.pi)) / waves
        fixed = {"ng": spec.group_index, "length": length_um, "loss": spec.loss_db_per_cm}
        return {"component": "waveguide", "settings": {"wl0": wavelength_nm * 1e-3, "neff": index, **fixed}}

    instances: dict[str, Any] = {}
    connections: dict[str, str] = {}
    for i, detuning in enumerate(bank.detuning(controls)[0, core, row].tolist()):
        settings = {"coupling": bank.rows.coupling[core, row, i].item(), "loss": spec.coupler_loss_db}
        for coupler, half, other in (("input", "down", "drop"), ("drop", "up", "input")):
            instances[f"{coupler}{i}"] = {"component": "coupler", "settings": settings}
            instances[f"{half}{i}"] = waveguide(
                math.pi * spec.radius_um, float(spec.channels_nm[i]), detuning
            )
            connections |= {f"{coupler}{i},o3": f"{half}{i},o0", f"{half}{i},o1": f"{other}{i},o2"}
    for i, phase in enumerate(bank.rows.bus_phase[core, row].tolist()):
        for bus, (before, after) in {"input": (i, i + 1), "drop": (i + 1, i)}.items():
            name = f"{bus}_bus{i}"
            instances[name] = waveguide(spec.pitch_um, spec.wavelength_nm, phase / 2)
            connections |= {f"{bus}{before},o1": f"{name},o0", f"{name},o1": f"{bus}{after},o0"}
    last = spec.inputs - 1
    ports = {"in": "input0,o0", "through": f"input{last},o1", "drop": "drop0,o1", "add": f"drop{last},o0"}
    return {"instances": instances, "connections": connections, "ports": ports}


def to_simphony(die: Die, controls: Tensor, *, core: int = 0) -> Model:
    """One core's bank as a SAX model of `wl`, in µm. Row 0 has the ports in0, through0, drop0, add0."""
    netlists = [simphony_netlist(die, controls, row=row, core=core) for row in range(die.chip.bank.outputs)]
    sax, ideal = library("sax"), library("simphony.libraries.ideal")
    circuit, _ = sax.circuit(netlists[0], {"coupler": ideal.coupler, "waveguide": ideal.waveguide})
    rows = [{name: part["settings"] for name, part in netlist["instances"].items()} for netlist in netlists]

    def bank(wl: Any = 1.55) -> dict[tuple[str, str], Any]:
        return {
            (f"{a}{row}", f"{b}{row}"): value
            for row, settings in enumerate(rows)
            for (a, b), value in sax.sdict(circuit(wl=wl, **settings)).items()
        }

    return bank
