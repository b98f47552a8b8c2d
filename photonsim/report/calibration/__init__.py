"""The report of a calibration."""

from photonsim.report.calibration.files import FILES
from photonsim.report.calibration.text import finding, tables

__all__ = ["FILES", "finding", "tables"]
