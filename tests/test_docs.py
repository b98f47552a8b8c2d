"""The manual is current."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_chip_reference_follows_the_schema():
    reference = runpy.run_path(str(ROOT / "docs" / "chip_reference.py"))
    assert reference["page"]() == reference["PAGE"].read_text(encoding="utf-8"), "run docs/chip_reference.py"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8")):
        assert (page.parent / target).exists()


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/chips.md",
        "docs/models.md",
        "docs/resuming.md",
        "docs/training.md",
        "docs/initialization.md",
    ],
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)
    assert examples
    exec("\n".join(examples), {})
