"""Running a study.

Arms are paired: a seed gives each of them the same random numbers for its weights, the same
batches, the same dropout masks and, on each chip, the same die.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from itertools import count, product

import numpy as np
import torch
from torch import nn

from photonsim.errors import InputError
from photonsim.studies.arms import INITIALIZERS, Arm, InitName
from photonsim.studies.data import Dataset, load_data
from photonsim.studies.probe import LayerSignal, probe
from photonsim.studies.results import DataFacts, Run, StudyResult
from photonsim.studies.schema import Study
from photonsim.training import History, deploy, evaluate, train, train_in_situ
from photonsim.training.evaluation import NO_SCORE

PROBE_SAMPLES = 256
MAX_WEIGHTS = 200_000_000
ONE_THREAD_WEIGHTS = 200_000
"""A network smaller than this loses more to threads than it gains."""


def run_study(study: Study, on_progress: Callable[[int, int], None] | None = None) -> StudyResult:
    """Train and score every run. `on_progress` gets the optimizer steps done, and their total."""
    data = load_data(study.data)
    weights = _count_weights(study, data)
    trainings = ("ex_situ" in study.training) + ("in_situ" in study.training) * len(study.chips)
    total = len(study.inits) * len(study.seeds) * trainings * study.recipe.total_steps(len(data.train))
    done = count(1)

    def on_step() -> None:
        if on_progress is not None:
            on_progress(next(done), total)

    with _threads(1 if weights < ONE_THREAD_WEIGHTS else torch.get_num_threads()):
        runs = [
            run
            for seed, name in product(study.seeds, study.inits)
            for run in _runs_from_one_start(study, data, name, seed, on_step)
        ]
    low, high = map(float, data.train.inputs.aminmax())
    facts = DataFacts(data.name, len(data.train), len(data.test), data.classes, data.input_shape, (low, high))
    return StudyResult(study, facts, runs)


def initial_model(study: Study, data: Dataset, name: InitName, seed: int) -> nn.Module:
    """The untrained network of a study's runs with this initializer and seed."""
    initializer = INITIALIZERS[name]
    with torch.random.fork_rng():
        model = study.model.build(initializer.activation, data)
    # Hashed, so that the weights share no random numbers with the order of the batches.
    generator = torch.Generator().manual_seed(int(np.random.SeedSequence(seed).generate_state(1)[0]))
    return initializer.rule(model, distribution=study.distribution, generator=generator)


def _runs_from_one_start(
    study: Study, data: Dataset, name: InitName, seed: int, on_step: Callable[[], None]
) -> Iterator[Run]:
    """Every chip and training mode. Ex situ, one digital training serves all the chips."""
    model = initial_model(study, data, name, seed)
    batch = data.train.draw(PROBE_SAMPLES, seed)

    def scored(arm: Arm, sim: nn.Module | None, history: History, initial: list[LayerSignal]) -> Run:
        if sim is not None and not history.diverged:
            test = evaluate(sim, data.test)
            if math.isfinite(test.loss):
                fit = evaluate(sim, data.train)
                return Run(arm, seed, False, test, fit, history, initial, probe(sim, batch))
        return Run(arm, seed, True, NO_SCORE, NO_SCORE, history, initial, [])

    initial = {chip: probe(deploy(model, chip, data.train, seed=seed), batch) for chip in study.chips}
    if "ex_situ" in study.training:
        digital = deepcopy(model)
        history = train(digital, data.train, study.recipe, seed=seed, test=data.test, on_step=on_step)
        for chip in study.chips:
            sim = None if history.diverged else deploy(digital, chip, data.train, seed=seed)
            yield scored(Arm(name, chip.name, "ex_situ"), sim, history, initial[chip])
    if "in_situ" in study.training:
        for chip in study.chips:
            sim, history = train_in_situ(
                model, chip, data.train, study.recipe, seed=seed, test=data.test, on_step=on_step
            )
            yield scored(Arm(name, chip.name, "in_situ"), sim, history, initial[chip])


def _count_weights(study: Study, data: Dataset) -> int:
    """Refuses, before anything is allocated, a model that does not suit the data or is too large."""
    try:
        with torch.device("meta"):
            weights = sum(weight.numel() for weight in study.model.build("relu", data).parameters())
        if weights > MAX_WEIGHTS:
            raise InputError(f"it has {weights:,} weights, and the limit is {MAX_WEIGHTS:,}")
    except InputError as error:
        raise InputError(f"study {study.name}, on {data.name}: model: {error}") from None
    return weights


@contextmanager
def _threads(threads: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        yield
    finally:
        torch.set_num_threads(before)
