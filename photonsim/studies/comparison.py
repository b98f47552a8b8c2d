"""Which differences between arms the seeds support."""

import math
from dataclasses import dataclass

from scipy import stats

from photonsim.studies.arms import Arm
from photonsim.studies.results import StudyResult

CONFIDENCE = 0.95


@dataclass(frozen=True)
class Difference:
    """The focus arm's test error minus that of `other`, in percentage points, paired by seed.

    `mean` is NaN if either arm has a run with no score. `margin` is NaN then too, and with one seed.
    """

    other: Arm
    mean: float
    margin: float
    """Half the width of the confidence interval."""

    @property
    def resolved(self) -> bool:
        """Whether the interval excludes zero."""
        return abs(self.mean) > self.margin


def focus(result: StudyResult) -> Arm:
    """The last initializer, chip and training mode listed.

    The study file fixes it before any run: intervals around an arm picked for its results are too narrow.
    """
    return result.arms[-1]


def differences(result: StudyResult, points: int = 1) -> list[Difference]:
    """The focus against each arm that differs from it in one respect.

    The intervals are Student's, widened by Bonferroni's rule so that all hold together: over
    all the `points` of a sweep, if the result is one of them.
    """
    subject = focus(result)
    others = [arm for arm in result.arms if sum(a != b for a, b in zip(arm, subject, strict=True)) == 1]
    others.sort(key=lambda arm: (arm.init == subject.init, arm.training == subject.training))
    seeds = len(result.study.seeds)
    found = []
    for other in others:
        paired = result.errors(subject) - result.errors(other)
        margin = math.nan
        if seeds > 1 and math.isfinite(paired.mean()):
            # Errors are counts, so a few seeds can agree exactly by chance. That is no certainty.
            spread = max(paired.std(ddof=1), 100 / result.data.test_samples)
            quantile = stats.t.isf((1 - CONFIDENCE) / 2 / len(others) / points, seeds - 1)
            margin = float(quantile * spread / math.sqrt(seeds))
        found.append(Difference(other, float(paired.mean()), margin))
    return found
