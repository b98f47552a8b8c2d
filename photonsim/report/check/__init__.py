"""The report of a deploy check."""

from photonsim.report.check.files import FILES
from photonsim.report.check.text import best_change, finding, limits

__all__ = ["FILES", "best_change", "finding", "limits"]
