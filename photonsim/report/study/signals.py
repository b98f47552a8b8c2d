"""Figures of the signals inside the networks."""

from itertools import product

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from photonsim.nn import mzm
from photonsim.report.study.outcomes import look
from photonsim.report.style import COLOURS, legend_above, literal, panels, share_y
from photonsim.studies import StudyResult, focus
from photonsim.studies.arms import INITIALIZERS
from photonsim.studies.probe import BIN_EDGES, LayerSignal

_QUANTITIES = {"variance": "Variance of u", "gradient_variance": "Variance of ∂loss/∂u"}


def variances(result: StudyResult) -> Figure:
    """Forward and gradient variance by layer before training, with a row for each chip."""
    study = result.study
    figure, axes = panels(2 * len(study.chips), height=2.5)
    for panel, (chip, (quantity, label)) in zip(axes, product(study.chips, _QUANTITIES.items()), strict=True):
        for name in study.inits:
            runs = result.runs_of(focus(result)._replace(init=name, chip=chip.name))
            values = np.array(
                [[getattr(each, quantity) for each in run.initial] for run in runs if run.initial]
            )
            if not values.size:
                continue
            layers, style = np.arange(values.shape[1]) + 1, look(name)
            median = np.median(values, axis=0)
            panel.plot(
                layers, np.where(median > 0, median, np.nan), markevery=max(1, len(layers) // 10), **style
            )
            panel.fill_between(layers, values.min(0), values.max(0), color=style["color"], alpha=0.15, lw=0)
        direction = "forward" if quantity == "variance" else "backward"
        panel.set_yscale("log", nonpositive="mask")
        panel.set(title=f"{literal(chip.name)}: {direction}", xlabel="Layer", ylabel=label)
        panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    share_y(axes[0::2])
    share_y(axes[1::2])
    legend_above(figure)
    return figure


def pre_activations(result: StudyResult) -> Figure:
    """Where the first and last hidden layers sit on the activation, before training and after."""
    inits = result.study.inits
    figure, axes = panels(2 * len(inits), height=1.9)
    u = torch.linspace(BIN_EDGES[0], BIN_EDGES[-1], 400)
    for name, before, after in zip(inits, axes[0::2], axes[1::2], strict=True):
        initializer = INITIALIZERS[name]
        runs = result.runs_of(focus(result)._replace(init=name))
        _histograms(before, [run.initial for run in runs if run.initial])
        _histograms(after, [run.trained for run in runs if run.trained])
        for panel, moment in ((before, "before"), (after, "after")):
            if initializer.activation == "mzm":
                panel.plot(u, mzm(u), color="black", label="ideal MZM")
                panel.set_xlabel(r"Pre-activation u ($V/V_\pi$)")
            else:
                panel.plot(u, u.relu(), color="black", linestyle="--", label="ReLU")
                panel.set_xlabel("Pre-activation u")
            panel.set(title=f"{initializer.label}, {moment} training", ylabel="Output; density")
            panel.set(xlim=(BIN_EDGES[0], BIN_EDGES[-1]), ylim=(0, 1.25), yticks=(0, 0.5, 1))
    legend_above(figure)
    return figure


def _histograms(panel: Axes, probes: list[list[LayerSignal]]) -> None:
    """Pooled over seeds, each scaled to a peak of 1, with a note of what falls off the axis."""
    note = "every run diverged or failed"
    if probes:
        first, last = (np.mean([layers[index].histogram for layers in probes], axis=0) for index in (0, -2))
        panel.stairs(
            first / (first.max() or 1), BIN_EDGES, fill=True, color=COLOURS[6], label="first hidden layer"
        )
        panel.stairs(last / (last.max() or 1), BIN_EDGES, color=COLOURS[4], lw=1.4, label="last hidden layer")
        outside = [1 - first.sum(), 1 - last.sum()]
        note = "off the axis: first {:.0%}, last {:.0%}".format(*np.abs(outside)) * bool(max(outside) > 0.005)
    panel.text(0.02, 0.98, note, transform=panel.transAxes, va="top", fontsize=8)
