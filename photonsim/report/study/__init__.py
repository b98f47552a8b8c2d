"""The report of a study."""

from photonsim.report.study.cases import LABEL_COLUMNS, cases_table, files_of
from photonsim.report.study.files import FILES
from photonsim.report.study.text import error_table, finding

__all__ = ["FILES", "LABEL_COLUMNS", "cases_table", "error_table", "files_of", "finding"]
