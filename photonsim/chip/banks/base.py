"""What a kind of weight bank must provide."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from photonsim.chip.datasheet import Datasheet
from photonsim.chip.parts import BankLayout
from photonsim.chip.variation import Variation
from photonsim.errors import InputError


class Response(NamedTuple):
    """What each row receives of each channel."""

    weight: Tensor  # the share of its power at the plus port less that at the minus port; or of its field
    total: Tensor | None  # the share of its power at all the row's ports; None where the bank loses no light


class Circumstances(NamedTuple):
    """In which a layer's tiles respond. By default, as in `Die.respond`."""

    before: Tensor | None = None  # the controls of the turn before the first, if the tiles have not settled
    light: Tensor | None = None  # as for `Bank.in_use`
    used: Tensor | None = None  # how many channels of each tile carry light; rows are summed over those
    gain: float = 1.0  # what multiplies the weights and the totals
    of_totals: float = 1.0  # what multiplies the totals too


class Results(NamedTuple):
    """Room for what is wanted of a layer's tiles. Each is contiguous."""

    weights: Tensor | None = None  # which may be the controls, if there is no turn `before`
    sums: Tensor | None = None  # of each row's weights
    totals: Tensor | None = None  # the mean of each row's `Response.total`
    notes: Any = None  # from `Bank.notes`


class Surroundings(NamedTuple):
    """What a kernel needs to know of the die that a bank is on."""

    row_gain: Tensor  # from a row's transmissions to its weights
    warming_k: Callable[[], float]  # now, and in each replay
    remainder: float = 0.0  # as for `Bank.in_use`


def lagging(sequence: Tensor, share: float) -> Tensor:
    """Each turn but the first, with this share of the one before it."""
    return torch.lerp(sequence[1:], sequence[:-1], share)


class Bank(ABC):
    """The banks of one die, at one temperature.

    Weights have the shape (turns, cores, outputs, inputs), and controls (turns, cores, *control_shape).
    """

    perfectible = False  # whether, with no impairment, it applies exactly the weights asked for
    control_step = 0.0  # between two codes of a driver; 0 if it has no steps
    remembers = True  # whether `solve` may give other controls after another `start`
    temporaries = 1.0  # how many tensors of the size of some tiles it takes to program them
    jitters = False  # whether two loadings of the same controls differ
    follows_warming = False  # whether it reads `warming_k` at each use, and not only as it is built
    warming_k: float

    @abstractmethod
    def __init__(
        self, chip: Datasheet, deviations: Mapping[str, Tensor], warming_k: float, device: torch.device
    ) -> None:
        """`chip` has its disabled impairments made harmless. `deviations` set the dtype, and may be on the
        host, which should not wait for `device`."""

    @staticmethod
    @abstractmethod
    def variations(chip: Datasheet) -> list[Variation]:
        """What differs between its devices."""

    @staticmethod
    @abstractmethod
    def control_limits(chip: Datasheet) -> tuple[float, float]:
        """The least and the greatest value of a control."""

    @abstractmethod
    def solve(self, weight: Tensor, start: Tensor | None) -> Tensor:
        """The drivers' settings that come closest to `weight`. `start` is an earlier answer."""

    @abstractmethod
    def respond(self, controls: Tensor) -> Response:
        """What the bank does to light under these controls."""

    def in_use(self, sequence: Tensor, remainder: float, light: Tensor | None) -> Response:
        """`respond` for each turn of controls but the first, with the `remainder` of the turn before it.

        `light` is each channel's mean over its peak, (turns, cores, inputs); None for the bank's own.
        """
        return self.respond(lagging(sequence, remainder))

    @staticmethod
    def norms(spec: BankLayout, tiles: Tensor) -> Tensor | None:
        """What each tile must be divided by to just fill the bank's range, with the shape (turns, cores).

        None where each weight has the range [−1, 1] whatever the others are.
        """
        return None

    def notes(self, tiles: Tensor) -> Any:
        """Room for what `respond_in_one_pass` works out, if a solve from those controls can use it."""
        return None

    def solve_in_one_pass(self, tiles: Tensor, die: Surroundings, start: Tensor | None, notes: Any) -> bool:
        """Overwrite weights with the controls for them, if a kernel can. It may be recorded."""
        return False

    def respond_in_one_pass(
        self, controls: Tensor, die: Surroundings, use: Circumstances, out: Results
    ) -> bool:
        """Do the work of `layers.respond`, if a kernel can. It may be recorded."""
        return False

    def quantized(self, controls: Tensor) -> Tensor:
        """What the drivers make of controls that `solve` did not give, unless `respond` rounds them."""
        return controls

    def jittered(self, controls: Tensor, source: torch.Generator) -> Tensor:
        """The controls as one loading of them turns out."""
        return controls

    def in_light(self, light: float) -> Self:
        """The same banks, as this mean light in every channel heats them."""
        return self

    def warmed(self, warming_k: float) -> Self | None:
        """The same banks at another temperature, or None where they must be built anew."""
        if not self.follows_warming:
            return None
        bank = copy.copy(self)
        bank.warming_k = warming_k
        return bank

    @classmethod
    def calibrated(
        cls, chip: Datasheet, real: Mapping[str, Tensor], found: Mapping[str, Tensor]
    ) -> Mapping[str, Tensor]:
        """The default twin's deviations: those `found`, after absorbing what they can of the others."""
        return found

    @staticmethod
    def sweep_limits_nm(chip: Datasheet) -> tuple[float, float] | None:
        """The range of a laser sweep, or None where the bank has no spectrum."""
        return None

    def spectra(self, controls: Tensor, wavelengths_nm: Tensor) -> tuple[Tensor, Tensor]:
        """Power at the minus (through) and plus (drop) diodes: shape (turns, cores, outputs, wavelengths)."""
        raise InputError("this kind of bank has no spectrum; one with `bank.kind: microring` has")

    def heater_power_mw(self, controls: Tensor) -> Tensor:
        """The power in each control's heater."""
        return torch.zeros_like(controls)
