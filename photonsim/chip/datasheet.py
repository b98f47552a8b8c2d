"""A datasheet: a chip's nominal values and tolerances, in physical units. It needs no torch."""

import dataclasses
import functools
import json
import math
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, Self, cast

from pydantic import Field, PrivateAttr, SerializeAsAny, field_validator, model_validator

from photonsim.chip import parts
from photonsim.chip.fields import IMPAIRMENTS, Causes, Impairment
from photonsim.chip.mesh.spec import MeshBank
from photonsim.chip.ring_parts import MicroringBank
from photonsim.config import (
    FieldError,
    Spec,
    changed_fields,
    dotted,
    locate,
    merged,
    preset_names,
    suggestion,
    validate,
)
from photonsim.errors import InputError
from photonsim.yamlfile import MAX_DEPTH, read_yaml

_MOST_CHANGES_NAMED = 3


# A wheel carries the presets inside the package; a checkout keeps them in devices/.
_PACKAGED = Path(__file__).with_name("presets")
PRESETS = _PACKAGED if _PACKAGED.is_dir() else Path(__file__).parents[2] / "devices"

# The section of each kind of bank. `register_bank` adds to them.
BANK_SECTIONS: dict[str, type[parts.BankLayout]] = {
    "behavioral": parts.BehavioralBank,
    "microring": MicroringBank,
    "mesh": MeshBank,
}


@dataclasses.dataclass(frozen=True)
class _History:
    """Which fields were overridden since a chip got its name. Chips compare equal whatever it holds."""

    fields: tuple[str, ...] = dataclasses.field(default=(), compare=False)


class Datasheet(Spec):
    """The figures of a chip, which are all that its physics needs."""

    name: str = Field("chip", description="Its name in reports; by default, that of its file.")
    description: str = Field("", description="A line for `photonsim chips` and for reports.")
    cores: int = Field(1, ge=1, le=64, description="Weight banks, on which the tiles of a layer take turns.")
    symbol_rate_gbd: float = Field(
        5.0, ge=1e-12, le=1e3, description="Input vectors a second, for each core."
    )
    readout: Literal["adc", "analog"] = Field("adc", description="An ADC after each tile, or an integrator.")
    laser: parts.Laser = parts.Laser()
    modulator: parts.Modulator = parts.Modulator()
    link: parts.PathLoss = parts.PathLoss()
    bank: SerializeAsAny[parts.BankLayout] = parts.BehavioralBank()
    detector: parts.Detector = parts.Detector()
    dac: parts.Dac = parts.Dac()
    adc: parts.Adc = parts.Adc()
    equalizer: parts.Equalizer = parts.Equalizer()
    wiring: parts.Wiring = parts.Wiring()
    calibration: parts.CalibrationQuality = parts.CalibrationQuality()
    drift: parts.Drift = parts.Drift()
    energy: parts.Energy = parts.Energy()
    disabled: tuple[Impairment, ...] = Field((), description="Impairments that are switched off.")
    _history: _History = PrivateAttr(_History())

    @field_validator("bank", mode="before")
    @classmethod
    def _of_its_kind(cls, bank: Any) -> Any:
        """Check a bank as the kind that it names, so that errors speak of that kind's fields alone."""
        if isinstance(bank, parts.BankLayout):
            return bank
        fields = bank if isinstance(bank, Mapping) else {}
        if (kind := str(fields.get("kind", "behavioral"))) not in BANK_SECTIONS:
            raise FieldError("kind", f"unknown kind {kind!r:.60}; {suggestion(kind, BANK_SECTIONS)}")
        for name in fields:
            owners = [other for other, spec in BANK_SECTIONS.items() if name in spec.model_fields]
            if owners and kind not in owners:
                raise FieldError(name, f"is a field of a {owners[0]} bank, but bank.kind is {kind}")
        return BANK_SECTIONS[kind].model_validate(bank)

    @field_validator("disabled")
    @classmethod
    def _in_order(cls, names: Collection[str]) -> tuple[Impairment, ...]:
        return tuple(name for name in IMPAIRMENTS if name in names)

    @model_validator(mode="after")
    def _equalizes_codes(self) -> Self:
        if self.equalizer.taps and self.readout == "analog":
            raise FieldError("equalizer.taps", "a digital equalizer needs an ADC, so set readout to adc")
        return self

    @model_validator(mode="after")
    def _has_levels(self) -> Self:
        if self.bank.detection == "homodyne" and self.dac.bits == 1:
            raise FieldError("dac.bits", "a field's sign takes one bit, so a mesh needs at least 2")
        return self

    @model_validator(mode="after")
    def _lists_fit_the_bank(self) -> Self:
        bank = self.bank
        lists = {
            "laser.channel_db": (self.laser.channel_db, bank.inputs),
            "detector.noise_factors": (self.detector.noise_factors, bank.outputs),
            "wiring.controls": (self.wiring.controls, self.cores * math.prod(bank.control_shape)),
            "wiring.detectors": (self.wiring.detectors, self.cores * bank.outputs),
        }
        for name, (values, count) in lists.items():
            if values is not None and len(values) != count:
                raise FieldError(name, f"has {len(values)} values, but this chip needs {count}")
        if self.detector.kind != "balanced" and bank.detection != "balanced":
            raise FieldError(
                "detector.kind", f"a {bank.kind} is read by balanced pairs, and has no other kind"
            )
        return self

    @classmethod
    def load(cls, name_or_path: str | Path, overrides: Mapping[str, Any] | None = None) -> Self:
        """A preset or a YAML file.

        Args:
            name_or_path: the preset's name, or the file's path.
            overrides: fields to change, such as `{"laser.power_mw": 5}`.
        """
        path = locate(name_or_path, PRESETS, "chip")
        source = f"{name_or_path} with its overrides" if overrides else name_or_path
        fields = _fields(path, ())
        chip = validate(cls, merged(fields, overrides or {}), source)
        return chip._noting(fields["name"], dotted(overrides or {}))

    def __deepcopy__(self, memo: object = None) -> Self:
        """It is frozen, so a copy of a compiled model can share it."""
        return self.__copy__() if memo is None else self

    @staticmethod
    def presets() -> list[str]:
        """The names of the chips that come with photonsim."""
        return preset_names(PRESETS)

    def override(self, overrides: Mapping[str, Any]) -> Self:
        """The same chip with some fields changed."""
        chip = validate(type(self), merged(self.model_dump(), overrides), f"overrides of chip {self.name}")
        before, after = dotted(self.figures), dotted(chip.figures)
        changed = (name for name in dotted(overrides) if before.get(name) != after.get(name))
        return chip._noting(self.name, [*self._history.fields, *changed])

    def _noting(self, name: object, overridden: Iterable[str]) -> Self:
        if self.name == str(name):  # a new name is a new design
            self._history = _History(tuple(dict.fromkeys(overridden)))
        return self

    @property
    def overridden(self) -> dict[str, Any]:
        """The figures that overrides have set since it got its name. No file keeps which they are."""
        return {name: value for name, value in dotted(self.figures).items() if name in self._history.fields}

    def only(self, *impairments: str) -> Self:
        """The same chip with all other impairments off."""
        return self._disabling(set(IMPAIRMENTS) - _known(impairments))

    def without(self, *impairments: str) -> Self:
        """The same chip with these impairments off."""
        return self._disabling({*self.disabled, *_known(impairments)})

    def _disabling(self, names: Collection[str]) -> Self:
        """`override` without its checks, which no choice of impairments can fail. Each new die calls it."""
        chip = self.model_copy(update={"disabled": self._in_order(names)})
        changed = ["disabled"] * (chip.disabled != self.disabled)
        return chip._noting(self.name, [*self._history.fields, *changed])

    @property
    def figures(self) -> dict[str, Any]:
        """All its fields but its name and description, as plain values."""
        return self.model_dump(mode="json", exclude={"name", "description"})

    @property
    def active(self) -> Self:
        """The figures that the physics uses: the causes of disabled impairments made harmless."""
        off = (*self.disabled, "adc") if self.readout == "analog" else self.disabled
        return cast(Self, _harmless(self, off))

    @property
    def impairments(self) -> tuple[Impairment, ...]:
        """The impairments that are on and have a cause. Shot noise needs none, nor a ring's linewidth."""
        return _impairments(self)


@functools.lru_cache(maxsize=1024)
def _impairments(chip: Datasheet) -> tuple[Impairment, ...]:
    active, inherent = chip.active, ["shot", *["bandwidth"] * isinstance(chip.bank, MicroringBank)]
    return tuple(
        name
        for name in IMPAIRMENTS
        if name not in chip.disabled and (name in inherent or _harmless(active, (name,)) != active)
    )


@functools.lru_cache(maxsize=1024)
def _harmless(chip: Spec, impairments: tuple[Impairment, ...]) -> Spec:
    def mended(part: Spec) -> Spec:
        changes = {
            name: mark.harmless
            for name, field in type(part).model_fields.items()
            for mark in field.metadata
            if isinstance(mark, Causes) and mark.impairment in impairments
        }
        sections = {name: mended(section) for name, section in part if isinstance(section, Spec)}
        return part.model_copy(update={**changes, **sections})

    return mended(chip)


def _known(impairments: Iterable[str]) -> set[str]:
    for name in impairments:
        if name not in IMPAIRMENTS:
            raise InputError(f"unknown impairment {name!r}; {suggestion(name, IMPAIRMENTS)}")
    return set(impairments)


def _fields(path: Path, children: tuple[Path, ...]) -> dict[str, Any]:
    """The fields of a chip file, laid over those of the file that it `extends`."""
    if path.resolve() in children or len(children) > MAX_DEPTH:
        raise InputError(f"{path}: the files extend each other in a circle, or over {MAX_DEPTH} deep")
    fields = {"name": path.stem, "description": "", **read_yaml(path)}
    base = {}
    if (parent := fields.pop("extends", None)) is not None:
        try:
            base = _fields(locate(str(parent), PRESETS, "chip", path.parent), (*children, path.resolve()))
        except InputError as error:
            raise InputError(f"{path}: extends: {error}") from None
    return merged(base, fields)


def changes_of(chip: Datasheet) -> dict[str, Any]:
    """How it differs from the preset or the file of its name, which it keeps when its fields are changed."""
    if chip.name in Datasheet.presets():
        return changed_fields(Datasheet.load(chip.name).figures, chip.figures)
    return chip.overridden


def settings_text(settings: Mapping[str, Any]) -> str:
    """As `--set` takes them."""

    def shown(value: Any) -> str:
        return f"{value:g}" if isinstance(value, float) else json.dumps(value).replace('"', "")

    return ", ".join(f"{name}={shown(value)}" for name, value in settings.items())


def chip_label(chip: Datasheet, changes: Mapping[str, Any]) -> str:
    if not changes:
        return chip.name
    if len(changes) > _MOST_CHANGES_NAMED or len(settings_text(changes)) > 100:
        return f"{chip.name} with {len(changes)} field{'s' * (len(changes) > 1)} changed"
    return f"{chip.name} with {settings_text(changes)}"
