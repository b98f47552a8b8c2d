"""What a compiled model does on its chip, layer by layer."""

from dataclasses import dataclass

import pandas as pd
from torch import nn

from photonsim.chip.tiling import Tiling
from photonsim.network.interception import runtime_of
from photonsim.network.observation import Use
from photonsim.nn.layer import PhotonicLayer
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

    @property
    def macs(self) -> int:
        return round(self.vectors * self.tiling.groups * self.tiling.outputs * self.tiling.inputs)

    @property
    def symbols(self) -> float:
        """Vectors sent through a tile, over all tiles and passes."""
        return self.vectors * self.passes * self.tiling.tiles


@dataclass(frozen=True)
class DigitalSummary:
    """A multiply that stays off the chip."""

    name: str
    operation: str
    uses_weights: bool
    macs: int


@dataclass(frozen=True, repr=False)
class Summary:
    chip: str
    readout: str
    layers: tuple[LayerSummary, ...]
    digital: tuple[DigitalSummary, ...]

    @property
    def photonic_macs(self) -> int:
        return sum(layer.macs for layer in self.layers)

    @property
    def digital_macs(self) -> int:
        return sum(work.macs for work in self.digital)

    def __repr__(self) -> str:
        rows = [_row(layer) for layer in self.layers] + [
            {
                "layer": work.name or "(model)",
                "runs on": f"digital: {work.operation}",
                "MACs": f"{work.macs:,}",
            }
            for work in self.digital
        ]
        table = pd.DataFrame(rows).fillna("").to_string(index=False)
        return (
            f"On {self.chip}, with the {self.readout} readout, for one sample:\n{table}\n"
            f"{self.photonic_macs:,} photonic MACs, {self.digital_macs:,} digital MACs"
        )


def _row(layer: LayerSummary) -> dict[str, str]:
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
    }


def _summarized(layer: PhotonicLayer, use: Use, samples: int) -> LayerSummary:
    tally, ranges = layer.tally, layer.state.ranges
    assert ranges is not None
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
    )


def summary(sim: nn.Module) -> Summary:
    """A table by layer, from the pass on the inputs that set the ranges. Print it, or read its fields."""
    runtime = runtime_of(sim)
    seen, chip = runtime.observation, runtime.hardware.chip
    layers = tuple(_summarized(runtime.layer(name), use, seen.samples) for name, use in seen.uses.items())
    digital = tuple(
        DigitalSummary(*work, round(macs / seen.samples)) for work, macs in seen.digital_macs.items()
    )
    return Summary(chip.name, chip.readout, layers, digital)
