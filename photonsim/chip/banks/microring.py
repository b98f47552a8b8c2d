"""A bank of add-drop microrings, at circuit level: rings interfere as fields, heat each other and drift."""

import copy
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

import torch
from torch import Tensor

from photonsim.chip import self_heating
from photonsim.chip.banks.base import Bank, Circumstances, Response, Results, Surroundings, lagging
from photonsim.chip.banks.heaters import Heaters
from photonsim.chip.datasheet import Datasheet
from photonsim.chip.ring_parts import MicroringBank
from photonsim.chip.variation import Variation
from photonsim.devices import ring
from photonsim.devices.converter import dac_steps
from photonsim.devices.units import LIGHT_SPEED_M_PER_S
from photonsim.errors import InputError
from photonsim.kernels import gpu, replay, threads
from photonsim.kernels.blockwise import pieces
from photonsim.kernels.ring_bank import Ambience, FusedBank, Limits
from photonsim.kernels.rings import Rows
from photonsim.kernels.rings_cpu import FusedRows
from photonsim.kernels.transfers import uploaded

if TYPE_CHECKING:
    from photonsim.kernels.gpu.rings import GpuRows

_MAX_REPAIRS = 12  # rounds in which rings work around those whose heaters are at a limit
_AT_THE_END = 0.999  # of the way to the next channel's side
_MAX_HEATING_ROUNDS = 400  # which only a ring on the edge of bistability needs
_MAX_PAIRS = (
    1 << 27
)  # of rings that heat each other, over all cores; a die and its twin take up to 60 bytes for each


def _spec(chip: Datasheet) -> MicroringBank:
    assert isinstance(chip.bank, MicroringBank)
    return chip.bank


def _sides(detuning: Tensor) -> Tensor:
    return (detuning > 0).to(detuning.dtype) * 2 - 1


def fused(rows: Rows) -> "Rows | FusedRows | GpuRows":
    """The quickest form of these rows that gives no gradients."""
    if rows.coupling.dtype != torch.float32:
        return rows
    if gpu.serves(rows.coupling.device):
        from photonsim.kernels.gpu.rings import GpuRows

        return GpuRows(rows)
    return FusedRows(rows) if rows.coupling.is_cpu else rows


def _heating_rounds(chip: Datasheet, dtype: torch.dtype) -> int:
    """Of the search for a heated ring's detuning. Each shrinks the error by the strength of the heating."""
    if not (shrink := min(self_heating.strength(chip), 1 - 1e-9)):
        return 0
    tolerance = max(8 * torch.finfo(dtype).eps, 1e-12)  # of a half-width
    return min(max(math.ceil(math.log(tolerance) / math.log(shrink)) - 1, 1), _MAX_HEATING_ROUNDS)


def _to_work_on(wanted: Tensor) -> Tensor | slice | None:
    """The turns that are `wanted`, if any are. A GPU's kernels take all, so that the host need not ask."""
    return slice(None) if gpu.serves(wanted.device) else wanted if wanted.any() else None


class Microring(Bank):
    """Differentiable in the controls and in every deviation."""

    light, follows_warming, temporaries = self_heating.USUAL_LIGHT, True, 4

    def __init__(
        self, chip: Datasheet, deviations: Mapping[str, Tensor], warming_k: float, device: torch.device
    ) -> None:
        self_heating.check_stable(chip)
        self.spec = spec = _spec(chip)
        deviations = {name: uploaded(values, device) for name, values in deviations.items()}
        self.heaters, self.warming_k = Heaters(spec, deviations), warming_k
        self.control_step = 1 / dac_steps(spec.heater.bits) if spec.heater.bits else 0.0
        self.resonance_nm = deviations["ring.resonance_nm"] - spec.cold_offset_nm
        bus_delay_ns = 2 * spec.pitch_um * spec.group_index * 1e3 / LIGHT_SPEED_M_PER_S
        self.rows = Rows(
            coupling=(spec.coupling * (1 + deviations["ring.coupling"])).clamp(spec.coupling / 4, 0.99),
            bus_phase=deviations["bus.phase_rad"],
            amplitude=spec.amplitude,
            segment=spec.field_after(spec.pitch_um) * spec.coupler_field,
            efficiency=spec.coupler_field**2,
            spacing=math.pi * spec.spacing_ghz / spec.fsr_ghz,
            bus_spacing=2 * math.pi * spec.spacing_ghz * bus_delay_ns,
            uneven=spec.wavelengths_nm
            and tuple((spec.channels_ghz / spec.spacing_ghz + (spec.inputs - 1) / 2).tolist()),
        )
        self._fused = fused(self.rows)
        # Light shifts a ring by light · _absorbing / (_width_squared + detuning²).
        coupling, amplitude = self.rows.coupling, spec.amplitude
        self._width_squared = ring.half_width(coupling=coupling, amplitude=amplitude) ** 2
        lost = ring.lost_at_resonance(coupling=coupling, amplitude=amplitude)
        self._absorbing = self_heating.shift_per_loss(chip) * lost * self._width_squared
        self._heating_rounds = _heating_rounds(chip, self._absorbing.dtype)
        self._whole = self._fused_bank()

    def _fused_bank(self) -> FusedBank | None:
        heaters, unheated = self.heaters, self.resonance_nm * self.spec.detuning_per_nm
        of_heaters = heaters.strength, heaters.nonlinearity, heaters.reach
        figures = [*of_heaters, unheated, self._absorbing, self._width_squared]
        if not (
            isinstance(self._fused, FusedRows) and threads.takes(*figures) and len(heaters.spread.panels)
        ):
            return None
        steps, by_current = float(dac_steps(heaters.bits) if heaters.bits else 0), heaters.drive == "current"
        return FusedBank(self._fused, heaters.spread, figures, steps, by_current, self._heating_rounds)

    def in_light(self, light: float) -> Self:
        bank = copy.copy(self)
        bank.light = light
        return bank

    @staticmethod
    def variations(chip: Datasheet) -> list[Variation]:
        spec = _spec(chip)
        rings, count = (chip.cores, spec.outputs, spec.inputs), spec.outputs * spec.inputs
        if chip.cores * count**2 > _MAX_PAIRS:
            raise InputError(
                f"{chip.cores} cores of {spec.outputs}×{spec.inputs} rings are too many to simulate, since "
                "each pair of rings on a core has its own crosstalk; "
                f"use at most {_MAX_PAIRS // count**2} cores of this size, or a smaller bank"
            )
        # Calibration's whole error is put in the resonances, through a ring's rms slope over the weights.
        offsets_nm = torch.tensor(
            [spec.offset_nm(w / 16) for w in range(-16, 17)], dtype=torch.float64, device="cpu"
        )
        steps_nm = offsets_nm.diff()[offsets_nm.diff() != 0]
        slope = float((steps_nm * 16).pow(-2).sum() / 32) ** 0.5
        error_nm = chip.calibration.error_rms / slope if slope else 0.0
        return [
            Variation("ring.resonance_nm", rings, spec.resonance_spread_nm, error_nm),
            Variation("ring.coupling", rings, spec.coupling_spread, 0.0),
            Variation("bus.phase_rad", (*rings[:2], spec.inputs - 1), spec.bus_phase_spread_rad, 0.0),
            Variation("heater.efficiency", rings, spec.heater.efficiency_spread, 0.0),
            Variation("heater.dead", rings, spec.dead_fraction, 0.0, "events"),
            Variation("heater.nonlinearity", rings, spec.heater.nonlinearity, None, "positive"),
            Variation("heater.crosstalk", (chip.cores, count, count), spec.crosstalk_spread, None),
        ]

    @classmethod
    def calibrated(
        cls, chip: Datasheet, real: Mapping[str, Tensor], found: Mapping[str, Tensor]
    ) -> dict[str, Tensor]:
        """What the twin does not model looks to calibration like a shifted resonance, around weights of 0."""
        spec = _spec(chip)
        die, twin = Heaters(spec, real), Heaters(spec, found)
        shift_nm = spec.cold_offset_nm - spec.offset_nm(0) - real["ring.resonance_nm"]
        controls = die.controls_for(die.within_reach(die.unspread(shift_nm[None] * spec.detuning_per_nm)))
        unexplained_nm = (die.shifts(controls) - twin.shifts(controls))[0] / spec.detuning_per_nm
        return {**found, "ring.resonance_nm": found["ring.resonance_nm"] + unexplained_nm}

    @staticmethod
    def control_limits(chip: Datasheet) -> tuple[float, float]:
        return 0.0, 1.0

    @staticmethod
    def sweep_limits_nm(chip: Datasheet) -> tuple[float, float]:
        """The channels, and half an FSR on either side."""
        spec = _spec(chip)
        reach_ghz = float(abs(spec.channels_ghz).max()) + (spec.spacing_ghz + spec.fsr_ghz) / 2
        return LIGHT_SPEED_M_PER_S / (spec.centre_ghz + reach_ghz), LIGHT_SPEED_M_PER_S / (
            spec.centre_ghz - reach_ghz
        )

    @property
    def unheated(self) -> Tensor:
        return (self.resonance_nm + self.spec.drift_nm_per_k * self.warming_k) * self.spec.detuning_per_nm

    def detuning(self, controls: Tensor) -> Tensor:
        """Half the phase of each ring's round trip, at its own channel."""
        return self._heated(self.heaters.shifts(controls) + self.unheated, self.light)

    def _heated(self, dark: Tensor, light: Tensor | float) -> Tensor:
        """The detuning that rings come to, each absorbing the mean `light` of its own channel."""
        detuning, absorbing = dark, self._absorbing * light
        for _ in range(self._heating_rounds):
            detuning = dark.addcdiv(absorbing, self._width_squared.addcmul(detuning, detuning))
        return detuning

    def _in_the_dark(self, detuning: Tensor) -> Tensor:
        """The inverse of `_heated`, for the bank's own light."""
        if not self._heating_rounds:
            return detuning
        spread = self._width_squared.addcmul(detuning, detuning)
        return detuning.addcdiv(self._absorbing, spread, value=-self.light)

    def respond(self, controls: Tensor) -> Response:
        detuning = self.detuning(controls)
        return Response(*self._rows_for(detuning).respond(detuning))

    def in_use(self, sequence: Tensor, remainder: float, light: Tensor | None) -> Response:
        """It is the heat that lags, and not the current."""
        heat = lagging(self.heaters.heat(sequence), remainder)
        dark = self.heaters.shifts_of(heat) + self.unheated
        detuning = self._heated(dark, self.light if light is None else light[..., None, :])
        return Response(*self._rows_for(detuning).respond(detuning))

    def spectra(self, controls: Tensor, wavelengths_nm: Tensor) -> tuple[Tensor, Tensor]:
        spec = self.spec
        frequency_ghz = LIGHT_SPEED_M_PER_S / wavelengths_nm.to(controls.device, torch.float64)
        places = (spec.centre_ghz - frequency_ghz) / spec.spacing_ghz + (spec.inputs - 1) / 2
        return self.rows.powers(self.detuning(controls), places)

    def heater_power_mw(self, controls: Tensor) -> Tensor:
        return self.heaters.heat(controls) * self.heaters.alive * self.spec.heater.max_power_mw

    @torch.no_grad()
    def solve(self, weight: Tensor, start: Tensor | None) -> Tensor:
        rows, heaters, unheated = self._rows_for(weight), self.heaters, self.unheated
        tolerance, width = self._tolerance(weight.dtype), self.spec.coupling / 2
        detuning = rows.tune(weight, None if start is None else self.detuning(start), None, tolerance)
        self._cross_over(detuning, weight, tolerance)
        own = heaters.unspread(self._in_the_dark(detuning) - unheated)
        possible = heaters.within_reach(own)

        # A ring whose heater is at a limit stays where that leaves it, and the others work around it.
        turns, held = torch.arange(len(weight), device=weight.device), None
        excess = own.sub_(possible)
        for _ in range(_MAX_REPAIRS):
            stuck = excess.abs().flatten(1).amax(1) > tolerance * width
            if (some := _to_work_on(stuck)) is None:
                break
            turns, excess, detuning = turns[some], excess[some], detuning[some]
            stuck = stuck[some].view(-1, 1, 1, 1)
            held = excess != 0 if held is None else held[some] | (excess != 0)
            detuning = rows.tune(
                weight[turns], detuning - excess, _sides(detuning) * (stuck & ~held), tolerance
            )
            own = heaters.unspread(self._in_the_dark(detuning) - unheated)
            possible[turns] = reached = heaters.within_reach(own).where(stuck, possible[turns])
            excess = (own - reached) * stuck
        return heaters.controls_for(possible)

    def _tolerance(self, dtype: torch.dtype) -> float:
        """Angles are solved to about half a step of the DAC, and never beyond what the dtype resolves."""
        step = self.heaters.nominal * self.control_step / (self.spec.coupling / 2)
        return max(min(step / 2, 5e-4), 64 * torch.finfo(dtype).eps)

    def _in_one_pass(self, tiles: Tensor, *others: Tensor) -> FusedBank | None:
        return self._whole if threads.takes(tiles, *others) and tiles.is_contiguous() else None

    def _ambience(self, die: Surroundings, gain: float = 1.0) -> Ambience:
        per_k, warming_k = self.spec.drift_nm_per_k * self.spec.detuning_per_nm, die.warming_k
        return Ambience(die.row_gain * gain, float(self.light), lambda: float(per_k * warming_k()))

    def notes(self, tiles: Tensor) -> Any:
        """The rings' detunings and powers, from which a solve takes its first step."""
        whole = self._in_one_pass(tiles)
        return None if whole is None else whole.new_notes(len(tiles))

    def solve_in_one_pass(self, tiles: Tensor, die: Surroundings, start: Tensor | None, notes: Any) -> bool:
        """The few turns in which a ring must cross over, or cannot be heated enough, are left to `solve`."""
        if (fused := self._in_one_pass(tiles, row_gain := die.row_gain)) is None:
            return False
        tolerance = self._tolerance(tiles.dtype)
        limits = Limits(tolerance, _AT_THE_END * self.rows.spacing / 2, tolerance * self.spec.coupling / 2)
        unsolved = fused.solve(tiles, start, self._ambience(die), notes, self.heaters.unspread, limits)

        def finish() -> None:
            if len(left := unsolved.nonzero()[0]):
                for turns in torch.from_numpy(left).split(len(tiles[pieces(tiles)[0]])):
                    tiles[turns] = self.solve(
                        tiles[turns] / row_gain, None if start is None else start[turns]
                    )

        replay.repeated(finish)
        return True

    def respond_in_one_pass(
        self, controls: Tensor, die: Surroundings, use: Circumstances, out: Results
    ) -> bool:
        if fused := self._in_one_pass(controls, die.row_gain):
            ambience, lag = self._ambience(die, use.gain), 0.0 if use.before is None else die.remainder
            given = controls, use.before, use.light, use.used
            fused.respond(given, ambience, out[:3], out.notes, lag, use.of_totals)
        return bool(fused)

    def _cross_over(self, detuning: Tensor, weight: Tensor, tolerance: float) -> None:
        """Move a ring to the red side where it drops too much however far to the blue it goes.

        There its own drop adds to that of the other rings; across the resonance it has the opposite sign.
        """
        rows, farthest = self._rows_for(weight), self.rows.spacing / 2
        at_the_end = detuning.flatten(1).amin(1) < -_AT_THE_END * farthest
        if (turns := _to_work_on(at_the_end)) is None:
            return
        weight, blue = weight[turns], detuning[turns]
        crossing = (blue < -_AT_THE_END * farthest) & (self.unheated + self.heaters.reach > farthest)
        start = torch.where(crossing, -self.rows.guess(weight), blue)
        red = rows.tune(weight, start, _sides(start), tolerance)
        blue_error, red_error = ((rows.respond(d)[0] - weight).abs().sum(-1, True) for d in (blue, red))
        better = (red_error < blue_error / 2) & at_the_end[turns].view(-1, 1, 1, 1)
        detuning[turns] = torch.where(better, red, blue)

    def _rows_for(self, cells: Tensor) -> "Rows | FusedRows | GpuRows":
        tensors = cells, self.rows.coupling, self.rows.bus_phase
        with_gradients = torch.is_grad_enabled() and any(t.requires_grad for t in tensors)
        return self.rows if with_gradients or cells.dtype != torch.float32 else self._fused
