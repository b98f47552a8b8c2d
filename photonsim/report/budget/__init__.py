"""The report of a chip's budget."""

from photonsim.report.budget.files import FILES
from photonsim.report.budget.text import finding, tables, warnings

__all__ = ["FILES", "finding", "tables", "warnings"]
