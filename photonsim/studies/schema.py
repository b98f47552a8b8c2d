"""A study file: which networks to train, from which initial weights, on which chips."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, StrictInt, ValidationInfo, field_validator, model_validator
from torch import nn

from photonsim import models
from photonsim.chip import Chip
from photonsim.chip.chip import PRESETS as CHIP_PRESETS
from photonsim.config import Spec, locate, merged, read_yaml, suggestion, validate
from photonsim.errors import InputError
from photonsim.init import Distribution
from photonsim.studies.arms import InitName, Mode
from photonsim.studies.data import NAMES, Dataset
from photonsim.training import Recipe

PRESETS = Path(__file__).with_name("presets")
MAX_LAYERS = 1000

Percent = Annotated[float, Field(ge=0, le=100)]


class Architecture(Spec):
    """One of `photonsim.models`. The data set gives it its input shape and its classes."""

    kind: Literal["linear", "mlp", "cnn4", "cnn6"]
    hidden: tuple[Annotated[StrictInt, Field(ge=1, le=1_000_000)], ...] = Field(
        default=(), max_length=MAX_LAYERS
    )
    repeat: StrictInt = Field(default=1, ge=1)

    @model_validator(mode="after")
    def _only_an_mlp_has_widths(self) -> Self:
        if (self.kind == "mlp") != bool(self.hidden):
            raise ValueError("mlp needs the widths of its hidden layers in 'hidden'; the others take none")
        if self.repeat > 1 and not 0 < len(self.hidden) * self.repeat <= MAX_LAYERS:
            raise ValueError(f"'repeat' repeats an mlp's hidden layers, up to {MAX_LAYERS} in all")
        return self

    def build(self, activation: models.Activation, data: Dataset) -> nn.Sequential:
        """The network, sized for `data`."""
        if self.kind in ("linear", "mlp"):
            return models.mlp(
                [math.prod(data.input_shape), *self.hidden * self.repeat, data.classes], activation
            )
        cnn = models.cnn4 if self.kind == "cnn4" else models.cnn6
        return cnn(activation, input_shape=data.input_shape, classes=data.classes)


class Published(Spec):
    """A paper's figures for one initializer."""

    initial_error_pct: Percent | None = None
    train_error_pct: Percent | None = None
    test_error_pct: Percent | None = None


class Case(Spec):
    """The study once more, with these fields in place of its own. Its name is that of its folder."""

    name: str = Field(pattern=r"^[a-z0-9][a-z0-9_-]{0,63}$")
    model: Architecture | None = None
    recipe: Recipe | None = None
    distribution: Distribution | None = None
    published: dict[InitName, Published] = Field(default_factory=dict)


class Study(Spec):
    """One run for each initializer, chip, training mode and seed. Load it with `Study.load`."""

    format_version: Literal[1] = 1
    name: str = "study"
    data: str = Field(default="digits", min_length=1)
    backbone: str | None = Field(default=None, pattern=r"^[\w.-]+$")
    model: Architecture
    recipe: Recipe
    inits: tuple[InitName, ...] = ("relu", "xavier", "he", "variance_preserving", "operating_point")
    distribution: Distribution = "uniform"
    training: tuple[Mode, ...] = ("ex_situ", "in_situ")
    seeds: tuple[Annotated[StrictInt, Field(ge=0, lt=2**31)], ...] = (0, 1, 2, 3, 4)
    chips: tuple[Chip, ...]
    target_error_pct: Percent | None = None
    paper: str = ""
    cases: tuple[Case, ...] = ()

    @field_validator("inits", "training", "seeds", "chips", "cases")
    @classmethod
    def _each_once(cls, values: Sequence[Any], info: ValidationInfo) -> Sequence[Any]:
        names = [value.name if isinstance(value, Chip | Case) else value for value in values]
        if not names and info.field_name != "cases":
            raise ValueError("list at least one")
        if len(set(names)) < len(names):
            raise ValueError(f"{next(name for name in names if names.count(name) > 1)!r} is listed twice")
        return values

    @model_validator(mode="after")
    def _fields_agree(self) -> Self:
        kinds = [(case.model or self.model).kind for case in self.cases] or [self.model.kind]
        if "linear" in kinds and "operating_point" in self.inits:
            raise ValueError(
                "inits: a linear model has no MZM, so it has no operating_point; list the others"
            )
        if self.paper and not self.cases:
            raise ValueError("paper: its figures are set beside those of 'cases', so list one or more")
        return self

    def of_case(self, case: Case) -> Self:
        """One of `cases` as a study of its own."""
        changes = {
            name: value for name in ("model", "recipe", "distribution") if (value := getattr(case, name))
        }
        return self.model_copy(
            update={**changes, "name": f"{self.name}: {case.name}", "paper": "", "cases": ()}
        )

    def with_cases(self, names: Sequence[str]) -> Self:
        """The study with only these of its cases."""
        known = [case.name for case in self.cases]
        for name in names:
            if name not in known:
                advice = suggestion(name, known) if known else "it has no cases"
                raise InputError(f"study {self.name} has no case {name!r}; {advice}")
        return self.model_copy(update={"cases": tuple(case for case in self.cases if case.name in names)})

    @classmethod
    def load(
        cls,
        name_or_path: str | Path = "default",
        overrides: Mapping[str, Any] | None = None,
        *,
        data: str | Path | None = None,
    ) -> Self:
        """A preset or a YAML file. `overrides` change every chip, and `data` replaces the data set.

        Paths in the file are relative to it.
        """
        path = locate(name_or_path, PRESETS, "study")
        fields = {"name": path.stem, **read_yaml(path)}
        if isinstance(chips := fields.get("chips"), list):
            fields["chips"] = [_chip_fields(chip, path, index) for index, chip in enumerate(chips)]
        study = validate(cls, fields, path)
        return study.model_copy(
            update={
                "data": _source(study.data, path.parent) if data is None else _source(data, Path()),
                "chips": tuple(_overridden(chip, overrides or {}) for chip in study.chips),
            }
        )


def _chip_fields(entry: object, study: Path, index: int) -> Mapping[str, Any]:
    """An entry of `chips` is a preset, a file, or a chip's own fields, which may extend either."""

    def fields_of(name: object) -> dict[str, Any]:
        if not isinstance(name, str):
            found = "nothing" if name is None else repr(name)
            raise InputError(f"expected the name of a chip preset or file, and found {found}")
        return Chip.load(locate(name, CHIP_PRESETS, "chip", study.parent)).model_dump()

    try:
        if not isinstance(entry, dict):
            return fields_of(entry)
        if "name" not in entry:
            raise InputError("a chip written out in a study needs a 'name'")
        fields = {"description": "", **entry}
        return merged(fields_of(fields.pop("extends")) if "extends" in fields else {}, fields)
    except InputError as error:
        raise InputError(f"{study}: chips.{index}: {error}") from None


def _source(data: str | Path, beside: Path) -> str:
    return str(data if data in NAMES else (beside / Path(data).expanduser()).resolve())


def _overridden(chip: Chip, overrides: Mapping[str, Any]) -> Chip:
    """A chip that gains an impairment is renamed, so that no table calls an impaired chip `ideal`."""
    if "name" in overrides:
        raise InputError("name: overrides apply to every chip of a study, so they cannot set a name")
    changed = chip.override(overrides)
    gained = [name for name in changed.impairments if name not in chip.impairments]
    return changed.override({"name": "+".join([chip.name, *gained])})
