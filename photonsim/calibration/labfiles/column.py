"""One series of numbers from a lab file."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from photonsim.calibration.labfiles.units import Unit
from photonsim.errors import InputError

Reals = NDArray[np.float64]

MIN_POINTS = 5
MAX_VALUES = 10_000_000
_OVERFLOW = 9e37  # SCPI instruments send 9.9e37 for a reading out of range


@dataclass(frozen=True, eq=False)
class Column:
    """Missing readings are NaN. `flaw` tells of a cell that looks like a number and is none."""

    name: str
    values: Reals
    unit: Unit | None
    flaw: str | None = None

    def readings(self) -> Reals:
        if self.flaw:
            raise InputError(self.flaw)
        return np.where(np.abs(self.values) < _OVERFLOW, self.values, np.nan)

    @property
    def known(self) -> Reals:
        return self.values[np.abs(self.values) < _OVERFLOW]

    def __str__(self) -> str:
        return f"'{self.name}'"


def check_size(values: int) -> None:
    if values > MAX_VALUES:
        raise InputError(f"it holds more than the limit of {MAX_VALUES:,} values")
