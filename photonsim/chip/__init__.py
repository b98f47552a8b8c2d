"""Datasheets, and the dies made from them. `Chip` needs no torch; `Die` is in `photonsim.chip.die`."""

from photonsim.chip.chip import Chip
from photonsim.chip.fields import IMPAIRMENTS

__all__ = ["IMPAIRMENTS", "Chip"]
