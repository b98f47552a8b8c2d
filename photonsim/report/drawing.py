"""A figure's way to SVG."""

import io
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple, TypeVar

import matplotlib.style
from matplotlib.figure import Figure

from photonsim.report.layout import COLUMN_IN, PAGE_IN, finish

Result = TypeVar("Result")

_STYLE = {
    "font.size": 8,
    "axes.titlesize": 8,
    "axes.titleweight": "bold",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e6e6e6",
    "legend.frameon": False,
    "legend.columnspacing": 1.2,
    "lines.linewidth": 1.2,
    "lines.markersize": 4,
    "image.interpolation": "none",  # A map's cells keep sharp edges at any size.
    "text.parse_math": False,  # A user's name may hold dollar signs.
    "figure.constrained_layout.h_pad": 0.07,
    "figure.dpi": 72,  # With the next, text is measured once, as SVG sets it.
    "savefig.format": "svg",
    "svg.fonttype": "none",  # Text stays text: editable for a paper, and in any script.
    "svg.hashsalt": "photonsim",  # The same figure gives the same file.
}


class Drawn(NamedTuple):
    """One figure as SVG: for a page or a wide screen, and for a column or a phone."""

    wide: str
    narrow: str


def drawn(result: Result, drawings: Mapping[str, Callable[[Result], Figure]]) -> dict[str, Drawn]:
    """Each figure of a result, by name."""
    return {
        name: Drawn(*(svg(partial(draw, result), width) for width in (PAGE_IN, COLUMN_IN)))
        for name, draw in drawings.items()
    }


def svg(draw: Callable[[], Figure], width_in: float) -> str:
    """Draw a figure in the house style, whatever the caller's own matplotlib settings are."""
    text = io.StringIO()
    size = {"figure.figsize": (width_in, width_in)}
    with matplotlib.style.context(["default", _STYLE, size]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the reader's own fonts draw it
        figure = draw()
        finish(figure)
        figure.savefig(text, dpi=300, metadata={"Date": None})
    return text.getvalue()
