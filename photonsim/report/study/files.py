"""The files of a study's results folder."""

from functools import partial

import yaml

from photonsim.report.page import csv_text, figure_file, page_files, render
from photonsim.report.study import outcomes, signals, text
from photonsim.report.style import svg
from photonsim.studies import Study, StudyResult, focus
from photonsim.studies.comparison import CONFIDENCE

_FIGURES = {
    "error": outcomes.errors,
    "learning-curves": outcomes.learning_curves,
    "variance": signals.variances,
    "pre-activations": signals.pre_activations,
}
_INSIDE = ("variance", "pre-activations")  # drawn only where there are hidden layers
FILES = ("report.html", "results.csv", "study.yaml", *map(figure_file, _FIGURES))


def resolved_yaml(study: Study) -> str:
    """The study with every default written out."""
    return yaml.safe_dump(study.model_dump(mode="json"), sort_keys=False, allow_unicode=True)


@render.register
def _study_files(result: StudyResult) -> dict[str, str]:
    resolved = resolved_yaml(result.study)
    hidden = result.study.model.kind != "linear"
    page = page_files(
        "study.html",
        {
            name: svg(partial(draw, result))
            for name, draw in _FIGURES.items()
            if hidden or name not in _INSIDE
        },
        study=result.study,
        data=result.data,
        focus=focus(result),
        subject=text.describe(focus(result)),
        finding=text.finding(result),
        error_table=text.error_table(result),
        difference_table=text.difference_table(result),
        confidence=f"{CONFIDENCE:.0%}",
        resolved=resolved,
    )
    return {"results.csv": csv_text(result.table()), "study.yaml": resolved, **page}
