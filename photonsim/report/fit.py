"""The report of a part fitted to a lab file. It needs no torch."""

import json
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from photonsim.calibration.fits import Fit
from photonsim.calibration.fits.result import Trace
from photonsim.calibration.labfiles.column import Reals
from photonsim.errors import InputError
from photonsim.report.page import page_files, render
from photonsim.report.style import COLOURS, literal, svg

_PARTS = {"mzm": "modulator", "mzi": "interferometer"}
_GREY, _BLUE = COLOURS[0], COLOURS[3]
_MOST_DOTS = 400
_MOST_BINS = 1000


def _outline(y: Reals) -> NDArray[np.intp]:
    """Where each bin has its least and greatest reading: a long sweep looks the same with only these."""
    size = -(-len(y) // _MOST_BINS)
    bins = np.pad(y, (0, -len(y) % size), mode="edge").reshape(-1, size)
    return np.asarray(np.unique(np.arange(len(bins)) * size + np.stack([bins.argmin(1), bins.argmax(1)])))


def _readings(panel: Axes, x: Reals, y: Reals, label: str | None = None) -> None:
    shown = _outline(y)
    style: dict[str, Any] = {"marker": ".", "linestyle": ""} if len(x) <= _MOST_DOTS else {"linewidth": 0.6}
    panel.plot(x[shown], y[shown], color=_GREY, label=label, **style)
    panel.ticklabel_format(useOffset=False)


def _figure(traces: tuple[Trace, ...]) -> Figure:
    """A column for each trace: the whole spectrum in dB if it is one, the fit, and the residuals."""
    heights = [1.7, 2.6, 1.3] if traces[0].decibels else [2.8, 1.3]
    figure = Figure(figsize=(8, 0.5 + sum(heights)))  # a layout engine would double the time
    figure.subplots_adjust(left=0.14, right=0.97, bottom=0.11, top=0.87, wspace=0.42, hspace=0.25)
    grid = figure.subplots(len(heights), len(traces), height_ratios=heights, squeeze=False)
    for trace, (*overview, curve, residuals) in zip(traces, grid.T, strict=True):
        used = ~np.isnan(trace.fitted)
        x, fitted = trace.x[used], trace.fitted[used]
        for panel in overview:
            peak = trace.y.max()
            _readings(panel, trace.x, 10 * np.log10((trace.y / peak).clip(min=1e-6)))
            panel.axvspan(x[0], x[-1], color=_BLUE, alpha=0.2, linewidth=0)
            panel.set(ylabel="dB from the peak")
        around = used if overview else slice(None)
        _readings(curve, trace.x[around], trace.y[around], "measured")
        curve.plot(x, fitted, color=_BLUE, label="fit")
        [*overview, curve][0].set(title=literal(trace.y_label))
        curve.tick_params(labelbottom=False)
        residuals.sharex(curve)
        _readings(residuals, x, trace.y[used] - fitted)
        residuals.axhline(0, color=_BLUE)
        residuals.set(xlabel=literal(trace.x_label), ylabel="residual")
        residuals.locator_params("x", nbins=8 // len(traces))
    figure.legend(*curve.get_legend_handles_labels(), loc="upper center", ncols=2)
    return figure


@render.register
def _fit_files(fit: Fit) -> dict[str, str]:
    files = {"fit.json": json.dumps(fit.as_dict(), indent=2) + "\n"}
    with suppress(InputError):  # the page says why
        files["chip.yaml"] = fit.chip_yaml()
    page = page_files(
        "fit.html",
        {"fit": svg(partial(_figure, fit.finding.traces))},
        title=f"Fit of the {_PARTS.get(fit.part, fit.part)} in {fit.source}",
        finding="; ".join(f"{name} {figure}" for name, figure in list(fit.figures.items())[:2]) + ".",
        rows=[["figure", "value"], *([name, str(figure)] for name, figure in fit.figures.items())],
        fit=fit,
        resolved=files.get("chip.yaml"),
    )
    return {**files, **page}
