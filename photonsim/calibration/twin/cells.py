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

    def find(self, twin: Die, survey: Samples) -> Die:
        return self._fit(twin, survey.controls, survey.weights)

    def refine(self, twin: Die, survey: Samples, working: Samples) -> Die:
        controls, weights = (
            torch.cat(pair)
            for pair in ((survey.controls, working.controls), (survey.weights, working.weights))
        )
        return self._fit(twin, controls, weights)

    def follow(self, twin: Die, samples: Samples) -> Die:
        return self.touch_up(twin, samples)

    def dead(self, twin: Die) -> Tensor:
        gain = (1 + twin.deviations["cell.gain"]).abs()
        return gain < _DEAD_GAIN * gain[self.live].median()

    def _fit(self, twin: Die, controls: Tensor, weights: Tensor) -> Die:
        spec = self.chip.active.bank
        assert isinstance(spec, BehavioralBank)
        passed = weights * spec.weight_range
        # A cell saturates at full transmission, which only the largest readings of a row can have reached.
        usable = passed.abs() < 0.95 * passed.abs().amax((0, 3), True).clamp(min=0.9)
        terms = torch.stack([controls, *_neighbours(controls), torch.ones_like(controls)], -1)
        kept = terms * usable[..., None]
        normal = torch.einsum("s...a,s...b->...ab", kept, terms) + 1e-9 * torch.eye(4)
        fitted = torch.linalg.solve(normal, (kept * passed[..., None]).sum(0))
        gain, from_left, from_right, level = fitted.unbind(-1)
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
