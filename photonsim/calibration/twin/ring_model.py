"""Rows of rings as a fit sees them. Given the heat that reaches it, each row is a small problem of its own.

Values and finite differences come from the simulator's own fused kernel, so the fit has no second copy of
the physics. Tensors have the shape (settings, cores, outputs, inputs), unless they say otherwise.
"""

import torch
from torch import Tensor
from torch.nn.functional import pad

from photonsim.calibration.twin.fitter import changed
from photonsim.chip.banks.microring import Microring, fused
from photonsim.chip.die import Die
from photonsim.kernels.rings import Rows

# What is fitted for each ring, with a wide rms distance from the datasheet that only settles what the
# readings leave open. The first four move its detuning; `heater.crosstalk` scales all the heat that it takes
# from other rings. A row's responsivity comes after them.
PRIORS = {
    "ring.resonance_nm": 10.0,
    "heater.efficiency": 0.3,
    "heater.nonlinearity": 0.1,
    "heater.crosstalk": 0.5,
    "ring.coupling": 0.3,
    "bus.phase_rad": 30.0,
}
_NUDGE = 0.004  # of a half-width, of the coupling, or in radians
_VALUES_AT_ONCE = 1 << 22


def bank_of(twin: Die, device: torch.device) -> Microring:
    bank = twin.bank(torch.empty(0, dtype=torch.float32, device=device))
    assert isinstance(bank, Microring)
    return bank


def parameters(twin: Die) -> Tensor:
    """Those of each row, shape (cores, outputs, 6·inputs + 1)."""
    values = dict(twin.deviations)
    values["heater.crosstalk"] = values["heater.crosstalk"][:, 0].view_as(values["ring.coupling"])
    values["bus.phase_rad"] = pad(values["bus.phase_rad"], (0, 1))
    return torch.cat([*(values[name] for name in PRIORS), values["detector.responsivity"][..., None]], -1)


def with_parameters(twin: Die, vector: Tensor) -> Die:
    values = dict(zip(PRIORS, vector[..., :-1].chunk(len(PRIORS), -1), strict=True))
    taken = values["heater.crosstalk"].clamp(min=-0.99).flatten(1)
    values["heater.crosstalk"] = taken[:, None].expand(-1, taken.shape[1], -1)
    values["heater.nonlinearity"] = values["heater.nonlinearity"].clamp(min=-0.2)
    values["ring.coupling"] = values["ring.coupling"].clamp(min=-0.7)
    values["heater.efficiency"] = values["heater.efficiency"].clamp(min=-0.9)
    values["bus.phase_rad"] = (values["bus.phase_rad"][..., :-1] + torch.pi) % (2 * torch.pi) - torch.pi
    values["detector.responsivity"] = vector[..., -1]
    return changed(twin, {name: value.contiguous() for name, value in values.items()})


class RowModel:
    """The weights of a twin under some controls, and under changes that leave other rows alone."""

    def __init__(self, twin: Die, controls: Tensor, shift: Tensor | float = 0.0) -> None:
        """`shift` is a detuning beside that of the twin. It computes on the device of `controls`."""
        bank = bank_of(twin, controls.device)
        self.spec, self.rows, heaters = bank.spec, bank.rows, bank.heaters
        self.detuning = bank.detuning(controls) + shift
        self.gain = (
            1 + twin.deviations["detector.responsivity"][..., None].to(controls)
        ) / self.spec.weight_range
        heat = heaters.heat(controls)
        taken = heaters.shifts(controls) - heat * heaters.strength
        scale = 1 + twin.deviations["heater.crosstalk"][:, 0].reshape(self.rows.coupling.shape).to(controls)
        self.levers = torch.stack(  # what each of the first four parameters does to the detuning
            [
                torch.full_like(heat, self.spec.detuning_per_nm),
                heat * heaters.nominal * heaters.alive,
                controls**4 * heaters.strength,
                taken / scale,
            ],
            -2,
        )

    def weights(self, detuning: Tensor | None = None, **changes: Tensor) -> Tensor:
        """With another detuning, or other fields of `Rows`."""
        rows = self.rows._replace(**changes)  # type: ignore[arg-type]
        return fused(rows).respond(self.detuning if detuning is None else detuning.float())[0] * self.gain

    def movement(self) -> Tensor:
        """The quadratic form of a step that sums each ring's mean squared move, in half-widths."""
        levers = (self.levers / self.rows.half_width.mean()).double()
        inputs, form = levers.shape[-1], torch.einsum("s...ai,s...bi->...abi", levers, levers) / len(levers)
        form = form.diag_embed().transpose(-3, -2).flatten(-4, -3).flatten(-2)
        return pad(form, (0, (len(PRIORS) - 4) * inputs + 1) * 2)

    def restrained(self, step: Tensor) -> Tensor:
        """The step, with no ring moved further than its slopes can be trusted."""
        rings = step[..., :-1].unflatten(-1, (len(PRIORS), -1)).clone()
        moved = (self.levers * rings[..., :4, :].float()).sum(-2).square().mean(0).sqrt()
        rings[..., :4, :] /= (moved / self.rows.half_width.mean()).clamp(min=1)[..., None, :]
        rings[..., 4, :].clamp_(-0.1, 0.1)
        rings[..., 5, :].clamp_(-1, 1)
        return torch.cat([rings.flatten(-2), step[..., -1:]], -1)

    def after(self, step: Tensor) -> Tensor:
        """The weights after a step of each row's parameters."""
        rings = step[..., :-1].float().unflatten(-1, (len(PRIORS), -1))
        weights = self.weights(
            self.detuning + (self.levers * rings[..., :4, :]).sum(-2),
            coupling=(self.rows.coupling + self.spec.coupling * rings[..., 4, :]).clamp(
                self.spec.coupling / 4, 0.99
            ),
            bus_phase=self.rows.bus_phase + rings[..., 5, :-1],
        )
        return weights * (1 + step[..., -1:].float() / (self.gain * self.spec.weight_range))

    def normal_equations(self, residual: Tensor, trust: Tensor) -> tuple[Tensor, Tensor]:
        """JᵀWJ and JᵀWr of each row, where W is `trust`."""
        _, cores, outputs, inputs = residual.shape
        count = len(PRIORS) * inputs + 1
        matrix = residual.new_zeros(cores * outputs, count + 1, count + 1, dtype=torch.float64)
        nudge = _NUDGE * float(self.rows.half_width.mean())
        own, units = fused(self.rows), torch.eye(inputs).to(self.detuning)
        others = [fused(rows) for rows in self._nudged()]
        at_once = max(16, _VALUES_AT_ONCE // (residual[0].numel() * count) // 16 * 16)
        for part in torch.arange(len(residual), device=residual.device).split(at_once):
            detuning, root = self.detuning[part], trust[part].sqrt()
            base = own.respond(detuning)[0]
            moved = [own.respond(detuning + nudge * unit)[0] for unit in units]
            slopes = torch.stack([*moved, *(other.respond(detuning)[0] for other in others)])
            slopes = (slopes - base) * (self.gain * root)
            levers = self.levers[part].permute(3, 4, 0, 1, 2)[..., None] / nudge
            columns = torch.cat(
                [
                    (levers * slopes[:inputs]).flatten(0, 1),
                    slopes[inputs:] / _NUDGE,
                    torch.stack([0 * base, base * root / self.spec.weight_range, residual[part] * root]),
                ]
            )
            columns = columns.permute(2, 3, 0, 1, 4).to(torch.float64, memory_format=torch.contiguous_format)
            columns = columns.view(cores * outputs, count + 1, -1)
            matrix.baddbmm_(columns, columns.mT)
        matrix = matrix.unflatten(0, (cores, outputs))
        return matrix[..., :-1, :-1], matrix[..., :-1, -1]

    def _nudged(self) -> list[Rows]:
        rows, units = self.rows, _NUDGE * torch.eye(self.rows.rings).to(self.detuning)
        return [
            *(rows._replace(coupling=rows.coupling + self.spec.coupling * unit) for unit in units),
            *(rows._replace(bus_phase=rows.bus_phase + unit[:-1]) for unit in units[:-1]),
        ]
