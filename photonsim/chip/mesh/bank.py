"""The meshes of a die: from heater currents to phases and fields, and back."""

import math
from collections.abc import Mapping
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from photonsim.chip.banks.base import Bank, Circumstances, Response, Results, Surroundings, lagging
from photonsim.chip.datasheet import Datasheet
from photonsim.chip.mesh import circuit, kernels, singular
from photonsim.chip.mesh.fields import FusedMeshes
from photonsim.chip.mesh.spec import MeshBank
from photonsim.chip.parts import BankLayout
from photonsim.chip.variation import Variation
from photonsim.devices import converter
from photonsim.kernels import threads
from photonsim.kernels.blockwise import pieces
from photonsim.kernels.transfers import uploaded


def mesh_spec(bank: BankLayout) -> MeshBank:
    assert isinstance(bank, MeshBank)
    return bank


def _by_core(figures: kernels.Array) -> kernels.Array:
    return np.ascontiguousarray(figures, np.float64).reshape(len(figures), -1)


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
        found = [singular.spectral_norms(tiles[part].detach().cpu().flatten(0, 1)) for part in pieces(tiles)]
        largest = torch.cat(found).view(tiles.shape[:2])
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

    @cached_property
    def _steps(self) -> float:
        return float(converter.dac_steps(bits)) if (bits := self.spec.heater.bits) else 0.0

    @cached_property
    def _neighbours(self) -> tuple[kernels.Array, kernels.Array]:
        """The crosstalk from each side, where a column's ends have none."""
        crosstalk, guides = self.crosstalk.detach().numpy(), np.arange(self.spec.inputs)
        return crosstalk * (guides > 0), crosstalk * (guides < guides[-1])

    @cached_property
    def _for_solving(self) -> tuple[kernels.Heaters, kernels.Array, kernels.Array]:
        """The heaters, the splitters, and the transmission of each core with its attenuators open."""
        # Each round shrinks the error by twice the crosstalk; stop well under a step of the DAC.
        shrink, bits = min(2 * float(self.crosstalk.max()), 0.9), self.spec.heater.bits
        precision = 2.0 ** -(bits + 3) if bits else torch.finfo(self.offset.dtype).eps
        rounds = math.ceil(math.log(precision) / math.log(shrink)) if shrink else 0
        reach, left, right = (_by_core(x) for x in (self.reach.detach().numpy(), *self._neighbours))
        heaters = kernels.Heaters(reach, left, right, float(self.spec.least_phase_rad), rounds, self._steps)
        # Of the unequal losses, only each core's mean can be made up.
        passed = self.spec.peak_transmission * self.amplitudes.detach().double().mean(-1).prod(-1)
        return heaters, kernels.splitter_phasors(self.splitters.detach().numpy()), passed.numpy()[:, None]

    def _controls_for(self, phases: kernels.Array) -> Tensor:
        controls = kernels.controls_for(phases, _by_core(self.unheated.numpy()), self._for_solving[0])
        return torch.from_numpy(controls).to(self.offset.dtype).view(-1, *self.offset.shape)

    def fields(self, phases: Tensor) -> Tensor:
        """Each tile's complex matrix, over the field that its nominal loss leaves."""
        return circuit.tile(phases, self.splitters, self.amplitudes)

    @cached_property
    def _fused(self) -> FusedMeshes | None:
        figures = self.reach, self.offset, self.drift, self.splitters, self.amplitudes
        if not threads.takes(*figures, self.crosstalk):
            return None
        *of_heaters, splitters, amplitudes = (figure.numpy() for figure in figures)
        peak = self.spec.peak_transmission
        return FusedMeshes([*of_heaters, *self._neighbours], splitters, amplitudes, peak, self._steps)

    def respond(self, controls: Tensor) -> Response:
        return self._response(controls, None)

    def in_use(self, sequence: Tensor, remainder: float, light: Tensor | None) -> Response:
        """It is heat that lags, and so phase."""
        return self._response(sequence, remainder)

    def _response(self, controls: Tensor, remainder: float | None) -> Response:
        given = controls.cpu()
        if threads.takes(given) and self._fused:
            before, given = (None, given) if remainder is None else (given[:1], given[1:])
            weights, totals = given.new_empty(2, *given.shape[:2], self.spec.outputs, self.spec.inputs)
            alone = Surroundings(given.new_ones(()), lambda: self.warming_k, remainder or 0)
            self._fused.respond(given, alone, Circumstances(before), Results(weights), totals)
        else:
            phases = self.phases(given)
            fields = self.fields(phases if remainder is None else lagging(phases, remainder))
            fields = fields * self.spec.peak_transmission
            weights, totals = fields.real.contiguous(), fields.real.square() + fields.imag.square()
        return Response(*(uploaded(share, controls.device, controls.dtype) for share in (weights, totals)))

    def respond_in_one_pass(
        self, controls: Tensor, die: Surroundings, use: Circumstances, out: Results
    ) -> bool:
        if fused := threads.takes(controls, die.row_gain) and self._fused:
            fused.respond(controls, die, use, out)
        return bool(fused)

    @torch.no_grad()
    def solve(self, weight: Tensor, start: Tensor | None) -> Tensor:
        _, splitters, passed = self._for_solving
        left, values, right = singular.decomposed(weight.detach().cpu().flatten(0, 1))
        values = (values.reshape(weight.shape[:3]) / passed).reshape(values.shape)
        return uploaded(
            self._controls_for(kernels.tile_phases(left, values, right, splitters)), weight.device
        )

    @torch.no_grad()
    def solve_unitary(self, unitaries: Tensor) -> Tensor:
        """The controls that set each core's first mesh to these, (turns, cores, N, N). The others are off."""
        ports = self.spec.inputs
        found = kernels.unitary_phases(
            unitaries.cpu().flatten(0, 1).resolve_conj().numpy(), self.splitters[:, :ports].numpy()
        )
        controls = self._controls_for(np.pad(found, ((0, 0), (0, ports + 2), (0, 0))))
        controls[..., ports + 1 :, :] = 0
        return controls

    def unitary(self, controls: Tensor) -> Tensor:
        """The complex matrix of each core's first mesh, over the field that its nominal loss leaves."""
        n = self.spec.inputs
        return circuit.mesh(
            self.phases(controls)[..., : n + 1, :], self.splitters[:, :n], self.amplitudes[:, :n]
        )
