"""Fitting a microring bank: find each ring, scan what has local minima, and polish by Gauss-Newton."""

import math

import torch
from torch import Tensor

from photonsim.calibration.twin import ring_search
from photonsim.calibration.twin.fitter import Fitter, Plan, changed
from photonsim.calibration.twin.ring_model import RowModel, bank_of, parameters, with_parameters
from photonsim.calibration.twin.samples import Samples
from photonsim.chip import Chip
from photonsim.chip.die import Die
from photonsim.chip.ring_parts import MicroringBank
from photonsim.errors import InputError

_SETTINGS_PER_LINEWIDTH = 28  # of a heater's range, in the survey
_MOST_SETTINGS = 16_000
_SIGNIFICANT = 6.0
_PHASES = 6
# Rms distances from the datasheet that the fit expects, in the order of `ring_model.NAMES`. They are wide,
# and only settle what the readings leave open.
_PRIOR = (10.0, 0.3, 0.1, 0.5, 0.3, 30.0)


class RingFitter(Fitter):
    quick, drifting = Plan(2, 8, 2), "ring.resonance_nm"

    @staticmethod
    def plan(chip: Chip) -> Plan:
        spec = chip.bank
        assert isinstance(spec, MicroringBank)
        range_nm = spec.heater.max_power_mw * spec.heater.efficiency_nm_per_mw
        linewidths = range_nm / (spec.linewidth_ghz * spec.nm_per_ghz)
        return Plan(min(max(640, math.ceil(_SETTINGS_PER_LINEWIDTH * linewidths)), _MOST_SETTINGS), 256, 32)

    @staticmethod
    def spread_out(share: Tensor, least: float, greatest: float) -> Tensor:
        return (least**2 + (greatest**2 - least**2) * share).sqrt()  # even in power

    def find(self, twin: Die, survey: Samples) -> Die:
        controls, weights = survey.controls.float(), survey.weights.float() * self.live
        found = ring_search.search(bank_of(twin), controls, weights)
        alive = found.significance > _SIGNIFICANT
        if not alive.any():
            raise InputError(
                "no ring crosses a channel as its heater warms; check the heaters' wiring, that the drop port "
                "is the positive diode, and the chip's bank.heater and bank.channel_spacing_ghz"
            )
        # Between its rings a row passes nearly all of the light to the negative diode.
        floor = (
            weights.where(self.live, torch.nan)
            .transpose(0, 2)
            .transpose(0, 1)
            .flatten(2)
            .nanquantile(0.1, -1)
        )
        seen = self.live.any(-1, keepdim=True)
        start = {
            "ring.resonance_nm": found.resonance_nm * alive,
            "heater.efficiency": found.efficiency * alive,
            "heater.dead": (~alive & seen).double(),
            "detector.responsivity": (-floor.double() * self.chip.bank.weight_range - 1).nan_to_num(0.0),
        }
        twin, trust = changed(twin, start), self.live.expand_as(weights).float()
        for rounds in (3, 4):
            twin = self._scan_phases(self._scan_dead(twin, controls, weights), controls, weights)
            for _ in range(rounds):
                twin = self._step(twin, controls, weights, trust, [len(controls)])
        return twin

    def refine(self, twin: Die, survey: Samples, working: Samples) -> Die:
        controls = torch.cat([survey.controls, working.controls]).float()
        weights = torch.cat([survey.weights, working.weights]).float()
        # The survey separates what the working range cannot, but must not pull the twin away from it.
        trust = self.live.expand_as(weights).float()
        trust[: len(survey.controls)] *= 0.1
        for _ in range(5):
            twin = self._step(twin, controls, weights, trust, [len(survey.controls), len(working.controls)])
        return self.touch_up(twin, working)

    def follow(self, twin: Die, samples: Samples) -> Die:
        model, weights = RowModel(twin, samples.controls.float()), samples.weights.float()
        shifts = _grid(model, ring_search.reach_nm(bank_of(twin)))
        costs = [self._misfit(model.weights(model.detuning + shift), weights).sum(-1) for shift in shifts]
        best_nm = shifts[torch.stack(costs).argmin(0)] / model.spec.detuning_per_nm
        return self.moved(twin, best_nm[:, None, None])

    def dead(self, twin: Die) -> Tensor:
        return twin.deviations["heater.dead"] > 0

    def _misfit(self, predicted: Tensor, weights: Tensor) -> Tensor:
        """Of each row."""
        return ((predicted - weights).square() * self.live).sum((0, 3))

    def _scan_phases(self, twin: Die, controls: Tensor, weights: Tensor) -> Die:
        """A bus phase acts mainly on the two rings beside it, so each is tried around the circle in turn."""
        model = RowModel(twin, controls)
        phases, turns = model.rows.bus_phase.clone(), torch.arange(_PHASES) * (2 * math.pi / _PHASES)
        for bus, unit in enumerate(torch.eye(phases.shape[-1])):
            costs = [self._misfit(model.weights(bus_phase=phases + turn * unit), weights) for turn in turns]
            phases[..., bus] += turns[torch.stack(costs).argmin(0)]
        return changed(twin, {"bus.phase_rad": phases.double()})

    def _scan_dead(self, twin: Die, controls: Tensor, weights: Tensor) -> Die:
        """A ring with a dead heater shows only by its tail, and as its neighbours' heat moves it."""
        dead, resonance_nm = self.dead(twin), twin.deviations["ring.resonance_nm"].clone()
        controls, weights = controls[:128], weights[:128]
        for rank in range(1, int(dead.sum(-1).max()) + 1):
            chosen = dead & (dead.cumsum(-1) == rank)  # at most one in each row
            resonance_nm[chosen] = 0
            model = RowModel(changed(twin, {"ring.resonance_nm": resonance_nm}), controls)
            shifts = _grid(model, ring_search.reach_nm(bank_of(twin)))
            costs = torch.stack(
                [self._misfit(model.weights(model.detuning + s * chosen), weights) for s in shifts]
            )
            best = (costs * (1 + 0.02 * (shifts / shifts[0]).square()[:, None, None])).argmin(0)
            resonance_nm += chosen * shifts[best][..., None] / model.spec.detuning_per_nm
        return changed(twin, {"ring.resonance_nm": resonance_nm})

    def _step(self, twin: Die, controls: Tensor, weights: Tensor, trust: Tensor, stages: list[int]) -> Die:
        """One step of Gauss-Newton for each row, with Cauchy's loss scaled to each stage's residual."""
        model, now = RowModel(twin, controls), parameters(twin)
        residual = (weights - model.weights()) * self.live
        variance = torch.cat(
            [part.square().mean((0, 3), True).expand(len(part), -1, -1, 1) for part in residual.split(stages)]
        ).clamp(min=1e-10)
        inputs = weights.shape[-1]
        prior = torch.tensor([*(width for width in _PRIOR for _ in range(inputs)), 10.0]).double() ** -2
        matrix, gradient = model.normal_equations(residual, trust / (variance + residual.square() / 16))
        step = torch.linalg.solve(matrix + prior.diag(), gradient - prior * now)

        def cost(step: Tensor) -> Tensor:
            loss = 16 * trust * ((weights - model.after(step)).square() / (16 * variance)).log1p()
            return loss.sum((0, 3)) + (prior * (now + step).square()).sum(-1)

        lengths = torch.tensor([0.0, 0.1, 0.4, 1.0, 1.5], dtype=torch.float64)
        best = torch.stack([cost(length * step) for length in lengths]).nan_to_num(math.inf).argmin(0)
        return with_parameters(twin, now + lengths[best][..., None] * step)


def _grid(model: RowModel, reach_nm: float) -> Tensor:
    """Detunings out to `reach_nm` on either side, a quarter of a linewidth apart."""
    reach = reach_nm * model.spec.detuning_per_nm
    return torch.arange(-reach, reach, float(model.rows.half_width.mean()) / 2)
