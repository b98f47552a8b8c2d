"""A resistive heater. Its I²R can only shift a ring to the red, and shifts the rings around it too."""

import math
from typing import Any

Array = Any


def heat(*, current: Array, nonlinearity: Array) -> Array:
    """I²R over its nominal value at full current, where R grows with the heat: p·(1 + n·p), with p = I²."""
    power = current * current
    return power * (1 + nonlinearity * power)


def current_for(*, heat: Array, nonlinearity: Array) -> Array:
    """The inverse of `heat`."""
    return (2 * heat / (1 + (1 + 4 * nonlinearity * heat) ** 0.5)) ** 0.5


def crosstalk(*, distance_um: Array, nearest_um: float, at_nearest: float, decay_um: float) -> Array:
    """The share of a heater's shift that another ring takes on. It falls exponentially with distance."""
    return at_nearest * math.e ** ((nearest_um - distance_um) / decay_um)
