"""What a compiled layer runs on: a simulated die, through the fast path, or any bench."""

from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from photonsim.bench import Bench
from photonsim.chip import Chip, link
from photonsim.chip.die import Die
from photonsim.chip.modulators import Modulators, modulation_errors
from photonsim.kernels import cpu, reference, streams
from photonsim.kernels.blockwise import blockwise
from photonsim.kernels.job import Optics, Reading, Scaling, Windows
from photonsim.nn.modulated import Activations
from photonsim.nn.program import Program


class Hardware(ABC):
    """`chip` holds the figures in force, and `twin` all that the layers may know of the devices.

    A bench has only the banks, so there the MZM activations are computed, from the twin's curves.
    """

    exact = False  # whether it equals PyTorch, which then does the work

    def __init__(self, chip: Chip, twin: Die) -> None:
        self.datasheet, self.chip, self.twin = chip, chip.active, twin
        self.impairments, self.noise = chip.impairments, link.Noise.of(chip)
        self.floor = Modulators.of(twin, "input").floor
        self.activations = self.believed_activations = Activations(twin, twin)
        self.calibrated = any(deviation.any() for deviation in twin.deviations.values())

    @abstractmethod
    def multiply(self, program: Program, windows: Windows, scaling: Scaling, lit: bool, key: int) -> Reading:
        """One pass. If `lit`, the levels are light already, and no input modulator acts on them."""

    @property
    @abstractmethod
    def target(self) -> Die | Bench:
        """The die as it is now, or the bench."""

    @property
    def time_s(self) -> float:
        return self.target.time_s if isinstance(self.target, Die) else self.target.time_s()

    @abstractmethod
    def advance(self, seconds: float) -> None:
        """Let time pass, with the controls held."""

    @abstractmethod
    def state(self) -> dict[str, Tensor]:
        """All that running changes."""

    @abstractmethod
    def restore(self, state: dict[str, Tensor]) -> None: ...

    def load(self, program: Program, call: int) -> Program:
        """The program as it turns out for one call of a layer."""
        return program

    @cached_property
    def weight_error(self) -> float:
        """The rms error of a weight on a typical die of this chip, calibrated if the twin is."""
        bank = self.chip.bank
        shape = (-(-1024 // (bank.outputs * bank.inputs)), bank.outputs, bank.inputs)
        weights = (
            torch.rand(shape, generator=streams.generator("typical weights"), dtype=torch.float32) * 2 - 1
        )
        typical = self.chip.without("drift").fabricate(streams.key("typical die"))
        return float(
            (typical.realize(weights, None if self.calibrated else self.chip) - weights)
            .square()
            .mean()
            .sqrt()
        )


class DieHardware(Hardware):
    """The physics is solved when the weights or the temperature change; inputs meet one tiled multiply."""

    def __init__(self, die: Die, twin: Die) -> None:
        super().__init__(die.chip, twin)
        self.die, self.exact = die, die.flawless and twin.flawless
        self.activations = Activations(die, twin)
        self._modulation = modulation_errors(die, twin)
        self._idle_level = float(self._modulation[..., :1].mean().nan_to_num())

    @property
    def target(self) -> Die:
        return self.die

    def advance(self, seconds: float) -> None:
        self.die = self.die.after(seconds)

    def state(self) -> dict[str, Tensor]:
        return {"time_s": torch.tensor(self.die.time_s, dtype=torch.float64)}

    def restore(self, state: dict[str, Tensor]) -> None:
        self.die = replace(self.die, time_s=float(state["time_s"]))

    def load(self, program: Program, call: int) -> Program:
        jittered = self.die.bank(program.controls).jittered(
            program.controls, streams.generator("loading", call)
        )
        return program if jittered is None else replace(program, controls=jittered, optics={})

    def multiply(self, program: Program, windows: Windows, scaling: Scaling, lit: bool, key: int) -> Reading:
        if self.die.warming_k not in program.optics:
            program.optics = {self.die.warming_k: self._optics(program)}
        optics = program.optics[self.die.warming_k]
        if lit:
            optics = optics._replace(modulation=optics.modulation[..., :0])
        return (cpu if windows.source.is_cpu else reference).multiply(windows, optics, scaling, key)

    def _optics(self, program: Program) -> Optics:
        controls, tiling, weight_range = program.controls, program.tiling, self.chip.bank.weight_range
        used = (tiling.inputs - 1) % tiling.width + 1  # channels of a row's last tile
        totals = []

        def respond(part: slice) -> Tensor:
            weight, total = self.die.respond(controls[part])
            assert total is not None
            if total.shape[-1] > 1:  # a row's mean over all its channels, and over those of a last tile
                totals.append(torch.stack([total.mean(-1), total[..., :used].mean(-1)], -1))
            else:
                totals.append(total.expand(*weight.shape[:-1], 2))
            return weight

        tiles = tiling.by_block(blockwise(respond, controls))
        total = tiling.by_block(torch.cat(totals))
        shot = torch.cat([total[:, :, :-1, :, 0], total[:, :, -1:, :, 1]], 2).mul_(
            self.noise.shot / weight_range
        )
        return Optics(
            tiles=tiles,
            shot=shot,
            idle_current=tiles[:, :, -1, :, used:].sum(-1) * self._idle_level,
            idle_light=(tiling.width - used) * self._idle_level,
            modulation=self._modulation.to(controls.device),
            dark=self.noise.dark / weight_range**2,
            rin=self.noise.rin,
        )
