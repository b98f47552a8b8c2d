"""Reports: one self-contained HTML page for a result, with its data and figures beside it."""

import importlib
from pathlib import Path

from photonsim.report.folder import check_folder, write_files
from photonsim.report.page import render

__all__ = ["check_folder", "write_report"]

# Importing a kind of report registers it. Fits come first, as all the others bring in torch.
_KINDS = ("fit", "budget", "calibration", "check", "study")


def write_report(result: object, folder: str | Path, *, overwrite: bool = False) -> Path:
    """Write a result's files into `folder`, and return the path of its `report.html`."""
    for kind in _KINDS:
        if render.dispatch(type(result)) is render.dispatch(object):
            importlib.import_module(f"{__name__}.{kind}")
    write_files(Path(folder), render(result), overwrite=overwrite)
    return Path(folder) / "report.html"
