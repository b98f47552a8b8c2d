"""The report of a study with cases: one page for all, over a folder for each."""

import numpy as np
from matplotlib.figure import Figure

from photonsim.report.drawing import drawn
from photonsim.report.formats import csv_text, yaml_text
from photonsim.report.layout import panels
from photonsim.report.page import Rows, page_files, render
from photonsim.report.study import outcomes
from photonsim.report.study.text import failures, mean_and_spread, place
from photonsim.studies import Arm, CasesResult, StudyResult, focus
from photonsim.studies.arms import INITIALIZERS, training_label
from photonsim.studies.schema import Published

LABEL_COLUMNS = 4
_ERRORS = {"initial_error_pct": "At start", "train_error_pct": "Train", "test_error_pct": "Test"}


def cases_table(result: CasesResult) -> Rows:
    """A header, then errors in % for each case and arm, each with the paper's beside it if there is one."""
    study = result.study
    published = [figures for case in study.cases for figures in case.published.values()]
    columns = [name for name in _ERRORS if any(getattr(figures, name) is not None for figures in published)]
    shown = [name for name in _ERRORS if name in columns or name == "test_error_pct"]
    header = ["Case", "Chip", "Training", "Initializer"]
    header += [text for name in shown for text in (_ERRORS[name], "Paper")[: 1 + (name in columns)]]
    rows = [header + ([] if study.target_error_pct is None else [f"Steps to {study.target_error_pct:g}%"])]
    for case in study.cases:
        ours = result.cases[case.name]
        runs = dict(iter(ours.table().groupby(list(Arm._fields))))
        for arm in ours.arms:
            row = [case.name, arm.chip, training_label(arm.training), INITIALIZERS[arm.init].label]
            for name in shown:
                row.append(mean_and_spread(runs[arm][name].to_numpy(), mishap=ours.mishap(arm)))
                if name in columns:
                    theirs = getattr(case.published.get(arm.init, Published()), name)
                    row.append("" if theirs is None else f"{theirs:.2f}")
            rows.append(
                row + ([] if study.target_error_pct is None else [_steps(ours, arm, study.target_error_pct)])
            )
    return rows


def _steps(result: StudyResult, arm: Arm, target: float) -> str:
    steps = [run.history.steps_to(target) for run in result.runs_of(arm)]
    if missed := steps.count(None):
        return f"{missed} of {len(steps)} never"
    return mean_and_spread(np.array(steps), digits=1)


def _curves(result: CasesResult) -> Figure:
    figure, axes = panels(2 * len(result.cases), height=2)
    for (name, case), errors, losses in zip(result.cases.items(), axes[::2], axes[1::2], strict=True):
        outcomes.draw_curves(errors, case, focus(case), "error_pct")
        outcomes.draw_curves(losses, case, focus(case), "loss")
        errors.set(title=name, ylim=(0, 100))
        losses.set(title=name, ylim=(0, None))
    return figure


@render.register
def _cases_files(result: CasesResult) -> dict[str, str]:
    study = result.study
    first = next(iter(result.cases.values()))
    page = page_files(
        "study/cases.html",
        drawn(result, {"learning-curves": _curves}),
        study=study,
        data=first.data,
        software=first.software,
        place=place(study, focus(first)),
        failures=failures(result.table()),
        cases_table=cases_table(result),
        label_columns=LABEL_COLUMNS,
        finding=f"Each case is one study of {first.data.name}. Every chip is simulated.",
    )
    below = {
        f"cases/{case}/{name}": text
        for case, ours in result.cases.items()
        for name, text in render(ours).items()
    }
    return {**below, "results.csv": csv_text(result.table()), "study.yaml": yaml_text(study), **page}
