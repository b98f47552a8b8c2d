"""The MZM activation, and the multiplies of a network as a chip carries them out."""

from photonsim.nn.activation import MZM, mzm

__all__ = ["MZM", "mzm"]
