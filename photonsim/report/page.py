"""What every kind of report shares: the page, its figures and its tables."""

import base64
import functools
from collections.abc import Mapping
from importlib.metadata import version
from typing import TYPE_CHECKING

import jinja2

if TYPE_CHECKING:
    import pandas as pd

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("photonsim.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


@functools.singledispatch
def render(result: object) -> dict[str, str]:
    """A result's files, as text by name. Each kind of result registers a function of its own."""
    raise TypeError(f"there is no report for a {type(result).__name__}")


def figure_file(name: str) -> str:
    """Where a figure is saved, relative to the report."""
    return f"figures/{name}.svg"


def page_files(template: str, figures: Mapping[str, str], **values: object) -> dict[str, str]:
    """`report.html` from a template that extends `page.html`, and a file for each SVG embedded in it."""
    html = _TEMPLATES.get_template(template).render(
        figures={name: base64.b64encode(svg.encode()).decode() for name, svg in figures.items()},
        versions={name: version(name) for name in ("photonsim", "torch")},
        **values,
    )
    return {**{figure_file(name): svg for name, svg in figures.items()}, "report.html": html}


def csv_text(table: "pd.DataFrame") -> str:
    """A table as CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    return table.replace(r"^(\s*[=+\-@])", r"'\1", regex=True).to_csv(index=False, lineterminator="\n")
