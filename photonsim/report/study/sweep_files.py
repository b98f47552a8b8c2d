"""The report of a study with a sweep."""

import math
from typing import Any

from photonsim.report.drawing import drawn
from photonsim.report.formats import csv_text
from photonsim.report.page import Rows, figure_files, page_files, render
from photonsim.report.study import sweeps, text
from photonsim.report.study.files import TEXT_FILES, cost_figures, page_values
from photonsim.studies import SweepResult, differences, focus
from photonsim.studies.sweep import shown

SWEEP_FILES = (*TEXT_FILES, *figure_files("sweep", "differences", "learning-curves", "cost", "angles"))


def sweep_finding(result: SweepResult) -> str:
    """The focus arm's range, and at how many points each difference is resolved."""
    arm, count = focus(result.points[0]), len(result.points)
    means = [float(point.errors(arm).mean()) for point in result.points]
    scored = sorted((mean, index) for index, mean in enumerate(means) if math.isfinite(mean))
    subject = text.describe(arm)
    subject = subject[0].upper() + subject[1:]
    if not scored:
        return f"{subject} has runs with no score at every point, so it is compared with nothing."
    low, high = (f"{mean:.1f}% ({text.setting(result.values[at])})" for mean, at in (scored[0], scored[-1]))
    sentences = [
        f"{subject} has a test error " + (f"from {low} to {high}." if len(scored) > 1 else f"of {low}.")
    ]
    if len(scored) < count:
        sentences.append(f"At {count - len(scored)} of {count} points it has runs with no score.")
    if len(result.study.seeds) == 1:
        return " ".join([*sentences, "One seed supports no comparison."])
    for series in zip(*(differences(point, count) for point in result.points), strict=True):
        lower, higher = (sum(gap.resolved and sign * gap.mean > 0 for gap in series) for sign in (-1, 1))
        counts = [f"{word} at {number}" for word, number in (("lower", lower), ("higher", higher)) if number]
        other = text.contrast(arm, series[0].other)
        sentences.append(
            f"Against the result {other}, it is {' and '.join(counts)} of {count} points."
            if counts
            else f"The seeds resolve no difference from the result {other}."
        )
    return " ".join(sentences)


def sweep_table(result: SweepResult) -> Rows:
    """A header, then test error for each point (rows) and arm (columns)."""
    arms = result.points[0].arms
    return [
        [*result.study.sweep, *(text.arm_label(result.study, arm) for arm in arms)],
        *(
            [*map(shown, values.values()), *(text.error_cell(point, arm) for arm in arms)]
            for values, point in zip(result.values, result.points, strict=True)
        ),
    ]


def _difference_table(result: SweepResult) -> Rows:
    tables = [text.difference_table(point, len(result.points)) for point in result.points]
    rows = [
        [*map(shown, values.values()), *row]
        for values, table in zip(result.values, tables, strict=True)
        for row in table[1:]
    ]
    return [[*result.study.sweep, *tables[0][0]], *rows]


@render.register
def _sweep_files(result: SweepResult) -> dict[str, str]:
    study, last, table = result.study, result.points[-1], result.table()
    one_field = len(study.sweep) == 1
    drawings = {
        "sweep": sweeps.lines if one_field else sweeps.heat_maps,
        "learning-curves": sweeps.learning_curves,
    }
    if one_field and len(last.arms) > 1:
        drawings["differences"] = sweeps.gaps
    values: dict[str, Any] = page_values(last, study) | {
        "finding": sweep_finding(result),
        "error_table": sweep_table(result),
        "difference_table": _difference_table(result),
        "failures": text.failures(table),
        "point": text.setting(result.values[-1]),
        "most_panels": sweeps.MOST_PANELS,
    }
    figures = drawn(result, drawings) | cost_figures(last)
    page = page_files("study/sweep.html", figures, **values)
    return {"results.csv": csv_text(table), "study.yaml": values["resolved"], **page}
