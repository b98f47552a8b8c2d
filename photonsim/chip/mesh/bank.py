"""The meshes of a die: from heater currents to phases and fields, and back."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn.functional import pad

from photonsim.chip.banks.base import Bank, Response, lagging
from photonsim.chip.datasheet import Datasheet
from photonsim.chip.mesh import circuit, kernels
from photonsim.chip.mesh.spec import MeshBank
from photonsim.chip.parts import BankLayout
from photonsim.chip.variation import Variation
from photonsim.devices import converter
from photonsim.kernels.blockwise import pieces
from photonsim.kernels.transfers import uploaded


def mesh_spec(bank: BankLayout) -> MeshBank:
    assert isinstance(bank, MeshBank)
    return bank


class Meshes(Bank):
    """A control is a heater's current over its limit. The fields are differentiable in the controls and in
    every deviation. Whatever device its tensors are on, it computes on the host."""

    follows_warming, remembers, temporaries = True, False, 8

    def __init__(
        self, chip: Datasheet, deviations: Mapping[str, Tensor], warming_k: float, device: torch.device
    ) -> None:
        self.spec = spec = mesh_spec(chip.bank)
        self.warming_k, self.heated = warming_k, torch.from_numpy(spec.heated)
        self.offset, self.drift = deviations["phase.offset_rad"], deviations["phase.drift_rad_per_k"]
        self.reach = (
            spec.heater.reach_rad * (1 + deviations["heater.efficiency"]).clamp(min=1e-6) * self.heated
        )
        self.crosstalk = spec.crosstalk * (1 + deviations["heater.crosstalk"]).clamp(min=0)
        self.splitters = deviations["splitter.error_rad"]
        # The nominal loss is the link's. No waveguide has gain.
        self.amplitudes = 10 ** (-deviations["waveguide.loss_db"].clamp(min=-spec.loss_db) / 20)

    @staticmethod
    def variations(chip: Datasheet) -> list[Variation]:
        spec = mesh_spec(chip.bank)
        columns, ports = spec.control_shape
        phases = (chip.cores, columns, ports)
        # Calibration's whole error is put in the offsets. To first order only each θ moves a real tile's real
        # part: by half its error in each gate of two meshes, and in each attenuator.
        slope = math.sqrt(((ports - 1) / 2 + spec.weight_range**-2 - 1 / 4) / 3)
        return [
            Variation("phase.offset_rad", phases, spec.offset_spread_rad, chip.calibration.error_rms / slope),
            Variation("phase.drift_rad_per_k", phases, spec.drift_rad_per_k, None),
            Variation("heater.efficiency", phases, spec.heater.efficiency_spread, 0.0),
            Variation("heater.crosstalk", phases, spec.crosstalk_spread, None),
            Variation("splitter.error_rad", (chip.cores, columns - 1, ports), spec.splitter_spread_rad, 0.0),
            Variation("waveguide.loss_db", (chip.cores, columns - 2, ports), spec.loss_spread_db, 0.0),
        ]

    @classmethod
    def calibrated(
        cls, chip: Datasheet, real: Mapping[str, Tensor], found: Mapping[str, Tensor]
    ) -> dict[str, Tensor]:
        """Crosstalk that the twin lacks looks to calibration like an offset, around phases of π."""
        die, twin = (cls(chip, deviations, 0.0, torch.device("cpu")) for deviations in (real, found))
        own = math.pi * die.heated.double()
        unexplained = die._from_neighbours(own) - twin._from_neighbours(own)
        return {**found, "phase.offset_rad": found["phase.offset_rad"] + unexplained}

    @staticmethod
    def control_limits(chip: Datasheet) -> tuple[float, float]:
        return 0.0, 1.0

    @staticmethod
    def norms(spec: BankLayout, tiles: Tensor) -> Tensor:
        def squared(part: slice) -> Tensor:
            on_host = tiles[part].cpu().double()
            values: Tensor = torch.linalg.eigvalsh(on_host @ on_host.mT)
            return values[..., -1].clone()

        largest = torch.cat([squared(part) for part in pieces(tiles)]).clamp(min=0).sqrt()
        return uploaded(largest / mesh_spec(spec).peak_transmission, tiles.device, tiles.dtype)

    def quantized(self, controls: Tensor) -> Tensor:
        bits = self.spec.heater.bits
        return converter.dac(level=controls, bits=bits) if bits else controls.clamp(0, 1)

    def heater_power_mw(self, controls: Tensor) -> Tensor:
        heated = uploaded(self.heated, controls.device)
        return self.quantized(controls).square() * heated * self.spec.heater.max_power_mw

    @property
    def unheated(self) -> Tensor:
        return self.offset + self.drift * self.warming_k

    def _from_neighbours(self, own: Tensor) -> Tensor:
        return self.crosstalk * (pad(own, (1, -1)) + pad(own, (-1, 1)))

    def phases(self, controls: Tensor) -> Tensor:
        """On the host, as are `fields`."""
        own = self.quantized(controls.cpu()).square() * self.reach
        return self.unheated + own + self._from_neighbours(own)

    def controls_for(self, phases: Tensor) -> Tensor:
        """The DAC's nearest settings, for these phases but for whole turns."""
        least, bits = self.spec.least_phase_rad, self.spec.heater.bits
        own = wanted = ((phases - self.unheated - least).remainder(2 * math.pi) + least) * self.heated
        # Each round shrinks the error by twice the crosstalk; stop well under a step of the DAC.
        shrink = min(2 * float(self.crosstalk.max()), 0.9)
        precision = 2.0 ** -(bits + 3) if bits else torch.finfo(phases.dtype).eps
        for _ in range(math.ceil(math.log(precision) / math.log(shrink)) if shrink else 0):
            own = (wanted - self._from_neighbours(own)).clamp_(min=0).minimum(self.reach)
        return self.quantized((own / self.reach).nan_to_num_(0).sqrt_())

    def fields(self, phases: Tensor) -> Tensor:
        """Each tile's complex matrix, over the field that its nominal loss leaves."""
        if phases.requires_grad or self.splitters.requires_grad or self.amplitudes.requires_grad:
            return circuit.tile(phases, self.splitters, self.amplitudes)
        found = kernels.tile_fields(
            phases.flatten(0, 1).numpy(), self.splitters.numpy(), self.amplitudes.numpy()
        )
        return torch.from_numpy(found).view(*phases.shape[:2], *found.shape[1:])

    def respond(self, controls: Tensor) -> Response:
        return self._response(self.phases(controls), controls)

    def in_use(self, sequence: Tensor, remainder: float, light: Tensor | None) -> Response:
        """It is heat that lags, and so phase."""
        return self._response(lagging(self.phases(sequence), remainder), sequence)

    def _response(self, phases: Tensor, controls: Tensor) -> Response:
        fields = self.fields(phases) * self.spec.peak_transmission
        shares = fields.real, fields.real.square() + fields.imag.square()
        return Response(*(uploaded(share.contiguous(), controls.device, controls.dtype) for share in shares))

    @torch.no_grad()
    def solve(self, weight: Tensor, start: Tensor | None) -> Tensor:
        # Of the unequal losses, only each core's mean can be made up.
        passed = self.spec.peak_transmission * self.amplitudes.mean(-1).prod(-1).view(-1, 1, 1)
        left, values, right = torch.linalg.svd((weight.cpu().double() / passed).flatten(0, 1))
        # With signs by a rule, a small change of the weights is mostly a small change of the phases.
        signs = torch.where(right.sum(-1, keepdim=True) < 0, -1, 1)
        factors = (left * signs.mT).numpy(), values.numpy(), (right * signs).numpy()
        phases = torch.from_numpy(kernels.tile_phases(*factors, self.splitters.detach().numpy()))
        controls = self.controls_for(phases.to(weight.dtype).unflatten(0, weight.shape[:2]))
        return uploaded(controls, weight.device)

    @torch.no_grad()
    def solve_unitary(self, unitaries: Tensor) -> Tensor:
        """The controls that set each core's first mesh to these, (turns, cores, N, N). The others are off."""
        ports = self.spec.inputs
        found = kernels.unitary_phases(
            unitaries.cpu().flatten(0, 1).resolve_conj().numpy(), self.splitters[:, :ports].numpy()
        )
        phases = torch.from_numpy(found).to(self.offset.dtype).unflatten(0, unitaries.shape[:2])
        controls = self.controls_for(pad(phases, (0, 0, 0, ports + 2)))
        controls[..., ports + 1 :, :] = 0
        return controls

    def unitary(self, controls: Tensor) -> Tensor:
        """The complex matrix of each core's first mesh, over the field that its nominal loss leaves."""
        n = self.spec.inputs
        return circuit.mesh(
            self.phases(controls)[..., : n + 1, :], self.splitters[:, :n], self.amplitudes[:, :n]
        )
