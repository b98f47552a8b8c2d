"""The verdict: every die on every sample."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
from torch import nn

from photonsim.chip.die import Die
from photonsim.errors import InputError
from photonsim.studies.check.batches import Spool
from photonsim.studies.check.evaluation import run_digital
from photonsim.studies.check.intervals import Average, Estimate
from photonsim.studies.check.metric import Metric, Values
from photonsim.studies.check.results import DieResult
from photonsim.studies.check.visits import Visit, passes_on
from photonsim.studies.workers import Pool

_ROUNDING = 1e-9  # a loss of exactly the tolerance passes


@dataclass(frozen=True)
class Verdict:
    digital: Estimate
    on_chip: Estimate
    loss: Estimate
    dies: list[DieResult]


def digital_scores(model: nn.Module, data: Spool, metric: Metric) -> Values:
    scores = run_digital(model, data, metric).scores
    if not np.isfinite(scores).all():
        raise InputError(
            f"the {metric.name} of the digital model is NaN or infinite, "
            f"first for sample {np.isfinite(scores).argmin()}"
        )
    return scores


def verdict(
    pool: Pool,
    seeds: Sequence[int],
    die: Callable[[int], Die],
    data: Spool,
    digital: Values,
    metric: Metric,
    on_die: Callable[[], None],
) -> Verdict:
    """A seed gives a die and its noise. The last die is run here, for the summary of the model on it."""

    def visit(seed: int) -> Visit:
        return Visit(die(seed), seed)

    def average() -> Average:
        return Average(data.samples, 100 * metric.is_accuracy)

    def score(scores: Average) -> Estimate:
        return scores.estimate().within(0, 100) if metric.is_accuracy else scores.estimate()

    on_chip, losses, results = average(), average(), []
    passes = chain(passes_on(pool, seeds[:-1], visit), passes_on(Pool(pool.shared), seeds[-1:], visit))
    for seed, run in zip(seeds, passes, strict=True):
        scores = run.scores
        on_chip.add(scores)
        losses.add(lost := metric.loss(digital, scores))
        loss = average().add(lost).estimate()
        passed = loss.value <= metric.tolerance * (1 + _ROUNDING)
        results.append(DieResult(seed, on_chip.die_means[-1], loss, passed))
        on_die()
    loss = losses.estimate().within(*metric.loss_limits)
    return Verdict(score(average().add(digital)), score(on_chip), loss, results)
