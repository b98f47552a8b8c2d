"""Reports: one self-contained HTML page for a result, with its data and figures beside it."""

from pathlib import Path

from photonsim.report import budget as budget
from photonsim.report import check as check
from photonsim.report import study as study  # Importing a kind of report registers it.
from photonsim.report.folder import check_folder, write_files
from photonsim.report.page import render

__all__ = ["check_folder", "write_report"]


def write_report(result: object, folder: str | Path, *, overwrite: bool = False) -> Path:
    """Write a result's files into `folder`, and return the path of its `report.html`."""
    write_files(Path(folder), render(result), overwrite=overwrite)
    return Path(folder) / "report.html"
