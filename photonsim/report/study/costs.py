"""What each way of training costs, and how true its gradients are."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter

from photonsim.report.layout import panels
from photonsim.report.page import Rows
from photonsim.report.study.seeds import band, common
from photonsim.report.style import nth_look
from photonsim.studies import Arm, StudyResult, focus
from photonsim.studies.arms import IN_SITU_RULES, training_label

COSTS = {
    "passes": "Passes through a tile",
    "reprogrammings": "Loadings of a tile",
    "energy_j": "Energy (J)",
    "bench_time_s": "Bench time (s)",
}
_UNITS = {"energy_j": "J", "bench_time_s": "s"}


def has_costs(result: StudyResult) -> bool:
    return any(result.study.method(name).mode in IN_SITU_RULES for name in result.study.training)


def _arms(result: StudyResult) -> list[tuple[Arm, dict[str, Any]]]:
    """Each way of training, with the initializer and the chip of the finding."""
    return [
        (focus(result)._replace(training=name), nth_look(index, training_label(name)))
        for index, name in enumerate(result.study.training)
    ]


def against_cost(result: StudyResult) -> Figure:
    """Test accuracy as the costs mount. Training ex situ takes nothing of the chip, so it is a level line."""
    figure, axes = panels(len(COSTS))
    for panel, (cost, label) in zip(axes, COSTS.items(), strict=True):
        for arm, look in _arms(result):
            histories = [run.history for run in result.runs_of(arm)]
            if result.study.method(arm.training).mode not in IN_SITU_RULES:
                look.update(linestyle="--", clip_on=False)
                panel.axhline(100 - result.errors(arm).mean(), **look)
                continue
            steps = [step for step in common([history.curve for history in histories]) if step]
            spent = np.mean(
                [[getattr(history.spent[step], cost) for step in steps] for history in histories], 0
            )
            if spent.any():
                band(
                    panel, spent, [[100 - h.curve[step].error_pct for step in steps] for h in histories], look
                )
                panel.set_xscale("log")
        low, high = panel.get_xlim()
        if panel.get_xscale() == "log" and high < 100 * low:  # the decades alone are too few
            panel.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        panel.xaxis.set(major_formatter=EngFormatter(_UNITS.get(cost, "")), minor_formatter=NullFormatter())
        panel.set(xlabel=label, ylabel="Test accuracy (%)")
        panel.set_ylim(top=min(100, panel.get_ylim()[1]))
    return figure


def angles(result: StudyResult) -> Figure:
    """Against the share of training, since the methods' lengths may differ."""
    figure, (panel,) = panels(1, height=2.6)
    for arm, look in _arms(result):
        curves = [run.history.angles_deg for run in result.runs_of(arm)]
        steps, recipe = common(curves), result.study.method(arm.training).recipe
        assert recipe is not None
        done = 100 * np.array(steps) / recipe.total_steps(result.data.train_samples)
        band(panel, done, [[curve[step] for step in steps] for curve in curves], look)
    panel.axhline(90, color="black", linewidth=0.8, linestyle=":")
    panel.set(xlabel="Share of training (%)", ylabel="Angle to the true gradient (°)", ylim=(0, None))
    return figure


def cost_table(result: StudyResult) -> Rows:
    """A header, then each way of training's totals, as means over seeds."""
    columns = {"steps": "Steps", **COSTS, **({"angle_deg": "Mean angle (°)"} if result.study.angles else {})}
    runs = dict(iter(result.table().groupby(list(Arm._fields))))
    totals = {arm: runs[arm][list(columns)].mean(skipna=False) for arm, _ in _arms(result)}
    return [
        ["Training", *columns.values()],
        *([training_label(arm.training), *map(_amount, means)] for arm, means in totals.items()),
    ]


def _amount(value: float) -> str:
    return "" if pd.isna(value) else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
