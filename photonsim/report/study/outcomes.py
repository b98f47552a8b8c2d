"""Figures of how well each arm learned."""

from itertools import product
from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from photonsim.report.layout import panels, share_y, tick_name
from photonsim.report.study.seeds import learning_curve
from photonsim.report.study.text import place
from photonsim.report.style import nth_look
from photonsim.studies import Arm, StudyResult
from photonsim.studies.arms import INITIALIZERS, InitName, training_label


def look(name: InitName) -> dict[str, Any]:
    """An initializer keeps its colour and marker in every figure of every study."""
    return nth_look(list(INITIALIZERS).index(name), INITIALIZERS[name].label)


def errors(result: StudyResult) -> Figure:
    """Final test error: a mark for each seed, and a bar for their mean."""
    study = result.study
    figure, axes = panels(len(study.chips), columns=2 if len(study.training) < 4 else 1, height=2.6)
    width = 0.8 / len(study.inits)
    offsets = width * 0.6 * ((np.arange(len(study.seeds)) + 0.5) / len(study.seeds) - 0.5)
    for panel, chip in zip(axes, study.chips, strict=True):
        for (group, mode), (slot, name) in product(enumerate(study.training), enumerate(study.inits)):
            arm = Arm(name, chip.name, mode)
            values, style = result.errors(arm), look(name)
            style["linestyle"] = "none"
            x = group - 0.4 + width * (slot + 0.5)
            panel.plot(x + offsets, values, clip_on=False, **style)
            if diverged := int(np.isnan(values).sum()):
                where = panel.get_xaxis_transform()
                panel.text(
                    x, 0.5, f"{diverged} {result.mishap(arm)}", rotation=90, ha="center", transform=where
                )
            else:
                panel.bar(x, values.mean(), width * 0.9, color=style["color"], alpha=0.3)
        panel.set_xticks(range(len(study.training)), [tick_name(training_label(m)) for m in study.training])
        panel.set(title=f"Simulated chip “{chip.name}”", xlabel="Training", ylabel="Test error (%)")
        panel.set(xlim=(-0.5, len(study.training) - 0.5), ylim=(0, None))
        panel.grid(visible=False, axis="x")
    share_y(axes)
    return figure


def learning_curves(result: StudyResult) -> Figure:
    """Test error during training. Ex situ there is one digital training, whatever the chip."""
    study = result.study
    chips = [chip.name for chip in study.chips]
    cases = [
        Arm(study.inits[0], chip, name)
        for name in study.training
        for chip in (chips[:1] if study.method(name).mode == "ex_situ" else chips)
    ]
    figure, axes = panels(len(cases), columns=2 if len(cases) in (2, 4) else 3, height=2.3)
    for panel, arm in zip(axes, cases, strict=True):
        draw_curves(panel, result, arm, "error_pct")
        panel.set(title=f"{training_label(arm.training)},\n{place(study, arm)}", ylim=(0, 100))
    return figure


def draw_curves(panel: Axes, result: StudyResult, arm: Arm, score: Literal["error_pct", "loss"]) -> None:
    """A test score during training for each initializer, on the chip and in the mode of `arm`."""
    for name in result.study.inits:
        learning_curve(panel, result.runs_of(arm._replace(init=name)), score, look(name))
