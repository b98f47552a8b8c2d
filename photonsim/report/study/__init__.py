"""The report of a study."""

from photonsim.report.study.files import FILES
from photonsim.report.study.text import error_table, finding

__all__ = ["FILES", "error_table", "finding"]
