"""The look of every figure, and its way to SVG."""

import io
import math
from collections.abc import Callable

import matplotlib as mpl
import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

COLOURS = ("#555555", "#E69F00", "#009E73", "#0072B2", "#D55E00", "#CC79A7", "#56B4E9")
"""Grey, then Okabe and Ito's palette for colour-blind readers. Pair each with its marker."""
MARKERS = ("s", "^", "D", "o", "v", "P", "X")

_STYLE = {
    "font.size": 10,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e6e6e6",
    "legend.frameon": False,
    "lines.markersize": 4.5,
    "svg.fonttype": "none",  # Text stays text: editable for a paper, and in any script.
    "svg.hashsalt": "photonsim",  # The same figure gives the same file.
}


def svg(draw: Callable[[], Figure]) -> str:
    """Draw a figure in the house style, whatever the caller's own matplotlib settings are."""
    text = io.StringIO()
    with mpl.style.context(["default", _STYLE]):
        draw().savefig(text, format="svg", metadata={"Date": None})
    return text.getvalue()


def panels(count: int, *, columns: int = 2, height: float = 2.7) -> tuple[Figure, list[Axes]]:
    """A page-wide figure of `count` panels, in rows that are `height` inches tall."""
    columns = min(columns, count)
    rows = math.ceil(count / columns)
    figure = Figure(figsize=(8, 0.4 + height * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def share_y(axes: list[Axes]) -> None:
    """Give panels that are already drawn one vertical range."""
    drawn = [panel for panel in axes if panel.has_data()] or axes
    lows, highs = zip(*(panel.get_ylim() for panel in drawn), strict=True)
    for panel in axes:
        panel.set_ylim(min(lows), max(highs))


def legend_above(figure: Figure) -> None:
    """One legend for the labelled artists of all panels."""
    entries = {
        label: handle
        for panel in figure.axes
        for handle, label in zip(*panel.get_legend_handles_labels(), strict=True)
    }
    figure.legend(entries.values(), entries.keys(), loc="outside upper center", ncols=4)


def literal(name: str) -> str:
    """A user's name as a label, which matplotlib must not read as mathematics."""
    return name.replace("$", r"\$")
