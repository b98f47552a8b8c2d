"""The data files beside a report."""

import json
import re
from typing import TYPE_CHECKING, Any

import yaml
from pydantic import BaseModel

from photonsim.printable import printable

if TYPE_CHECKING:
    import pandas as pd

# Where a decimal comma is the custom, a semicolon or a line break starts a cell even within quotes.
_FORMULA = re.compile(r"(?:^|(?<=[;\n]))(?=\s*[=+\-@])")


def csv_text(table: "pd.DataFrame") -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe. Numbers stay numbers."""

    def inert(cell: Any) -> Any:
        return _FORMULA.sub("'", printable(cell)) if isinstance(cell, str) else cell

    return table.map(inert).rename(columns=inert).to_csv(index=False, lineterminator="\n")


def json_text(value: object) -> str:
    """Strict JSON, in which a number that is not finite is null."""
    return json.dumps(json.loads(json.dumps(value), parse_constant=lambda _: None), indent=2) + "\n"


def yaml_text(spec: BaseModel) -> str:
    """A chip or a study, with every default written out."""
    return yaml.safe_dump(spec.model_dump(mode="json"), sort_keys=False, allow_unicode=True)
