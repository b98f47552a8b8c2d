"""Constants and conversions, with no torch."""

from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from torch import Tensor

Value = TypeVar("Value", float, "Tensor")

ELEMENTARY_CHARGE_C = 1.602176634e-19
BOLTZMANN_J_PER_K = 1.380649e-23
LIGHT_SPEED_M_PER_S = 299_792_458.0


def from_db(db: Value) -> Value:
    """A ratio of powers, from decibels."""
    return 10 ** (db / 10)
