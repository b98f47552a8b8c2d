"""One series of numbers from a lab file."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from photonsim.calibration.labfiles.units import Unit, unit_in
from photonsim.errors import InputError

Reals = NDArray[np.float64]

MIN_POINTS = 5
MAX_BYTES = 100 << 20
MAX_VALUES = 10_000_000
MAX_DEPTH = 16
_OVERFLOW = 9e37  # SCPI instruments send 9.9e37 for a reading out of range


@dataclass(frozen=True, eq=False)
class Column:
    """Missing readings are NaN. `flaw` tells of a cell that looks like a number and is none."""

    name: str
    values: Reals
    unit: Unit | None
    flaw: str | None = None

    @classmethod
    def of(cls, name: str, values: NDArray[Any], flaw: str | None = None) -> Self:
        with np.errstate(invalid="ignore"):
            values = values.astype(float)
        return cls(name, np.where(np.abs(values) < _OVERFLOW, values, np.nan), unit_in(name), flaw)

    def readings(self) -> Reals:
        if self.flaw:
            raise InputError(self.flaw)
        return self.values

    @property
    def known(self) -> Reals:
        return self.values[~np.isnan(self.values)]

    def __str__(self) -> str:
        return f"'{self.name}'"


def check_bytes(unpacked: int) -> None:
    if unpacked > MAX_BYTES:
        raise InputError(f"it holds more than the limit of {MAX_BYTES >> 20} MiB")


def check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise InputError(f"its structs and cells have more than the limit of {MAX_DEPTH} levels")


def check_size(values: int) -> None:
    if values > MAX_VALUES:
        raise InputError(f"it holds more than the limit of {MAX_VALUES:,} values")
