"""Fitting a behavioral bank, in which a weight is linear in its own control and its two neighbours'."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from photonsim.calibration.twin.fitter import Fitter, Plan, changed
from photonsim.calibration.twin.samples import Samples
from photonsim.chip import Chip
from photonsim.chip.die import Die
from photonsim.chip.parts import BehavioralBank

_DEAD_GAIN = 0.05  # of the typical gain


def _neighbours(cells: Tensor) -> tuple[Tensor, Tensor]:
    return pad(cells, (1, -1)), pad(cells, (-1, 1))


class CellFitter(Fitter):
    quick, drifting = Plan(1, 1, 2), "cell.offset"

    @staticmethod
    def plan(chip: Chip) -> Plan:
        return Plan(32, 160, 16)

    @staticmethod
    def spread_out(share: Tensor, least: float, greatest: float) -> Tensor:
        return least + (greatest - least) * (0.15 + 0.7 * share)

    def refine(self, twin: Die, survey: Samples, working: Samples) -> Die:
        both = Samples(
            torch.cat([survey.controls, working.controls]), torch.cat([survey.halves, working.halves], 1)
        )
        latest = Samples(working.controls[-16:], working.halves[:, -16:])
        return self.touch_up(self.find(twin, both), latest)

    def dead(self, twin: Die) -> Tensor:
        gain = (1 + twin.deviations["cell.gain"]).abs()
        return gain < _DEAD_GAIN * gain[self.live].median()

    def light(self, twin: Die) -> tuple[float, float]:
        spec, rows = self.chip.active.bank, twin.deviations["detector.responsivity"][..., None]
        assert isinstance(spec, BehavioralBank)
        gains = ((1 + rows) * (1 + twin.deviations["cell.gain"]))[self.live & ~self.dead(twin)]
        variance = spec.gain_spread**2 + spec.inputs * self.chip.active.detector.responsivity_spread**2
        return float(gains.mean()), (variance / len(gains)) ** 0.5

    def find(self, twin: Die, survey: Samples) -> Die:
        spec, controls = self.chip.active.bank, survey.controls.to(self.device)
        assert isinstance(spec, BehavioralBank)
        passed = survey.weights.to(self.device) * spec.weight_range
        # A cell saturates at full transmission, which only the largest readings of a row can have reached.
        usable = passed.abs() < 0.95 * passed.abs().amax((0, 3), True).clamp(min=0.9)
        terms = torch.stack([controls, *_neighbours(controls), torch.ones_like(controls)], -1)
        kept = terms * usable[..., None]
        normal = torch.einsum("s...a,s...b->...ab", kept, terms) + 1e-9 * torch.eye(4, device=self.device)
        fitted = torch.linalg.solve(normal, (kept * passed[..., None]).sum(0))
        gain, from_left, from_right, level = fitted.cpu().unbind(-1)
        gain = gain.where(gain.abs() > 1e-6, 1e-6).where(self.live, 1)

        left, right = _neighbours(gain * self.live)
        leak = (from_left * left + from_right * right + 1e-6 * spec.crosstalk) / (left**2 + right**2 + 1e-6)
        leak = leak.where(self.live, spec.crosstalk).clamp(0, 0.45) * bool(spec.crosstalk)
        offset = level = level * self.live
        for _ in range(64):
            offset = level - leak * torch.add(*_neighbours(offset))

        # Light cannot tell a row's detector from its cells. They share a common gain as their tolerances do.
        detector, cells = self.chip.active.detector.responsivity_spread**2, spec.gain_spread**2 / spec.inputs
        row = 1 + (gain.mean(-1, keepdim=True) - 1) * (detector / (detector + cells) if detector else 0)
        found = {
            "detector.responsivity": row[..., 0] - 1,
            "cell.gain": gain / row - 1,
            "cell.offset": offset / row / spec.weight_range,
            "cell.crosstalk": leak / spec.crosstalk - 1 if spec.crosstalk else leak,
        }
        return changed(twin, found)
