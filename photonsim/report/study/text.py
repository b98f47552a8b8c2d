"""A study's results in words and tables, for the page and for the terminal."""

import math
from collections.abc import Mapping

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from photonsim.report.page import Rows
from photonsim.studies import Arm, Difference, Study, StudyResult, differences, focus
from photonsim.studies.arms import IN_SITU_RULES, INITIALIZERS, training_label, training_phrase
from photonsim.studies.sweep import shown


def finding(result: StudyResult) -> str:
    """One sentence on the focus arm. It states a difference only where its interval excludes zero."""
    arm, seeds = focus(result), len(result.study.seeds)
    errors = result.errors(arm)
    subject = f"On {result.data.name}, {describe(arm)}"
    if diverged := int(np.isnan(errors).sum()):
        runs = f"{diverged} of {_counted(seeds, 'run')}"
        return f"{subject} {result.mishap(arm)} in {runs}, so it is compared with nothing."
    opening = f"{subject} reached {errors.mean():.1f}% test error"
    if seeds == 1:
        return f"{opening} with one seed, which supports no comparison."
    found = differences(result)
    clauses = []
    if resolved := [
        f"{abs(gap.mean):.1f} points {_direction(gap)} than {contrast(arm, gap.other)}"
        for gap in found
        if gap.resolved
    ]:
        clauses.append(f"that is {_listed(resolved, 'and')}")
    if unclear := [contrast(arm, gap.other) for gap in found if abs(gap.mean) <= gap.margin]:
        clauses.append(f"the seeds resolve no difference from the result {_listed(unclear, 'or')}")
    if unscored := [gap.other for gap in found if math.isnan(gap.mean)]:
        where = _listed([contrast(arm, other) for other in unscored], "and")
        clauses.append(f"runs {result.mishap(*unscored)} {where}")
    return "; ".join([f"{opening} (mean of {seeds} seeds)", *clauses]) + "."


def describe(arm: Arm) -> str:
    """An arm as the subject of a sentence."""
    initializer = INITIALIZERS[arm.init]
    network = initializer.label if initializer.activation == "relu" else f"{initializer.label} network"
    return f"the {network} trained {training_phrase(arm.training)} and run on the simulated chip “{arm.chip}”"


def contrast(subject: Arm, other: Arm) -> str:
    """The one respect in which `other` differs from `subject`."""
    if other.init != subject.init:
        initializer = INITIALIZERS[other.init]
        if initializer.activation == "relu":
            return f"with the {initializer.label}"
        return f"with {initializer.label} initialization"
    if other.training != subject.training:
        return f"with training {training_phrase(other.training)}"
    return f"on “{other.chip}”"


def arm_label(study: Study, arm: Arm) -> str:
    """By those respects in which the study's arms differ."""
    parts = [
        (INITIALIZERS[arm.init].label, study.inits),
        (arm.chip, study.chips),
        (training_label(arm.training), study.training),
    ]
    return ", ".join(label for label, choices in parts if len(choices) > 1) or parts[-1][0]


def place(study: Study, arm: Arm) -> str:
    """Where an arm's learning curve is measured."""
    if (mode := study.method(arm.training).mode) == "ex_situ":
        return "on the computer"
    return f"on {arm.chip}" if mode in IN_SITU_RULES else f"on a model of {arm.chip}"


def setting(values: Mapping[str, object], separator: str = ", ") -> str:
    """A point of a sweep."""
    return separator.join(f"{field} = {shown(value)}" for field, value in values.items())


def failures(table: pd.DataFrame) -> list[str]:
    """A line for each cause in a table of runs."""
    causes = table.failure[table.status == "failed"].value_counts()
    return [f"{_counted(count, 'run')} failed: {cause}" for cause, count in causes.items()]


def error_cell(result: StudyResult, arm: Arm) -> str:
    return mean_and_spread(result.errors(arm), mishap=result.mishap(arm))


def error_table(result: StudyResult) -> Rows:
    """A header, then test error for each chip and training mode (rows) and initializer (columns)."""
    study = result.study
    rows = [["Chip", "Training", *(INITIALIZERS[name].label for name in study.inits)]]
    for chip in study.chips:
        for mode in study.training:
            cells = [error_cell(result, Arm(name, chip.name, mode)) for name in study.inits]
            rows.append([chip.name, training_label(mode), *cells])
    return rows


def difference_table(result: StudyResult, points: int = 1) -> Rows:
    """A header, then the comparisons behind the finding."""
    return [
        ["Compared with the result", "Verdict", "Difference (points)", "Interval"],
        *(
            [contrast(focus(result), gap.other), *_verdict(result, gap)]
            for gap in differences(result, points)
        ),
    ]


def _verdict(result: StudyResult, gap: Difference) -> list[str]:
    if math.isnan(gap.mean):
        return [f"runs {result.mishap(focus(result), gap.other)}", "", ""]
    if math.isnan(gap.margin):
        return ["needs more seeds", f"{gap.mean:+.2f}", ""]
    verdict = _direction(gap) if gap.resolved else "not resolved"
    return [verdict, f"{gap.mean:+.2f}", f"{gap.mean - gap.margin:+.2f} to {gap.mean + gap.margin:+.2f}"]


def _direction(gap: Difference) -> str:
    return "lower" if gap.mean < 0 else "higher"


def mean_and_spread(errors: NDArray[np.float64], digits: int = 2, mishap: str = "") -> str:
    """An arm with a diverged run gets no mean: that of the survivors would flatter it."""
    if diverged := int(np.isnan(errors).sum()):
        return f"{diverged} of {len(errors)} {mishap or 'diverged'}"
    return f"{errors.mean():.{digits}f}" + (f" ± {errors.std(ddof=1):.{digits}f}" if len(errors) > 1 else "")


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _listed(items: list[str], conjunction: str) -> str:
    return f" {conjunction} ".join(filter(None, [", ".join(items[:-1]), items[-1]]))
