"""The files of a calibration's folder."""

import json
import math
from functools import partial

from photonsim.calibration.twin import Calibration
from photonsim.report.calibration import figures, text
from photonsim.report.page import figure_file, page_files, render
from photonsim.report.style import svg

_DRAWINGS = {"validation": figures.validation, "devices": figures.devices}
FILES = ("report.html", "calibration.json", *map(figure_file, _DRAWINGS))


def _numbers(result: Calibration) -> dict[str, object]:
    scores = {name: getattr(result, name) for name in ("accuracy_bits", "working_bits", "prediction_bits")}
    fields = (
        "recalibration",
        "passed",
        "resonance_error_pm",
        "modulator_error",
        "light_db",
        "read_noise",
        "symbols",
        "warnings",
    )
    return {
        "chip": result.twin.chip.name,
        **{name: score if math.isfinite(score) else None for name, score in scores.items()},
        **{name: getattr(result, name) for name in fields},
        "settings": sum(result.settings.values()),
        "settings_by_stage": result.settings,
        "dead": [dead._asdict() for dead in result.dead],
    }


@render.register
def _calibration_files(result: Calibration) -> dict[str, str]:
    page = page_files(
        "calibration.html",
        {name: svg(partial(draw, result)) for name, draw in _DRAWINGS.items()},
        chip=result.twin.chip,
        finding=text.finding(result),
        warnings=result.warnings,
        tables=text.tables(result),
    )
    return {"calibration.json": json.dumps(_numbers(result), indent=2) + "\n", **page}
