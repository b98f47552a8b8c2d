import base64
import html
import math
import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from photonsim.chip import Chip
from photonsim.errors import InputError
from photonsim.report import check_folder, write_report
from photonsim.report.folder import write_files
from photonsim.report.study import FILES, error_table, finding
from photonsim.studies import Arm, Run, Study, StudyResult, differences
from photonsim.studies.probe import BIN_EDGES, LayerSignal
from photonsim.studies.results import DataFacts
from photonsim.training import History, Score, Spent

IDEAL = Chip.load("ideal")


def made_up(errors, chip=IDEAL):
    """A result with the given test errors for each initializer; NaN is a diverged run."""
    seeds = range(len(next(iter(errors.values()))))
    study = Study(
        model={"kind": "mlp", "hidden": [4]},
        recipe={"steps": 1},
        inits=[*errors],
        chips=[chip],
        training=["in_situ"],
        seeds=seeds,
    )
    layers = [LayerSignal(1.0, 0.1, np.full(len(BIN_EDGES) - 1, 0.005))] * 2
    runs = []
    for name, values in errors.items():
        for seed, error in enumerate(values):
            score, diverged = Score(1.0, error), math.isnan(error)
            history = History(
                [1.0],
                {0: Score(2.3, 90)} | ({} if diverged else {1: score}),
                diverged,
                {1: Spent(9, 1, 1, 1)},
            )
            arm = Arm(name, chip.name, "in_situ")
            runs.append(Run(arm, seed, diverged, score, score, history, layers, [] if diverged else layers))
    return StudyResult(study, DataFacts("toy", 1000, 1000, 10, (4,), (0, 1)), runs[::-1])


def test_intervals_are_those_of_a_paired_t_test_shared_among_the_comparisons():
    errors = {"relu": [3, 9, 5, 1], "xavier": [20, 31, 25, 22], "he": [4, 7, 9, 3]}
    for gap in differences(made_up(errors)):
        expected = stats.ttest_rel(errors["he"], errors[gap.other.init]).confidence_interval(0.975)
        assert (gap.mean - gap.margin, gap.mean + gap.margin) == pytest.approx(tuple(expected))


def test_equal_arms_are_seldom_called_different():
    rng = np.random.default_rng(0)
    draws = ({name: rng.normal(10, 2, 4) for name in ("relu", "xavier", "he")} for _ in range(1000))
    false_claims = sum("points" in finding(made_up(errors)) for errors in draws)
    assert 25 < false_claims < 65


@pytest.mark.parametrize(
    ("xavier", "he", "said"),
    [
        ([30, 41, 50], [10, 20, 31], "20.0 points lower than with Xavier"),
        ([10, 20, 31], [30, 41, 50], "20.0 points higher than with Xavier"),
        ([5, 90, 6], [4, 5, 6], "resolve no difference from the result with Xavier"),
        ([5.1, 6.1, 7.1], [5, 6, 7], "resolve no difference"),  # one test sample in every seed
        ([90], [5], "one seed, which supports no comparison"),
        ([90, math.nan, 90], [4, 5, 6], "runs diverged with Xavier"),
        ([90, 90, 90], [4, math.nan, 6], "diverged in 1 of 3 runs"),
    ],
)
def test_the_finding_claims_only_what_the_seeds_support(xavier, he, said):
    sentence = finding(made_up({"xavier": xavier, "he": he}))
    assert said in sentence
    assert ("points" in sentence) == ("points" in said)


def test_the_table_gives_no_mean_of_survivors():
    result = made_up({"xavier": [1, math.nan, 1], "he": [4, 5, 6]})
    assert error_table(result)[1] == ["ideal", "in situ", "1 of 3 diverged", "5.00 ± 1.00"]


def test_the_folder_is_complete_and_self_contained_and_names_stay_text(tmp_path):
    name = r"=<script>alert(1)</script> $\oops$ µ"
    result = made_up({"relu": [math.nan] * 2, "he": [4, 5]}, IDEAL.override({"name": name}))
    page = write_report(result, tmp_path).read_text(encoding="utf-8")
    assert {file.relative_to(tmp_path) for file in tmp_path.rglob("*.*")} == set(map(Path, FILES)) - {
        Path("figures/angles.svg")
    }
    assert "<script" not in page
    assert finding(result) in html.unescape(page)
    assert all(link.startswith("data:") for link in re.findall(r'(?:src|href)="([^"]*)', page))
    embedded = {base64.b64decode(image) for image in re.findall(r'base64,([^"]*)', page)}
    assert embedded == {file.read_bytes() for file in (tmp_path / "figures").iterdir()}
    assert {name, "Test error (%)"} <= set(
        ElementTree.parse(tmp_path / "figures/error.svg").getroot().itertext()
    )
    table = pd.read_csv(tmp_path / "results.csv")
    assert set(table.chip) == {f"'{name}"}
    assert table.status.tolist() == ["diverged", "diverged", "ok", "ok"]
    np.testing.assert_array_equal(table.test_error_pct, [math.nan, math.nan, 4, 5])
    assert Study.load(tmp_path / "study.yaml") == result.study


def test_an_earlier_result_is_replaced_only_on_request(tmp_path):
    (tmp_path / "results.csv").write_text("earlier")
    (tmp_path / "notes.txt").write_text("mine")
    files = {"report.html": "page", "results.csv": "later"}
    with pytest.raises(InputError, match=r"results\.csv already exists"):
        write_files(tmp_path, files, overwrite=False)
    assert {file.read_text() for file in tmp_path.iterdir()} == {"earlier", "mine"}
    write_files(tmp_path, files, overwrite=True)
    assert {file.read_text() for file in tmp_path.iterdir()} == {"page", "later", "mine"}


def test_a_failed_write_leaves_nothing_behind(tmp_path):
    with pytest.raises(UnicodeEncodeError):
        write_files(tmp_path, {"results.csv": "fine", "report.html": "\ud800"}, overwrite=False)
    assert not [*tmp_path.iterdir()]


def test_a_folder_that_cannot_be_made_is_found_out_early(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="cannot write there"):
        check_folder(tmp_path / "file" / "results", FILES, overwrite=True)
    check_folder(tmp_path / "new" / "results", FILES, overwrite=False)
    assert [file.name for file in tmp_path.iterdir()] == ["file"]
