"""The energy and the time that work takes on a chip, from the assumed figures of its `energy` section.

Lasers, heaters, drivers and receivers stay on while tiles are loaded, and that is charged to reprogramming.
Memory, digital sums, cooling and clocks are not counted, nor is a converter whose `bits` are null.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from photonsim.chip.chip import Chip

PARTS = ("laser", "heaters", "weight drivers", "modulators", "converters", "receivers", "reprogramming")


@dataclass(frozen=True)
class Cost:
    energy_by_part_j: dict[str, float]
    time_s: float

    @property
    def energy_j(self) -> float:
        return sum(self.energy_by_part_j.values())

    @classmethod
    def total(cls, costs: Iterable["Cost"]) -> Self:
        """Of work done one piece after another."""
        costs = list(costs)
        energies = {part: sum(cost.energy_by_part_j.get(part, 0.0) for cost in costs) for part in PARTS}
        return cls(energies, sum(cost.time_s for cost in costs))


def modulation_j(chip: Chip) -> float:
    """One symbol of one modulator: C·V_π²/4."""
    return chip.energy.modulator_capacitance_ff * 1e-15 * chip.modulator.v_pi_v**2 / 4


def cost(
    chip: Chip, *, tiles: int, vectors: float, loadings: int, heater_mw: float, lit: bool = False
) -> Cost:
    """Sending `vectors` through each of `tiles`, which are loaded `loadings` times.

    A tile uses the whole bank, however few of its cells hold weights. If `lit`, inputs need no DAC.
    """
    bank, figures, turns = chip.bank, chip.energy, -(-tiles // chip.cores)
    cells = bank.inputs * bank.outputs
    steady_mw = {
        "laser": chip.cores * bank.inputs * chip.laser.power_mw / figures.laser_efficiency,
        "heaters": heater_mw,
        "weight drivers": chip.cores * cells * figures.weight_driver_mw,
        "receivers": chip.cores * bank.outputs * figures.receiver_mw,
    }
    sending_s = turns * vectors / (chip.symbol_rate_gbd * 1e9)
    settling_s = turns * loadings * bank.settle_time_us * 1e-6
    dac_fj = figures.dac_fj_per_step * 2**chip.dac.bits if chip.dac.bits and not lit else 0
    adc_fj = figures.adc_fj_per_step * 2**chip.adc.bits if chip.adc.bits and chip.readout == "adc" else 0
    energy_j = {
        **{part: power_mw * 1e-3 * sending_s for part, power_mw in steady_mw.items()},
        "modulators": tiles * vectors * bank.inputs * modulation_j(chip),
        "converters": tiles * vectors * (bank.inputs * dac_fj + bank.outputs * adc_fj) * 1e-15,
        "reprogramming": tiles * loadings * cells * figures.weight_write_pj * 1e-12
        + sum(steady_mw.values()) * 1e-3 * settling_s,
    }
    return Cost({part: energy_j[part] for part in PARTS}, sending_s + settling_s)
