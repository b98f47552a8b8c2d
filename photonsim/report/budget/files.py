"""The files of a budget's folder."""

import dataclasses
import json
import math
from functools import partial

import yaml

from photonsim.chip.budget import Budget
from photonsim.chip.ring_parts import MicroringBank
from photonsim.report.budget import figures, text
from photonsim.report.page import figure_file, page_files, render
from photonsim.report.style import svg

FILES = ("report.html", "budget.json", "chip.yaml", *map(figure_file, ("spectra", "curves")))


def _numbers(budget: Budget) -> dict[str, object]:
    """Its fields and its scores. A score with no error behind it is null, as JSON has no infinity."""
    scores = {name: getattr(budget, name) for name in ("snr_db", "effective_bits", "enob", "weight_bits")}
    return {
        "chip": budget.chip.name,
        "seed": budget.die.seed,
        **{name: score if math.isfinite(score) else None for name, score in scores.items()},
        **{name: value for name, value in vars(budget).items() if name != "die"},
        "margins": [{**dataclasses.asdict(margin), "ratio": margin.ratio} for margin in budget.margins],
    }


@render.register
def _budget_files(budget: Budget) -> dict[str, str]:
    drawings = {"curves": figures.curves}
    if isinstance(budget.chip.bank, MicroringBank):
        drawings["spectra"] = figures.spectra
    resolved = yaml.safe_dump(budget.chip.model_dump(mode="json"), sort_keys=False, allow_unicode=True)
    page = page_files(
        "budget.html",
        {name: svg(partial(draw, budget)) for name, draw in drawings.items()},
        chip=budget.chip,
        finding=text.finding(budget),
        warnings=text.warnings(budget),
        tables=text.tables(budget),
        resolved=resolved,
    )
    return {"budget.json": json.dumps(_numbers(budget), indent=2) + "\n", "chip.yaml": resolved, **page}
