"""Fitting the twin of a die through a bench, and keeping it true."""

from photonsim.calibration.twin.api import calibrate, characterize, recalibrate, refit
from photonsim.calibration.twin.result import Calibration
from photonsim.calibration.twin.trimming import Trim, trim

__all__ = ["Calibration", "Trim", "calibrate", "characterize", "recalibrate", "refit", "trim"]
