"""The files of a study's results folder."""

from typing import Any

from photonsim.report.drawing import Drawn, drawn
from photonsim.report.formats import csv_text, yaml_text
from photonsim.report.page import figure_files, page_files, render
from photonsim.report.study import costs, outcomes, signals, text
from photonsim.studies import Study, StudyResult, focus
from photonsim.studies.arms import training_label, training_phrase
from photonsim.studies.comparison import CONFIDENCE

_OUTCOMES = {"error": outcomes.errors, "learning-curves": outcomes.learning_curves}
_SIGNALS = {"variance": signals.variances, "pre-activations": signals.pre_activations}
TEXT_FILES = ("report.html", "results.csv", "study.yaml")
FILES = (*TEXT_FILES, *figure_files(*_OUTCOMES, *_SIGNALS, "cost", "angles"))


def cost_figures(result: StudyResult) -> dict[str, Drawn]:
    drawings = {"cost": costs.against_cost} if costs.has_costs(result) else {}
    return drawn(result, drawings | ({"angles": costs.angles} if result.study.angles else {}))


def page_values(result: StudyResult, whole: Study) -> dict[str, Any]:
    """What the parts of a study's page need. `result` is of the study `whole`, or of a point of its sweep."""
    return {
        "study": result.study,
        "sweep": whole.sweep,
        "data": result.data,
        "software": result.software,
        "focus": focus(result),
        "subject": text.describe(focus(result)),
        "cost_table": costs.cost_table(result),
        "confidence": f"{CONFIDENCE:.0%}",
        "resolved": yaml_text(whole),
        "training_label": training_label,
        "training_phrase": training_phrase,
    }


@render.register
def _study_files(result: StudyResult) -> dict[str, str]:
    hidden = result.study.model.kind != "linear" and any(run.initial for run in result.runs)
    drawings = _OUTCOMES | (_SIGNALS if hidden else {})
    values, table = page_values(result, result.study), result.table()
    page = page_files(
        "study/arms.html",
        drawn(result, drawings) | cost_figures(result),
        finding=text.finding(result),
        error_table=text.error_table(result),
        difference_table=text.difference_table(result),
        failures=text.failures(table),
        **values,
    )
    return {"results.csv": csv_text(table), "study.yaml": values["resolved"], **page}
