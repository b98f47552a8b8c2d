"""The figures of a check."""

from collections.abc import Iterable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter, MaxNLocator, NullLocator

from photonsim.report.check.text import SWEPT
from photonsim.report.style import COLOURS, legend_above, literal, panels
from photonsim.studies.check import CheckResult
from photonsim.studies.check.intervals import Estimate
from photonsim.studies.check.metric import Values
from photonsim.studies.check.sweeps import DRIFT, POWER

GREY, ORANGE, _, BLUE, RED = COLOURS[:5]
_LOOKS = {"passes": (BLUE, "o"), "unresolved": (ORANGE, "D"), "fails": (RED, "v")}
_MOST_BARS = 12


def _with_errors(estimates: Iterable[Estimate]) -> tuple[Values, Values]:
    values, low, high = np.array([(e.value, e.low, e.high) for e in estimates]).reshape(-1, 3).T
    return values, np.stack([values - low, high - values])


def _losses(panel: Axes, result: CheckResult, points: Iterable[tuple[float, Estimate, str]]) -> None:
    points = list(points)
    for outcome, (colour, marker) in _LOOKS.items():
        if chosen := [point for point in points if point[2] == outcome]:
            values, errors = _with_errors(loss for _, loss, _ in chosen)
            places = [place for place, _, _ in chosen]
            panel.errorbar(places, values, errors, fmt=marker, color=colour, linewidth=1, label=outcome)
    panel.axhline(result.tolerance, color=GREY, linestyle="--", linewidth=1, label="tolerance")
    panel.axhline(0, color=GREY, linewidth=0.6)
    panel.set_ylabel("accuracy lost, points" if result.is_accuracy else f"loss in {literal(result.metric)}")


def dies(result: CheckResult) -> Figure:
    figure, (panel,) = panels(1, height=2.3)
    _losses(panel, result, ((die.seed, die.loss, "passes" if die.passed else "fails") for die in result.dies))
    panel.set_xlabel("seed of the noise" if result.one_die else "seed of the die")
    panel.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    legend_above(figure)
    return figure


def costs(result: CheckResult) -> Figure:
    groups = {"Impairment switched off": result.impairments, "Layer kept digital": result.layer_costs}
    groups = {title: ranked[:_MOST_BARS] for title, ranked in groups.items()}
    rows = max(map(len, groups.values()))
    figure, axes = panels(2, height=0.7 + 0.24 * rows)
    for panel, (title, ranked) in zip(axes, groups.items(), strict=True):
        values, errors = _with_errors(cost.trial.error_removed for cost in ranked)
        panel.barh(
            range(len(ranked)), 100 * values, xerr=100 * errors, color=BLUE, ecolor="black", height=0.6
        )
        names = [name if len(name := cost.label) <= 28 else f"…{name[-27:]}" for cost in ranked]
        panel.set_yticks(range(len(ranked)), list(map(literal, names)))
        panel.set(title=title, xlabel="squared output error removed, %", ylim=(rows - 0.5, -0.5))
        panel.grid(False, axis="y")
    return figure


def _near_the_tolerance(panel: Axes, tolerance: float) -> None:
    """Linear where the outcome is decided, and logarithmic beyond."""
    panel.set_yscale("symlog", linthresh=2 * tolerance, linscale=1.5)
    low, high = panel.get_ylim()
    low, high = min(low, -0.3 * tolerance), max(1.5 * high, 2.2 * tolerance)
    decades = 10 ** np.arange(1, np.log10(high / tolerance), 1 + np.log10(high / tolerance) // 5)
    panel.set_yticks(tolerance * np.array([-1, 0, 1, 2, *decades]))
    panel.set_ylim(low, high)
    panel.yaxis.set_major_formatter(FormatStrFormatter("%g"))


def sweeps(result: CheckResult) -> Figure:
    figure, axes = panels(len(result.sweeps))
    for panel, (field, sweep) in zip(axes, result.sweeps.items(), strict=True):
        panel.plot(
            list(sweep.points), [t.loss.value for t in sweep.points.values()], color="#bbb", linewidth=1
        )
        _losses(panel, result, ((value, trial.loss, trial.outcome) for value, trial in sweep.points.items()))
        panel.axvline(sweep.own, color="black", linestyle=":", linewidth=1, label="this chip")
        if result.tolerance:
            _near_the_tolerance(panel, result.tolerance)
        if field == POWER:
            panel.set_xscale("log")
        elif field == DRIFT:
            panel.set_xscale("symlog", linthresh=min(abs(value) for value in sweep.points if value))
            panel.set_xticks(list(sweep.points))
            panel.xaxis.set_minor_locator(NullLocator())
        else:
            panel.xaxis.set_major_locator(MaxNLocator(integer=True))
        panel.xaxis.set_major_formatter(FormatStrFormatter("%g"))
        panel.set_xlabel(", ".join(SWEPT[field]))
    legend_above(figure)
    return figure
