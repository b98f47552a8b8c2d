"""A chip is a design, and a die is one copy of it. So is a digital twin: the die as we believe it to be."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from photonsim import storage
from photonsim.chip import settling
from photonsim.chip.bank_kinds import KINDS
from photonsim.chip.banks import Bank, Response
from photonsim.chip.channel import MOST_TAPS, Channel, same_bandwidth
from photonsim.chip.datasheet import Datasheet
from photonsim.chip.fields import unknown_to
from photonsim.chip.link import Link
from photonsim.chip.self_heating import USUAL_LIGHT
from photonsim.chip.tiling import Tiling
from photonsim.chip.variation import Variation, shared_variations, warming_k
from photonsim.config import validate
from photonsim.errors import InputError
from photonsim.kernels import streams
from photonsim.kernels.blockwise import pieces
from photonsim.kernels.taps import SHARP, Taps
from photonsim.kernels.transfers import uploaded

FORMAT_VERSION = 1
REACH = 0.01  # of the weight range: a weight that a perfect driver misses by more is unreachable
_CELLS_AT_ONCE = 1 << 18
_LOSS_ROUNDS = 3  # of `solve` on one port; each shrinks the error by about half the bank's loss


class Chip(Datasheet):
    """One design of photonic processor: a frozen datasheet. Load it with `Chip.load`.

    Its attributes are the fields of its file, as in `chip.laser.power_mw`. The manual's page "Chip fields"
    lists them.
    """

    def fabricate(self, seed: int = 0) -> "Die":
        """One copy of the chip. A seed draws the same devices, whichever impairments are on."""
        return Die.fabricate(self, seed)

    def nominal(self) -> "Die":
        """A die with every device exactly as the datasheet has it."""
        return Die.nominal(self)


class Holding(NamedTuple):
    """What it takes to hold some weights on a bank."""

    unreachable: int  # weights; the cells past a matrix's edge are not counted
    heater_mw: float  # in all the heaters of all cores, as a mean over the turns


def _variations(chip: Chip) -> list[Variation]:
    return shared_variations(chip.active) + KINDS[chip.bank.kind].variations(chip.active)


def _layout(chip: Chip) -> str:
    return f"{chip.cores} {chip.bank.kind} bank(s) of {chip.bank.outputs}×{chip.bank.inputs}"


@dataclass(frozen=True, eq=False)
class Die:
    """One copy of a chip, at one time. A twin is a `Die` too. `Chip.fabricate` and `calibrate` make one.

    Attributes:
        chip: its datasheet.
        deviations: how far each modulator, cell and detector is from the datasheet.
        seed: the seed from which it was fabricated.
        time_s: how long it has drifted.
        fitted: whether calibration found these values, and so could find all of them again.
        taps: the taps that calibration measured, which replace the datasheet's.
        light: the mean light that heats its rings, as a share of a channel's peak.
    """

    chip: Chip
    deviations: Mapping[str, Tensor] = field(repr=False)
    seed: int = 0
    time_s: float = 0.0
    fitted: bool = False
    taps: Taps | None = None
    light: float = field(default=USUAL_LIGHT, repr=False)

    @classmethod
    def fabricate(cls, chip: Chip, seed: int) -> "Die":
        return cls(chip, {v.name: v.fabricated(seed) for v in _variations(chip)}, int(seed))

    @classmethod
    def nominal(cls, chip: Chip) -> "Die":
        # NumPy's zeros take no memory until they are written to.
        deviations = {v.name: torch.from_numpy(np.zeros(v.shape)) for v in _variations(chip)}
        return cls(chip.without("drift"), deviations)

    def twin(self, given: "Die | Chip | None" = None) -> "Die":
        """The twin to program this die with: the one given, or one with the errors that the chip states."""
        return self._default_twin if given is None else checked_twin(given, self.chip)

    @cached_property
    @torch.inference_mode(False)
    def _default_twin(self) -> "Die":
        if not self.chip.active.calibration.enabled:
            return self.chip.nominal()
        found = {
            v.name: self.deviations[v.name] + (v.residual or 0) * v.draw(self.seed, "calibration")
            for v in _variations(self.chip)
            if v.residual is not None or self.fitted
        }
        nominal = self.chip.nominal()
        kind, believed = KINDS[self.chip.bank.kind], {**nominal.deviations, **found}
        deviations = kind.calibrated(self.chip.active, self.deviations, believed)
        return replace(nominal, deviations=deviations, seed=self.seed, taps=self.taps)

    def override(self, overrides: Mapping[str, Any]) -> "Die":
        """The same devices under a changed datasheet. A changed tolerance scales their deviations."""
        return self._under(self.chip.override(overrides))

    def only(self, *impairments: str) -> "Die":
        """The same die with all other impairments off."""
        return self._under(self.chip.only(*impairments))

    def without(self, *impairments: str) -> "Die":
        """The same die with these impairments off."""
        return self._under(self.chip.without(*impairments))

    def _under(self, chip: Chip) -> "Die":
        if _layout(chip) != _layout(self.chip):
            raise InputError(f"this die has {_layout(self.chip)}; for {_layout(chip)}, fabricate another")
        deviations = dict(self.deviations)
        for old, new in zip(_variations(self.chip), _variations(chip), strict=True):
            if new.spread == old.spread:
                continue
            if old.spread and new.law != "events":
                deviations[new.name] = new.spread * (deviations[new.name] / old.spread)
            else:
                deviations[new.name] = new.fabricated(self.seed)
        taps = self.taps if self.taps and same_bandwidth(chip, self.chip) else None
        return replace(self, chip=chip, deviations=deviations, taps=taps)

    @property
    def channel(self) -> Channel:
        """What its bandwidth does to symbols."""
        stated = Channel.of(self.chip)
        return stated if self.taps is None else replace(stated, light=self.taps)

    def after(self, seconds: float) -> "Die":
        """The die once it has drifted for this long."""
        if not 0 <= seconds < float("inf"):
            raise InputError(f"time only moves forward, by a finite step, not by {seconds} s")
        later = object.__new__(
            Die
        )  # a step of training in situ makes one, so it keeps what time leaves alone
        kept = {name: value for name, value in vars(self).items() if name not in ("warming_k", "_loadings")}
        vars(later).update(kept, time_s=self.time_s + seconds, _banks={})
        for key, bank in self._banks.items():
            warmed = bank if later.warming_k == self.warming_k else bank.warmed(later.warming_k)
            if warmed is not None:
                later._banks[key] = warmed
        return later

    def in_light(self, light: float) -> "Die":
        """The die as this mean light heats it, where it has rings. Half of the peak is the default."""
        if light == self.light:
            return self
        other = copy.copy(self)
        vars(other).update(light=light, _banks=self._banks, _row_gains=self._row_gains)
        return other

    @cached_property
    def warming_k(self) -> float:
        """Its temperature above that at calibration."""
        return warming_k(self.chip.active.drift, self.seed, self.time_s)

    @property
    def flawless(self) -> bool:
        """Whether it multiplies exactly."""
        perfect = KINDS[self.chip.bank.kind].perfectible and not self.chip.impairments
        perfect = perfect and self.taps in (None, SHARP)
        return perfect and not any(deviation.any() for deviation in self.deviations.values())

    @cached_property
    def _banks(self) -> dict[tuple[torch.dtype, torch.device], Bank]:
        return {}

    def bank(self, like: Tensor) -> Bank:
        """Its weight banks, computing in the dtype and on the device of `like`."""
        if (key := (like.dtype, like.device)) not in self._banks:
            with torch.inference_mode(False):
                deviations = {name: value.to(like.dtype) for name, value in self.deviations.items()}
                kind = KINDS[self.chip.bank.kind]
                self._banks[key] = kind(self.chip.active, deviations, self.warming_k, like.device)
        return self._banks[key] if self.light == USUAL_LIGHT else self._banks[key].in_light(self.light)

    @cached_property
    def _row_gains(self) -> dict[tuple[torch.dtype, torch.device], Tensor]:
        return {}

    @cached_property
    def link(self) -> Link:
        return Link.of(self.chip)

    @property
    def channel_light(self) -> Tensor:
        """The light of each channel over that of `laser.power_mw`, shape (cores, inputs)."""
        power = (1 + self.deviations["laser.power"]).clamp(min=1e-3)
        if stated := self.chip.laser.channel_db:
            power = power * 10 ** (power.new_tensor(stated) / 10)
        return power.sqrt() if self.link.coherent else power

    def row_gain(self, like: Tensor) -> Tensor:
        """From a row's transmission to its weight, in which ±1 is the chip's weight range.

        Its shape is (cores, outputs, 1), or (cores, outputs, inputs) where the channels differ.
        """
        if (key := (like.dtype, like.device)) not in self._row_gains:
            with torch.inference_mode(False):
                gain = (1 + self.deviations["detector.responsivity"][..., None]) / self.chip.bank.weight_range
                if ((channels := self.channel_light) != 1).any():
                    gain = gain * channels[:, None]
                self._row_gains[key] = uploaded(gain, like.device, like.dtype)
        return self._row_gains[key]

    def solve(self, tiles: Tensor, start: Tensor | None = None) -> Tensor:
        """The controls for weights of shape (turns, cores, outputs, inputs), were this the real die."""
        bank, link = self.bank(tiles), self.link
        if not link.offset:
            return bank.solve(tiles / self.row_gain(tiles), start)
        # One port reads the bank's total beside its weight, and the total depends on the controls.
        current = (tiles + link.lift) / self.row_gain(tiles)
        controls = bank.solve(link.polarity * (current - 1), start)
        for _ in range(_LOSS_ROUNDS):
            if (total := bank.respond(controls).total) is None:
                break
            controls = bank.solve(link.polarity * (current - total), controls)
        return controls

    def respond(self, controls: Tensor) -> Response:
        """The weights that these controls give, detectors included.

        The result's `weight` is differentiable in the controls and in `deviations`.
        """
        return self._detected(*self.bank(controls).respond(controls))

    def in_use(self, sequence: Tensor, light: Tensor | None = None) -> Response:
        """`respond` for each turn but the first, as it follows the one before, in this mean light."""
        return self._detected(*self.bank(sequence).in_use(sequence, self.remainder, light))

    @cached_property
    def remainder(self) -> float:
        """The share of the tile before that a tile keeps."""
        return settling.noticeable_remainder(self.chip)

    def _detected(self, weight: Tensor, total: Tensor | None) -> Response:
        gain, link = self.row_gain(weight), self.link
        current, total = link.received(weight, total)
        weight = current * gain - link.lift if link.offset else current * gain
        return Response(weight, gain if total is None else total * gain)

    @cached_property
    def _loadings(self) -> torch.Generator:
        return streams.generator("die", self.seed, "loadings")

    def realize(self, weights: Tensor, twin: "Die | Chip | None" = None) -> Tensor:
        """The matrices that the die applies when it is programmed for `weights`.

        On a mesh, each tile is scaled to the norm that the mesh can hold, and is scaled back.

        Args:
            weights: values in [−1, 1], of the shape (..., outputs, inputs).
            twin: what the weights are programmed with, as in `compile`.
        """
        weights = checked_weights(weights)
        matrices = weights.detach().reshape(-1, *weights.shape[-2:])
        tiling = Tiling.of(matrices, self.chip)
        believed, tiles = self.twin(twin), tiling.cut(matrices)
        norms = tiling.normalize(tiles)
        before = None
        for chunk in tiles.split(max(1, _CELLS_AT_ONCE // tiles[0].numel())):
            controls = believed.solve(chunk)
            controls = self.bank(controls).jittered(controls, self._loadings)
            sequence = torch.cat([controls[:1] if before is None else before, controls])
            chunk.copy_(self.in_use(sequence).weight.detach())
            before = controls[-1:]
        real = tiling.join(tiles if norms is None else tiles * norms[..., None]).reshape(weights.shape)
        return real + (weights - weights.detach()) if weights.requires_grad else real

    def unreachable(self, weights: Tensor, twin: "Die | Chip | None" = None) -> int:
        """How many of `weights` the twin finds no controls for, however fine their resolution."""
        return self.twin(twin).holding(checked_weights(weights)).unreachable

    def holding(self, weights: Tensor, first_core: int = 0) -> Holding:
        """Were this the real die, for weights in [−1, 1] of shape (..., outputs, inputs)."""
        twin = self.override({f"bank.{self.chip.bank.bits_field}": None})
        matrices = weights.detach().float().reshape(-1, *weights.shape[-2:])
        tiling = Tiling.of(matrices, twin.chip, first_core)
        tiling.normalize(tiles := tiling.cut(matrices))
        tiles, heater_mw = tiling.on_cores(tiles), 0.0
        for part in pieces(tiles):
            controls = twin.solve(tiles[part])
            heater_mw += float(twin.bank(controls).heater_power_mw(controls).cpu().double().numpy().sum())
            tiles[part] -= twin.respond(controls).weight
        # With no cells there is no weight with a range of its own, and each tile was scaled into reach.
        missed = (tiling.join(tiling.in_order(tiles)).abs() > REACH).sum() if twin.chip.bank.has_cells else 0
        return Holding(int(missed), heater_mw / tiling.turns)

    def save(self, path: str | Path) -> None:
        """Write the die and its chip to one safetensors file."""
        header = {"chip": self.chip.model_dump(mode="json"), "seed": self.seed, "time_s": self.time_s}
        storage.save(
            path, "die", FORMAT_VERSION, header | {"fitted": self.fitted, "taps": self.taps}, self.deviations
        )

    @classmethod
    def load(cls, path: str | Path, overrides: Mapping[str, Any] | None = None) -> "Die":
        """A die or a twin from its file. `overrides` change its chip's fields, as in `override`."""
        header, deviations = storage.load(path, "die", FORMAT_VERSION)
        chip = validate(Chip, header.get("chip"), path)
        chip = chip.without(*unknown_to(header["chip"]))  # so that it applies the weights that it did
        for v in _variations(chip):
            if v.optional:
                deviations.setdefault(v.name, torch.zeros(v.shape, dtype=torch.float64, device="cpu"))
            if (
                v.name not in deviations
                or deviations[v.name].shape != v.shape
                or not deviations[v.name].isfinite().all()
            ):
                raise InputError(f"{path}: {v.name} should hold finite values in the shape {v.shape}")
        die = cls(
            chip,
            deviations,
            header["seed"],
            header["time_s"],
            header["fitted"],
            _taps(header.get("taps"), path),
        )
        return die.override(overrides or {})


def _taps(saved: Any, source: object) -> Taps | None:
    match saved:
        case None:
            return None
        case [[*weights], int(first)] if all(isinstance(weight, float) for weight in weights):
            if abs(sum(weights) - 1) < 1e-6 and max(len(weights), abs(first)) <= MOST_TAPS:
                return Taps(tuple(weights), first)
    raise InputError(f"{source}: taps should be weights that add up to 1, and the lag of the first")


def checked_weights(weights: Tensor) -> Tensor:
    weights = weights if isinstance(weights, Tensor) else torch.as_tensor(weights, device="cpu")
    if weights.ndim < 2 or not weights.numel():
        raise InputError(f"weights need the shape (..., outputs, inputs), not {tuple(weights.shape)}")
    weights = weights.to(torch.promote_types(weights.dtype, torch.float32))
    if not (largest := float(weights.detach().abs().max())) <= 1 + 1e-6:
        raise InputError(f"weights must be finite and in [-1, 1], and the largest is {largest:.4g}")
    return weights


def checked_twin(twin: Die | Chip, chip: Chip) -> Die:
    """`twin` as a die, if it can stand for one of `chip`. A chip stands for its nominal die."""
    if not isinstance(twin, Die | Chip):
        raise InputError(
            f"a twin is a Die or a Chip, not a {type(twin).__name__}; a file opens with Die.load"
        )
    twin = twin.nominal() if isinstance(twin, Chip) else twin
    if _layout(twin.chip) != _layout(chip):
        raise InputError(f"the twin has {_layout(twin.chip)}, but the hardware has {_layout(chip)}")
    if twin.chip.bank.weight_range != chip.bank.weight_range:
        twin = twin.override({"bank.weight_range": chip.bank.weight_range})
    if twin.chip.symbol_rate_gbd != chip.symbol_rate_gbd:  # whoever sends the symbols knows their rate
        twin = twin.override({"symbol_rate_gbd": chip.symbol_rate_gbd})
    bits_of = attrgetter(path := f"bank.{chip.bank.bits_field}")
    if bits_of(twin.chip.active) != bits_of(chip.active):  # whoever sets the drivers knows their resolution
        disabled = [name for name in twin.chip.disabled if name != "weights"]
        twin = replace(
            twin, chip=twin.chip.active.override({path: bits_of(chip.active), "disabled": disabled})
        )
    return twin
