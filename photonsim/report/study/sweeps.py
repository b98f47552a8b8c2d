"""Figures of a sweep: lines for one field, and heat maps for two or more."""

from itertools import product
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from numpy.typing import NDArray

from photonsim.report.study.costs import band, common, nth_look
from photonsim.report.study.text import arm_label, place, setting
from photonsim.report.style import legend_above, literal, panels, share_y
from photonsim.studies import SweepResult, differences, focus
from photonsim.studies.arms import IN_SITU_RULES
from photonsim.studies.sweep import shown

MOST_PANELS = 24
_LABELLED_CELLS = 64


def lines(result: SweepResult) -> Figure:
    """Final test error against the one swept field."""
    figure, (panel,) = panels(1, height=3.4)
    x = _axis(panel, result)
    order = np.argsort(x)
    for index, arm in enumerate(result.points[0].arms):
        errors = np.array([point.errors(arm) for point in result.points])[order]
        band(panel, x[order], errors.T, nth_look(index, arm_label(result.study, arm)))
    panel.set(ylabel="Test error (%)", ylim=(0, None))
    legend_above(figure)
    return figure


def gaps(result: SweepResult) -> Figure:
    """The paired differences behind the finding, against the one swept field."""
    figure, (panel,) = panels(1, height=3.2)
    x, arms = _axis(panel, result), result.points[0].arms
    found = [differences(result.points[index], len(x)) for index in np.argsort(x)]
    for series in zip(*found, strict=True):
        look = nth_look(arms.index(series[0].other), f"minus {arm_label(result.study, series[0].other)}")
        means, margins = np.array([(gap.mean, gap.margin) for gap in series]).T
        panel.errorbar(np.sort(x), means, margins, capsize=3, **look)
    panel.axhline(0, color="black", linewidth=0.8)
    panel.set(ylabel="Difference in test error (points)")
    panel.set_title(literal(arm_label(result.study, focus(result.points[0]))))
    legend_above(figure)
    return figure


def _axis(panel: Axes, result: SweepResult) -> NDArray[Any]:
    """Numbers keep their scale, logarithmic if they span a factor of 20. Other values are evenly spaced."""
    ((field, values),) = result.study.sweep.items()
    numbers = all(type(value) in (int, float) for value in values)
    x = np.array(values, dtype=float) if numbers else np.arange(len(values))
    if numbers and x.min() > 0 and x.max() >= 20 * x.min():
        panel.set_xscale("log")
    if not numbers:
        panel.set_xticks(x, _ticks(values))
    panel.set_xlabel(literal(field))
    return x


def _ticks(values: tuple[Any, ...]) -> list[str]:
    """Of a long value, such as a path, the end tells most."""
    return [literal(text if len(text) <= 24 else f"…{text[-23:]}") for text in map(shown, values)]


def heat_maps(result: SweepResult) -> Figure:
    """Mean test error over the first two fields, for each arm and each value of any further fields."""
    study, arms = result.study, result.points[0].arms
    (across, columns), (up, rows), *further = study.sweep.items()
    rests = [dict(zip(dict(further), each, strict=True)) for each in product(*dict(further).values())]
    means = np.array([[point.errors(arm).mean() for point in result.points] for arm in arms])
    means = means.reshape(len(arms), len(columns), len(rows), len(rests))
    finite = means[np.isfinite(means)]
    scale = Normalize(finite.min(), finite.max()) if finite.size else Normalize(0, 100)
    maps = list(product(range(len(arms)), range(len(rests))))[-MOST_PANELS:]
    figure, axes = panels(len(maps), columns=3 if len(maps) % 3 == 0 else 2, height=2.8)
    for panel, (arm, rest) in zip(axes, maps, strict=True):
        cells = means[arm, :, :, rest].T
        image = panel.imshow(cells, cmap="viridis_r", norm=scale, origin="lower", aspect="auto")
        for (row, column), mean in np.ndenumerate(cells if cells.size <= _LABELLED_CELLS else cells[:0]):
            colour = "white" if np.isfinite(mean) and scale(mean) > 0.5 else "black"
            text = f"{mean:.1f}" if np.isfinite(mean) else "none"
            panel.text(column, row, text, ha="center", va="center", color=colour, fontsize=8)
        panel.set_xticks(range(len(columns)), _ticks(columns))
        panel.set_yticks(range(len(rows)), _ticks(rows))
        title = "\n".join(filter(None, [arm_label(study, arms[arm]), setting(rests[rest])]))
        panel.set(title=literal(title), xlabel=literal(across), ylabel=literal(up))
        panel.grid(visible=False)
    figure.colorbar(image, ax=axes, label="Test error (%)", location="bottom", shrink=0.5, aspect=30)
    return figure


def learning_curves(result: SweepResult) -> Figure:
    """A panel for each point."""
    points = list(zip(result.values, result.points, strict=True))[-MOST_PANELS:]
    figure, axes = panels(len(points), columns=2 if len(points) in (2, 4) else 3, height=2.4)
    for panel, (values, point) in zip(axes, points, strict=True):
        for index, arm in enumerate(point.arms):
            curves = [run.history.curve for run in point.runs_of(arm)]
            steps = common(curves)
            errors = [[curve[step].error_pct for step in steps] for curve in curves]
            label = arm_label(result.study, arm)
            if point.study.method(arm.training).mode not in IN_SITU_RULES:
                label += f" ({place(point.study, arm)})"
            band(panel, steps, errors, nth_look(index, label))
        panel.set_title(literal(setting(values, "\n")), fontsize=9)
        panel.set(xlabel="Optimizer steps", ylabel="Test error (%)", ylim=(0, None))
    share_y(axes)
    legend_above(figure)
    return figure
