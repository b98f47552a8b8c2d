"""What a compiled layer runs on: a simulated die, or any bench."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from photonsim.bench import Bench, SimulatedBench
from photonsim.chip import Chip, activations, link
from photonsim.chip.channel import Channel
from photonsim.chip.die import Die
from photonsim.chip.expected import Expected
from photonsim.chip.modulators import Modulators, modulation_errors
from photonsim.chip.settling import Held
from photonsim.kernels.job import Scaling
from photonsim.kernels.passes import Call, Pass
from photonsim.kernels.taps import SHARP, Taps
from photonsim.nn.modulated import Activations, Detector
from photonsim.nn.program import Pieces, Program

SLIGHT_INTERFERENCE = 0.02  # rms over the signal's, up to which gradients pass straight through the taps


class Hardware(ABC):
    """`chip` holds the figures in force, and `twin` all that the layers may know of the devices.

    A real bench has only the banks, so there the activations are computed, from the twin's curves and the
    datasheet's noise.
    """

    exact = False  # whether it equals PyTorch, which then does the work
    loads_ahead = False  # whether `load` can take a program's controls, so that none need be kept
    metered = False  # whether someone reads every program's controls, for the power of its heaters

    def __init__(self, chip: Chip, twin: Die) -> None:
        self.datasheet, self.chip, self.twin = chip, chip.active, twin
        self.impairments, self.link, self.noise = chip.impairments, link.Link.of(chip), link.Noise.of(chip)
        self.floor = Modulators.of(twin, "input").floor
        self.activations = self.believed_activations = Activations(twin, twin, activations.readout(chip))
        self._held = Held()
        self._learned_taps: dict[tuple[int, bool], Taps] = {}
        self.believed_channel = Channel() if "bandwidth" in chip.disabled else twin.channel
        self.calibrated = any(deviation.any() for deviation in twin.deviations.values())

    @abstractmethod
    def multiply(self, call: Call, program: Program, passes: Sequence[Pass], reads: int, lit: bool) -> None:
        """Add each pass to `call`, read `reads` times, all under one loading of the tiles. If `lit`, the
        levels are light already, and no input modulator acts on them."""

    def recordable(self, program: Program, vectors: int) -> object:
        """None if `multiply` cannot be recorded. Otherwise a recording holds while this stays equal."""
        return None

    def _use_activations_of(self, die: Die, detector: Detector | None = None) -> None:
        """A bench does not show these modulators, so a fitted twin leaves them to their bias control."""
        twin = die.twin() if self.twin.fitted else self.twin
        self.activations = Activations(die, twin, self.activations.readout, detector)

    def copied(self) -> Self:
        """A stand-in whose calls leave it as it is, if there can be one."""
        return self

    def rewound(self) -> Self:
        """Such a stand-in, as it was before its last multiply."""
        return self

    def equalizer(self, reads: int) -> Taps:
        """It is designed from the twin's taps."""
        return self.believed_channel.equalizer(self.chip, reads) if self.chip.equalizer.taps else SHARP

    def taps(self, reads: int, of_die: bool = False) -> Taps:
        """From a pass's vectors to their results, as the twin expects or as the simulated die has them."""
        die = self.simulated_die if of_die else None
        channel = self.believed_channel if die is None else die.channel
        return channel.overall(reads, self.equalizer(reads))[0]

    def learned_taps(self, reads: int, of_die: bool) -> Taps:
        """Those that gradients pass through."""
        if (taps := self._learned_taps.get((reads, of_die))) is None:
            taps = self.taps(reads, of_die)
            taps = self._learned_taps[reads, of_die] = taps if taps.error > SLIGHT_INTERFERENCE else SHARP
        return taps

    def converters(self, lit: bool) -> tuple[Scaling, float]:
        """A pass with the converters, for an encoding to fill in; and the light at a level of 0."""
        dac_bits, empty = None if lit else self.chip.dac.bits, torch.empty(0, device="cpu")
        plain = Scaling(1.0, self.expected.saturates, dac_bits, self.chip.adc.bits, 1.0, empty, empty)
        return plain._replace(coherent=self.link.coherent), 0.0 if lit else self.floor

    def needs_controls(self, vectors: int, program: Program | None = None) -> bool:
        """For a multiply of so many vectors in inference: by this program, or by one that it will `load`."""
        return True

    def load(self, program: Program, pieces: Pieces, room: Tensor | None = None) -> None:
        """Work out all that inference needs of these controls."""
        raise NotImplementedError

    @property
    @abstractmethod
    def target(self) -> Die | Bench:
        """The die as it is now, or the bench."""

    @property
    def simulated_die(self) -> Die | None:
        """The truth, which no layer may consult."""
        die = self.target.die if isinstance(self.target, SimulatedBench) else self.target
        return die if isinstance(die, Die) else None

    @property
    def time_s(self) -> float:
        return self.target.time_s if isinstance(self.target, Die) else self.target.time_s()

    @abstractmethod
    def advance(self, seconds: float) -> None:
        """Let time pass, with the controls held."""

    def state(self) -> dict[str, Tensor]:
        """All that running changes."""
        return {} if self._held.controls is None else {"held": self._held.controls}

    def restore(self, state: dict[str, Tensor]) -> None:
        self._held = Held(state.get("held"), (object(),) * self.chip.cores)

    @cached_property
    def believed_modulation(self) -> Tensor:
        return modulation_errors(self.twin, self.twin)

    @cached_property
    def expected(self) -> Expected:
        return Expected.of(self.datasheet, self.calibrated)

    @property
    def far_from_twin(self) -> bool | None:
        """Whether weights come out so wrong that activations may; None if it takes light to find out."""
        return None
