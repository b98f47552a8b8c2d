"""What training takes of a chip: light, reprogramming, energy and time."""

from typing import NamedTuple

from torch import Tensor

from photonsim.chip import energy
from photonsim.chip.die import Die
from photonsim.kernels.scalars import Scalar, known, read
from photonsim.network.runtime import Runtime


class Spent(NamedTuple):
    """Energy is the chip's alone, from its assumed figures. Scoring a learning curve is not counted.

    While training runs on an accelerator, the amounts are scalars on it.
    """

    passes: float = 0  # vectors sent through a tile; a signed one counts twice
    reprogrammings: float = 0  # loadings of a tile
    energy_j: float = 0.0
    bench_time_s: float = 0.0

    def __add__(self, other: "Spent") -> "Spent":  # type: ignore[override]
        return Spent(*(a + b for a, b in zip(self, other, strict=True)))

    def read_back(self) -> "Spent":
        return Spent(*map(read, self))


class Meter:
    """What a compiled model's layers have done since the meter was made."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._before = {name: layer.work for name, layer in runtime.layers.items()}

    def read(self, samples: int) -> Spent:
        """`samples` went forward through the model, for the energy of its activations."""
        seen, chip = self._runtime.observation, self._runtime.hardware.datasheet
        spent = Spent(energy_j=seen.activations / seen.samples * samples * energy.modulation_j(chip))
        for name, layer in self._runtime.layers.items():
            (calls, vectors), before = layer.work, self._before.get(name, (0, 0))
            calls, vectors = calls - before[0], vectors - before[1]
            vectors = vectors if known(vectors) else vectors.double()
            if calls and layer.tiling is not None:
                tiles, heat_mw = layer.tiling.tiles, heater_mw(layer.hardware.twin, layer.controls)
                cost = energy.cost(
                    chip, tiles=tiles, vectors=vectors, loadings=calls, heater_mw=heat_mw, lit=layer.lit
                )
                spent += Spent(tiles * vectors, tiles * calls, cost.energy_j, cost.time_s)
        return spent


def heater_mw(twin: Die, controls: Tensor | None) -> Scalar:
    """In all heaters, as a mean over the turns."""
    if controls is None:
        return 0.0
    powers_mw = twin.bank(controls).heater_power_mw(controls)
    # NumPy's sum does not depend on the number of threads.
    return (float(powers_mw.numpy().sum()) if controls.is_cpu else powers_mw.sum().double()) / len(controls)
