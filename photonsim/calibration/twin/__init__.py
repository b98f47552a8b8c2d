"""Fitting the twin of a die through a bench, and keeping it true."""

from photonsim.calibration.twin.api import calibrate, characterize, recalibrate, refit
from photonsim.calibration.twin.result import Calibration

__all__ = ["Calibration", "calibrate", "characterize", "recalibrate", "refit"]
