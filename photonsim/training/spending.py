"""What training takes of a chip: light, reprogramming, energy and time."""

import operator
from typing import NamedTuple

from torch import Tensor

from photonsim.chip import Chip, energy
from photonsim.chip.bank_kinds import KINDS
from photonsim.chip.banks.base import Bank
from photonsim.chip.die import Die
from photonsim.kernels.transfers import downloaded
from photonsim.network.runtime import Runtime


class Spent(NamedTuple):
    """What training has taken of a chip. Tiles take turns, so each is loaded for each batch.

    It leaves out digital work, the scoring of the learning curve, the first calibration, and the up to 1,536
    samples that settle the ranges after the last step.

    Attributes:
        passes: vectors sent through a tile. A signed one counts twice, as does each further read.
        reprogrammings: loadings of a tile.
        energy_j: the chip's energy, from its assumed figures. `Lab.seconds_per_step` adds none.
        bench_time_s: the time on the bench's clock.
    """

    passes: int | float = 0
    reprogrammings: int | float = 0
    energy_j: float = 0.0
    bench_time_s: float = 0.0

    def __add__(self, other: "Spent") -> "Spent":  # type: ignore[override]
        return Spent(*(a + b for a, b in zip(self, other, strict=True)))


class Meter:
    """Prices what a compiled model's layers have done in a step."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._before = runtime, dict[str, tuple[int, int, float]]()
        self._priced: tuple[object, Spent] = None, Spent()  # most steps do just what the last one did

    def start(self) -> None:
        self._runtime.hardware.metered = True
        self._before = {name: layer.work for name, layer in self._runtime.layers.items()}

    def read(self, samples: int) -> Spent:
        """Since `start`, `samples` went forward through the model, in passes that each load the tiles."""
        seen, chip, batch = self._runtime.observation, self._runtime.hardware.datasheet, max(samples, 1)
        forward, others = list[energy.Work](), list[energy.Work]()
        layers = self._runtime.layers
        heat_mw = [0.0] * len(layers)
        if KINDS[chip.bank.kind].heater_power_mw is not Bank.heater_power_mw:  # it has heaters
            settings = (
                None if layer.program is None else layer.program.controls for layer in layers.values()
            )
            heat_mw = heaters_mw(self._runtime.hardware.twin, *settings)
        for (name, layer), heater_mw in zip(layers.items(), heat_mw, strict=True):
            calls, vectors, operations = map(operator.sub, layer.work, self._before.get(name, (0, 0, 0)))
            if calls and layer.tiling is not None:
                work = layer.tiling.tiles, vectors / batch, calls, heater_mw, layer.lit, operations / batch
                (forward if name in seen.uses else others).append(energy.Work(*work))
        activations, macs = seen.activations / seen.samples, seen.digital_macs.total() / seen.samples
        done = chip, forward, others, batch, activations * samples, macs * samples
        if done != self._priced[0]:
            self._priced = done, _price(*done)
        return self._priced[1]


def _price(
    chip: Chip, forward: list[energy.Work], others: list[energy.Work], batch: int, activations: float,
    digital_macs: float,
) -> Spent:  # fmt: skip
    costs = [energy.off_the_banks(chip, activations=activations, digital_macs=digital_macs)]
    for works in (forward, *([work] for work in others)):
        costs += energy.costs(chip, works, batch)
    cost, works = energy.Cost.total(costs), forward + others
    passes = round(sum(work.tiles * work.vectors for work in works) * batch)
    return Spent(passes, sum(work.tiles * work.loadings for work in works), cost.energy_j, cost.time_s)


def heaters_mw(twin: Die, *settings: Tensor | None) -> list[float]:
    """In all heaters, as a mean over the turns, for each of these controls."""
    powers = downloaded(*(0 if x is None else twin.bank(x).heater_power_mw(x) / len(x) for x in settings))
    return [float(powers_mw.sum()) for powers_mw in powers]  # NumPy's sum does not depend on the threads
