"""Figures of how well each arm learned."""

from itertools import product
from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from photonsim.report.style import COLOURS, MARKERS, legend_above, literal, panels, share_y
from photonsim.studies import Arm, StudyResult
from photonsim.studies.arms import INITIALIZERS, MODE_LABELS, InitName


def look(name: InitName) -> dict[str, Any]:
    """An initializer keeps its colour and marker in every figure of every study."""
    index = list(INITIALIZERS).index(name)
    return {"color": COLOURS[index], "marker": MARKERS[index], "label": INITIALIZERS[name].label}


def errors(result: StudyResult) -> Figure:
    """Final test error: a mark for each seed, and a bar for their mean."""
    study = result.study
    figure, axes = panels(len(study.chips), height=3)
    width = 0.8 / len(study.inits)
    offsets = width * 0.6 * ((np.arange(len(study.seeds)) + 0.5) / len(study.seeds) - 0.5)
    for panel, chip in zip(axes, study.chips, strict=True):
        for (group, mode), (slot, name) in product(enumerate(study.training), enumerate(study.inits)):
            values, style = result.errors(Arm(name, chip.name, mode)), look(name)
            x = group - 0.4 + width * (slot + 0.5)
            panel.plot(x + offsets, values, linestyle="none", clip_on=False, **style)
            if diverged := int(np.isnan(values).sum()):
                where = panel.get_xaxis_transform()
                panel.text(x, 0.5, f"{diverged} diverged", rotation=90, ha="center", transform=where)
            else:
                panel.bar(x, values.mean(), width * 0.9, color=style["color"], alpha=0.3)
        panel.set_xticks(range(len(study.training)), [MODE_LABELS[mode] for mode in study.training])
        panel.set(title=literal(chip.name), xlabel="Training", ylabel="Test error (%)")
        panel.set(xlim=(-0.5, len(study.training) - 0.5), ylim=(0, None))
        panel.grid(visible=False, axis="x")
    share_y(axes)
    legend_above(figure)
    return figure


def learning_curves(result: StudyResult) -> Figure:
    """Test error during training. Ex situ there is one digital training, whatever the chip."""
    study = result.study
    chips = [chip.name for chip in study.chips]
    cases = [(mode, chip) for mode in study.training for chip in (chips[:1] if mode == "ex_situ" else chips)]
    figure, axes = panels(len(cases), columns=2 if len(cases) in (2, 4) else 3, height=2.9)
    for panel, (mode, chip) in zip(axes, cases, strict=True):
        draw_curves(panel, result, Arm(study.inits[0], chip, mode), "error_pct")
        place = "on the computer" if mode == "ex_situ" else f"on {literal(chip)}"
        panel.set(title=f"{MODE_LABELS[mode]}, {place}", ylabel="Test error (%)")
        panel.set_ylim(0, 100)
    legend_above(figure)
    return figure


def draw_curves(panel: Axes, result: StudyResult, arm: Arm, score: Literal["error_pct", "loss"]) -> None:
    """A test score during training for each initializer, on the chip and in the mode of `arm`."""
    for name in result.study.inits:
        curves = [run.history.curve for run in result.runs_of(arm._replace(init=name))]
        steps = sorted(set.intersection(*map(set, curves)))
        values = np.array([[getattr(curve[step], score) for step in steps] for curve in curves])
        style = look(name)
        panel.plot(steps, values.mean(axis=0), markevery=max(1, len(steps) // 10), **style)
        panel.fill_between(steps, values.min(0), values.max(0), color=style["color"], alpha=0.15, lw=0)
    panel.set_xlabel("Optimizer steps")
