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

from photonsim.chip import Chip
from photonsim.errors import InputError
from photonsim.studies.arms import INITIALIZERS, Arm, InitName, Start
from photonsim.studies.data import Dataset, load_data
from photonsim.studies.data.backbone import backbone_features
from photonsim.studies.probe import LayerSignal, probe
from photonsim.studies.results import CasesResult, DataFacts, Run, StudyResult
from photonsim.studies.schema import Study
from photonsim.training import History, deploy, evaluate, train, train_in_situ
from photonsim.training.evaluation import NO_SCORE

PROBE_SAMPLES = 256
MAX_WEIGHTS = 200_000_000
ONE_THREAD_WEIGHTS = 200_000
"""A network smaller than this loses more to threads than it gains."""


Progress = Callable[[int, int], None]
"""Gets the optimizer steps done, and their total."""


def run_study(study: Study, on_progress: Progress | None = None) -> StudyResult:
    """Train and score every run."""
    if study.cases:
        raise InputError(f"study {study.name} has cases, so run it with run_cases")
    return _run_all(study, [study], on_progress)[0]


def run_cases(study: Study, on_progress: Progress | None = None) -> CasesResult:
    """Run the study once for each of its cases."""
    if not study.cases:
        raise InputError(f"study {study.name} has no cases, so run it with run_study")
    results = _run_all(study, [study.of_case(case) for case in study.cases], on_progress)
    return CasesResult(study, {case.name: result for case, result in zip(study.cases, results, strict=True)})


def _run_all(whole: Study, studies: list[Study], on_progress: Progress | None) -> list[StudyResult]:
    data = load_data(whole.data)
    data = data if whole.backbone is None else backbone_features(data, whole.backbone)
    sizes = [_count_weights(study, data) for study in studies]
    trainings = ("ex_situ" in whole.training) + ("in_situ" in whole.training) * len(whole.chips)
    steps = sum(study.recipe.total_steps(len(data.train)) for study in studies)
    total, done = len(whole.inits) * len(whole.seeds) * trainings * steps, count(1)

    def on_step() -> None:
        if on_progress is not None:
            on_progress(next(done), total)

    low, high = map(float, data.train.inputs.aminmax())
    facts = DataFacts(data.name, len(data.train), len(data.test), data.classes, data.input_shape, (low, high))
    results = []
    for study, weights in zip(studies, sizes, strict=True):
        with _threads(1 if weights < ONE_THREAD_WEIGHTS else torch.get_num_threads()):
            runs = [
                run
                for seed, name in product(study.seeds, study.inits)
                for run in _runs_from_one_start(study, data, name, seed, on_step)
            ]
        results.append(StudyResult(study, facts, runs))
    return results


def initial_model(
    study: Study, data: Dataset, name: InitName, seed: int, chip: Chip | None = None
) -> nn.Module:
    """The untrained network of a study's runs with this initializer and seed, to be trained on `chip`."""
    initializer = INITIALIZERS[name]
    with torch.random.fork_rng():
        model = study.model.build(initializer.activation, data)
    # Hashed, so that the weights share no random numbers with the order of the batches.
    generator = torch.Generator().manual_seed(int(np.random.SeedSequence(seed).generate_state(1)[0]))
    initializer.rule(model, Start(data.train, study.distribution, generator, chip))
    return model


def _runs_from_one_start(
    study: Study, data: Dataset, name: InitName, seed: int, on_step: Callable[[], None]
) -> Iterator[Run]:
    """Every chip and training mode. Ex situ, one digital training serves all the chips."""
    batch = data.train.draw(PROBE_SAMPLES, seed)

    def scored(arm: Arm, sim: nn.Module | None, history: History, initial: list[LayerSignal]) -> Run:
        if sim is not None and not history.diverged:
            test = evaluate(sim, data.test)
            if math.isfinite(test.loss):
                fit = evaluate(sim, data.train)
                return Run(arm, seed, False, test, fit, history, initial, probe(sim, batch))
        return Run(arm, seed, True, NO_SCORE, NO_SCORE, history, initial, [])

    def probed(model: nn.Module, chip: Chip) -> list[LayerSignal]:
        return probe(deploy(model, chip, data.train, seed=seed), batch)

    if "ex_situ" in study.training:
        model = initial_model(study, data, name, seed)
        digital = deepcopy(model).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        history = train(digital, data.train, study.recipe, seed=seed, test=data.test, on_step=on_step)
        digital.to(memory_format=torch.contiguous_format)
        for chip in study.chips:
            sim = None if history.diverged else deploy(digital, chip, data.train, seed=seed)
            yield scored(Arm(name, chip.name, "ex_situ"), sim, history, probed(model, chip))
    if "in_situ" in study.training:
        for chip in study.chips:
            model = initial_model(study, data, name, seed, chip)
            sim, history = train_in_situ(
                model, chip, data.train, study.recipe, seed=seed, test=data.test, on_step=on_step
            )
            yield scored(Arm(name, chip.name, "in_situ"), sim, history, probed(model, chip))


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
