"""What the command needs of a report, whether its study is plain, has cases or has a sweep."""

from collections.abc import Iterable

from photonsim.report.page import Rows, figure_files
from photonsim.report.study.cases import LABEL_COLUMNS, cases_table
from photonsim.report.study.files import FILES, TEXT_FILES
from photonsim.report.study.sweep_files import SWEEP_FILES, sweep_finding, sweep_table
from photonsim.report.study.text import error_table, finding
from photonsim.studies import CasesResult, Study, StudyResult, SweepResult

_SPREAD = "in %, mean ± standard deviation over seeds"


def files_of(study: Study) -> Iterable[str]:
    """The names of all that a study's report may write."""
    if not study.cases:
        return SWEEP_FILES if study.sweep else FILES
    below = [f"cases/{case.name}/{name}" for case in study.cases for name in FILES]
    return [*TEXT_FILES, *figure_files("learning-curves"), *below]


def summary(result: StudyResult | CasesResult | SweepResult) -> tuple[str, Rows, int, str]:
    """A table's title, its rows and how many of its columns are labels; and the finding, if there is one."""
    if isinstance(result, CasesResult):
        return f"Error {_SPREAD}", cases_table(result), LABEL_COLUMNS, ""
    if isinstance(result, SweepResult):
        return f"Test error {_SPREAD}", sweep_table(result), len(result.study.sweep), sweep_finding(result)
    return f"Test error {_SPREAD}", error_table(result), 2, finding(result)
