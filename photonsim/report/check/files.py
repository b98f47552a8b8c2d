"""The files of a check's folder."""

import dataclasses
import json
import math
from functools import partial
from typing import Any

import yaml

from photonsim.chip import Chip
from photonsim.report.check import figures, tables, text
from photonsim.report.page import figure_file, page_files, render
from photonsim.report.style import svg
from photonsim.studies.check import CheckResult
from photonsim.studies.check.results import Sweep

FORMAT_VERSION = 1
FILES = ("report.html", "check.json", *map(figure_file, ("dies", "costs", "sweeps")))


def _plain(value: Any) -> Any:
    """As strict JSON has it, in which a number that is not finite is null."""
    if isinstance(value, Chip):
        return value.model_dump(mode="json")
    if isinstance(value, Sweep):
        points = [{"value": setting, **vars(trial)} for setting, trial in value.points.items()]
        return _plain({**vars(value), "points": points})
    if dataclasses.is_dataclass(value):
        return _plain(vars(value))
    if isinstance(value, dict):
        return {key: _plain(entry) for key, entry in value.items()}
    if isinstance(value, list):
        return list(map(_plain, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


@render.register
def _check_files(result: CheckResult) -> dict[str, str]:
    drawings = {"dies": figures.dies}
    if result.output_error:
        drawings["costs"] = figures.costs
    if result.sweeps:
        drawings["sweeps"] = figures.sweeps
    page = page_files(
        "check.html",
        {name: svg(partial(draw, result)) for name, draw in drawings.items()},
        result=result,
        finding=text.finding(result),
        best_change=text.best_change(result),
        limits=text.limits(result),
        yield_note=text.yield_note(result),
        tables=tables,
        resolved=yaml.safe_dump(_plain(result.chip), sort_keys=False, allow_unicode=True),
    )
    numbers = {"format_version": FORMAT_VERSION, **_plain(result)}
    return {"check.json": json.dumps(numbers, indent=2, allow_nan=False) + "\n", **page}
