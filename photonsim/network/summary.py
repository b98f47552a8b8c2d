"""What a compiled model does on its chip, layer by layer."""

from dataclasses import dataclass

import pandas as pd
from torch import nn

from photonsim.chip import Chip, energy
from photonsim.chip.margins import margins
from photonsim.chip.survey import survey
from photonsim.chip.tiling import Tiling
from photonsim.devices.units import prefixed
from photonsim.errors import InputError
from photonsim.network.interception import runtime_of
from photonsim.network.observation import Use
from photonsim.network.ranging import refit
from photonsim.nn.layer import PhotonicLayer
from photonsim.nn.program import row_peaks
from photonsim.nn.ranges import Ranges


@dataclass(frozen=True)
class LayerSummary:
    """Counts are for one sample. The clipped shares cover every call since the model was compiled."""

    name: str
    tiling: Tiling
    calls: int  # of the layer in a forward pass; each loads its tiles
    vectors: float
    passes: int  # 2 where inputs are signed
    lit: bool  # an MZM activation is its input modulator
    ranges: Ranges
    clipped_inputs: float | None
    clipped_sums: float | None
    unreachable: int  # weights that the twin finds no controls for
    heater_mw: float  # while its tiles are on the chip

    @property
    def macs(self) -> int:
        return round(self.vectors * self.tiling.groups * self.tiling.outputs * self.tiling.inputs)

    @property
    def symbols(self) -> float:
        """Vectors sent through a tile, over all tiles and passes."""
        return self.vectors * self.passes * self.tiling.tiles

    def cost(self, chip: Chip, batch: int, resident: bool) -> energy.Cost:
        """Of a whole batch. A `resident` layer has the chip to itself, and is never loaded again."""
        return energy.cost(
            chip,
            tiles=self.tiling.tiles,
            vectors=self.vectors * self.passes * batch,
            loadings=0 if resident else self.calls,
            heater_mw=self.heater_mw,
            lit=self.lit,
        )


@dataclass(frozen=True)
class DigitalSummary:
    """A multiply that stays off the chip."""

    name: str
    operation: str
    uses_weights: bool
    macs: int


@dataclass(frozen=True, repr=False)
class Summary:
    """Energy and latency are the chip's alone, from its assumed figures, without the digital work."""

    chip: str
    readout: str
    layers: tuple[LayerSummary, ...]
    digital: tuple[DigitalSummary, ...]
    batch: int  # samples that share each loading of a tile
    layer_costs: tuple[energy.Cost, ...]  # of the batch
    cost: energy.Cost  # of the batch, the MZM activations included
    warnings: tuple[str, ...]

    @property
    def energy_j(self) -> float:
        """For one sample."""
        return self.cost.energy_j / self.batch

    @property
    def energy_by_part_j(self) -> dict[str, float]:
        return {part: joules / self.batch for part, joules in self.cost.energy_by_part_j.items()}

    @property
    def latency_s(self) -> float:
        """Until a sample's result is ready, which is when the whole batch is."""
        return self.cost.time_s

    @property
    def unreachable(self) -> int:
        return sum(layer.unreachable for layer in self.layers)

    @property
    def photonic_macs(self) -> int:
        return sum(layer.macs for layer in self.layers)

    @property
    def digital_macs(self) -> int:
        return sum(work.macs for work in self.digital)

    def __repr__(self) -> str:
        rows = [
            _row(layer, cost, self.batch) for layer, cost in zip(self.layers, self.layer_costs, strict=True)
        ] + [
            {
                "layer": work.name or "(model)",
                "runs on": f"digital: {work.operation}",
                "MACs": f"{work.macs:,}",
            }
            for work in self.digital
        ]
        table = pd.DataFrame(rows).fillna("").to_string(index=False)
        parts = ", ".join(f"{part} {prefixed(j, 'J')}" for part, j in self.energy_by_part_j.items() if j)
        return (
            f"On {self.chip}, with the {self.readout} readout, for one sample:\n{table}\n"
            f"{self.photonic_macs:,} photonic MACs, {self.digital_macs:,} digital MACs\n"
            f"In batches of {self.batch:,}: latency {prefixed(self.latency_s, 's')}, energy "
            f"{prefixed(self.energy_j, 'J')} for each inference (assumed figures, the chip alone)\n{parts}"
        ) + "".join(f"\nWarning: {warning}" for warning in self.warnings)


def _row(layer: LayerSummary, cost: energy.Cost, batch: int) -> dict[str, str]:
    tiling = layer.tiling
    return {
        "layer": layer.name,
        "runs on": "chip",
        "MACs": f"{layer.macs:,}",
        "matrix": (f"{tiling.groups} of " if tiling.groups > 1 else "") + f"{tiling.outputs}×{tiling.inputs}",
        "tiles": f"{tiling.tiles:,}",
        "input": "MZM's light, no DAC" if layer.lit else "signed, 2 passes" if layer.passes == 2 else "DAC",
        "range": f"{layer.ranges.input:.3g}",
        "inputs clipped": "" if layer.clipped_inputs is None else f"{layer.clipped_inputs:.3%}",
        "sums clipped": "" if layer.clipped_sums is None else f"{layer.clipped_sums:.3%}",
        "unreachable": f"{layer.unreachable:,}",
        "energy": prefixed(cost.energy_j / batch, "J"),
        "latency": prefixed(cost.time_s, "s"),
    }


def _summarized(layer: PhotonicLayer, use: Use, samples: int) -> LayerSummary:
    tally, ranges = layer.tally, layer.state.ranges
    assert ranges is not None
    weights = use.weights.nan_to_num(0, 0, 0)
    weights /= row_peaks(weights)[0][..., None] * ranges.weight_clip
    held = survey(layer.hardware.twin, weights.clamp_(-1, 1))
    return LayerSummary(
        name=layer.name,
        tiling=Tiling.of(use.weights, layer.hardware.chip),
        calls=use.calls,
        vectors=use.vectors / samples,
        passes=2 if ranges.signed or tally.passes > tally.calls else 1,
        lit=layer.lit,
        ranges=ranges,
        clipped_inputs=tally.clipped_inputs / tally.inputs if tally.inputs else None,
        clipped_sums=tally.clipped_sums / tally.sums if tally.sums else None,
        unreachable=held.unreachable,
        heater_mw=held.heater_mw,
    )


def summary(sim: nn.Module, *, batch: int = 1) -> Summary:
    """A table by layer, from the pass on the inputs that set the ranges. Print it, or read its fields.

    Layers run one after another, and each tile is loaded once for a `batch` of samples.
    """
    if not isinstance(batch, int) or batch < 1:
        raise InputError(f"batch must be a whole number of samples, 1 or more, not {batch!r}")
    runtime = runtime_of(sim)
    if runtime.observation.modules != [*runtime.root.modules()]:  # one was replaced, such as a head
        refit(runtime, runtime.inputs)
    seen, hardware = runtime.observation, runtime.hardware
    chip = hardware.datasheet  # a converter whose error is switched off still takes its energy
    layers = tuple(_summarized(runtime.layer(name), use, seen.samples) for name, use in seen.uses.items())
    digital = tuple(
        DigitalSummary(*work, round(macs / seen.samples)) for work, macs in seen.digital_macs.items()
    )
    resident = sum(layer.tiling.turns for layer in layers) == 1
    costs = tuple(layer.cost(chip, batch, resident) for layer in layers)
    activations_j = seen.activations / seen.samples * batch * energy.modulation_j(chip)
    cost = energy.Cost.total([*costs, energy.Cost({"modulators": activations_j}, 0.0)])
    warnings = tuple(margin.warning for margin in margins(chip) if margin.warning)
    return Summary(chip.name, chip.readout, layers, digital, batch, costs, cost, warnings)
