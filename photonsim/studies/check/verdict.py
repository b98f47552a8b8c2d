"""The verdict: every die on every sample."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from torch import nn

from photonsim.chip.die import Die
from photonsim.errors import InputError
from photonsim.studies.check.batches import Spool
from photonsim.studies.check.evaluation import run_die, run_digital
from photonsim.studies.check.intervals import Average, Estimate
from photonsim.studies.check.metric import Metric, Values
from photonsim.studies.check.results import DieResult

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
    sim: nn.Module,
    dies: Iterable[tuple[int, Die]],
    data: Spool,
    digital: Values,
    metric: Metric,
    on_die: Callable[[], None],
) -> Verdict:
    """`dies` come with the seeds of their noise, and are held one at a time."""

    def average() -> Average:
        return Average(data.samples, 100 * metric.is_accuracy)

    def score(scores: Average) -> Estimate:
        return scores.estimate().within(0, 100) if metric.is_accuracy else scores.estimate()

    on_chip, losses, results = average(), average(), []
    for seed, die in dies:
        scores = run_die(sim, die, seed, data, metric).scores
        on_chip.add(scores)
        losses.add(lost := metric.loss(digital, scores))
        loss = average().add(lost).estimate()
        passed = loss.value <= metric.tolerance * (1 + _ROUNDING)
        results.append(DieResult(seed, on_chip.die_means[-1], loss, passed))
        on_die()
    return Verdict(score(average().add(digital)), score(on_chip), losses.estimate(), results)
