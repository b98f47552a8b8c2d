"""Panels, legends and labels that fit a figure's width, be that a page or a column."""

import math
import textwrap
from itertools import pairwise

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text

from photonsim.printable import printable
from photonsim.report.style import SERIES

PAGE_IN, COLUMN_IN = 7.0, 3.4
_LEGEND_KEY_IN, _SHORT_ENTRY_IN = 0.55, 1.1
_LONGEST_TICK, _MOST_LINES = 24, 4


def columns_for(wanted: int) -> int:
    """In a column's width, panels stand one above the other."""
    return wanted if mpl.rcParams["figure.figsize"][0] > COLUMN_IN else 1


def blank(height: float) -> Figure:
    figure = Figure(layout="constrained")
    figure.set_figheight(height)
    return figure


def panels(count: int, *, columns: int = 2, height: float = 2.3) -> tuple[Figure, list[Axes]]:
    """A figure of `count` panels, in rows that are `height` inches tall."""
    columns = columns_for(min(columns, count))
    rows = math.ceil(count / columns)
    figure = blank(height * rows)
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def share_y(axes: list[Axes]) -> None:
    """Give panels that are already drawn one vertical range."""
    drawn = [panel for panel in axes if panel.has_data()] or axes
    lows, highs = zip(*(panel.get_ylim() for panel in drawn), strict=True)
    for panel in axes:
        panel.set_ylim(min(lows), max(highs))


def tick_name(name: str) -> str:
    """Of a long name, such as a path, the end tells most."""
    name = printable(name)
    return name if len(name) <= _LONGEST_TICK else f"…{name[1 - _LONGEST_TICK :]}"


def finish(figure: Figure) -> None:
    """Add the legend, and fix everything in a place where it covers nothing else."""
    _legend_above(figure)
    for panel in figure.axes:
        for text in (panel.title, panel.xaxis.label, panel.yaxis.label):
            text.set_text(printable(text.get_text()))
    engine = figure.get_layout_engine()
    assert engine is not None
    engine.execute(figure)
    changed = [_wrap_labels(panel) | _turn_ticks(figure, panel) for panel in figure.axes]
    if any(changed):
        engine.execute(figure)
    figure.set_layout_engine(None)  # or saving would do it all again


def _legend_above(figure: Figure) -> None:
    """One for the labelled artists of all panels. The figure grows to hold it."""
    entries = {
        printable(label.removeprefix(SERIES)): handle
        for panel in figure.axes
        for handle, label in zip(*panel.get_legend_handles_labels(), strict=True)
    }
    if not entries:
        return
    most = int(figure.get_figwidth() / _SHORT_ENTRY_IN)
    for rows in range(math.ceil(len(entries) / most), len(entries) + 1):
        columns = math.ceil(len(entries) / rows)
        legend = figure.legend(entries.values(), entries.keys(), loc="outside upper center", ncols=columns)
        if columns == 1 or legend.get_window_extent().width < 0.97 * figure.bbox.width:
            break
        legend.remove()
    for text in legend.get_texts():
        _wrap(text, 0, 0.95 * (figure.bbox.width - _LEGEND_KEY_IN * figure.dpi))
    _grow(figure, legend.get_window_extent().height / figure.dpi)


def _wrap_labels(panel: Axes) -> bool:
    """Whether any was longer than its side of the panel."""
    across = [_wrap(text, 0, panel.bbox.width) for text in (panel.title, panel.xaxis.label)]
    return _wrap(panel.yaxis.label, 1, panel.bbox.height) or any(across)


def _wrap(text: Text, direction: int, room: float) -> bool:
    length = text.get_window_extent().size[direction]
    if too_long := bool(length > 1.05 * room):
        lines = text.get_text().splitlines()
        letters = max(4, int(0.95 * max(map(len, lines)) * room / length))
        wrapper = textwrap.TextWrapper(letters, max_lines=_MOST_LINES, placeholder="…")
        text.set_text("\n".join(map(wrapper.fill, lines)))
    return too_long


def _turn_ticks(figure: Figure, panel: Axes) -> bool:
    """Stand the horizontal axis's labels upright if they touch, and say whether they did."""
    boxes = [label.get_window_extent() for label in panel.get_xticklabels()]
    if touch := any(left.padded(2).overlaps(right) for left, right in pairwise(boxes)):
        panel.tick_params("x", labelrotation=90)
        _grow(figure, max(box.width for box in boxes) / figure.dpi * panel.get_position().width)
    return touch


def _grow(figure: Figure, inches: float) -> None:
    figure.set_figheight(figure.get_figheight() + inches)
