"""A study as jobs. A job's key is a hash of all that decides its result, and of nothing else."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any, TypeVar

import torch

from photonsim.chip import Chip
from photonsim.chip.self_heating import check_stable
from photonsim.errors import InputError
from photonsim.fingerprints import digest
from photonsim.kernels.placement import CPU
from photonsim.studies import tuning, user_code
from photonsim.studies.architecture import Architecture
from photonsim.studies.arms import AWARENESS, INITIALIZERS, Arm
from photonsim.studies.data import Dataset, load_data
from photonsim.studies.data.backbone import backbone_features
from photonsim.studies.jobs import (
    ChipScoring,
    ChipTraining,
    DigitalTraining,
    Job,
    OnChip,
    Shared,
    Training,
    is_flawless,
    torch_threads,
)
from photonsim.studies.schema import Method, Study
from photonsim.studies.store import Store
from photonsim.studies.sweep import points
from photonsim.training import Lab, Recipe
from photonsim.training.user_code import load_function

Kind = TypeVar("Kind", bound=Training)


class Workload:
    """Making one reads the data and loads the user's code, so bad input shows before any training."""

    def __init__(self, study: Study, device: torch.device = CPU) -> None:
        self.study, self.device, self.shared = study, device, Shared({}, {}, user_code.OwnCode())
        self.variants = [study.of_case(case) for case in study.cases] or points(study)
        """The study for each case or each point of the sweep."""
        self._data, self._model, self._code = cache(self._load), cache(self._examine), cache(self._import)
        self._validation = cache(lambda data: self._share(tuning.for_validation(self.shared.data[data])))
        self._task = self._code("task", study.task, user_code.load_task)
        self.task = self.shared.task(self._task)
        with torch_threads(study.threads):
            self.runs = [dict(self._runs(variant)) for variant in self.variants]
        """For each variant, the last job of each arm and seed."""

    @property
    def keys(self) -> list[str]:
        return [job.key for runs in self.runs for job in runs.values()]

    def store(self, folder: str | Path) -> Store:
        return Store(Path(folder), digest(self.study.model_dump_json()), self.keys)

    def data(self, variant: Study) -> Dataset:
        return self.shared.data[self._data(variant.data)]

    def _import(self, field: str, name: str, loader: Callable[[str], object]) -> str:
        return self.shared.code.add(
            f"study {self.study.name}: {field}", name, Path(self.study.code_folder), loader
        )

    def _load(self, source: str) -> str:
        data = load_data(source, self.task)
        return self._share(
            data if self.study.backbone is None else backbone_features(data, self.study.backbone)
        )

    def _share(self, data: Dataset) -> str:
        key = digest([part.tensors for part in (data.train, data.test)])
        self.shared.data.setdefault(key, data)
        return key

    def _examine(self, model: Architecture, data: str, seed: int) -> tuple[str, int]:
        try:
            built, key, weights = model.examine(self.shared.data[data], seed, self.task)
        except InputError as error:
            name = self.shared.data[data].name
            raise InputError(f"study {self.study.name}, on {name}: model: {error}") from None
        self.shared.models.setdefault(key, model if built is None else built)
        return key, weights

    def _runs(self, study: Study) -> Iterator[tuple[tuple[Arm, int], OnChip]]:
        for chip in study.chips:
            check_stable(chip)
        data = self._data(study.data)
        if not self.shared.data[data].classes and (
            wisard := [n for n in study.inits if n in ("wisard", "wisard_paper")]
        ):
            raise InputError(f"study {study.name}: inits: {wisard[0]} needs a class for each sample")
        for seed, init, name, chip in product(study.seeds, study.inits, study.training, study.chips):
            method = study.method(name)
            assert method.mode is not None and method.recipe is not None
            model, weights = self._model(study.model, data, seed)
            job = Job(
                data=data,
                model=model,
                weights=weights,
                samples=len(self.shared.data[data].train),
                task=self._task,
                init=self._code("inits", init, user_code.load_initializer),
                distribution=study.distribution,
                seed=seed,
                threads=study.threads,
                device=self.device,
            )
            if method.pretrain is not None:
                job = replace(job, after=self._training(study, job, DigitalTraining, method.pretrain))
            on_chip: dict[str, Any] = {"chip": chip, "encoding": study.encoding}
            run: OnChip
            if not study.angles and (method.mode == "ex_situ" or _only_priced(study, method, init, chip)):
                digital = self._training(study, job, DigitalTraining, method.recipe)
                run = job.as_kind(ChipScoring, after=digital, **on_chip)
            else:
                mode = self._code("training", method.mode, user_code.load_rule)
                on_chip |= {"mode": mode, "lab": method.lab, "angles": study.angles}
                run = self._training(study, job, ChipTraining, method.recipe, **on_chip)
            yield (Arm(init, chip.name, name), seed), run

    def _training(self, study: Study, base: Job, kind: type[Kind], recipe: Recipe, **more: Any) -> Kind:
        """A training by this recipe, with the trials that choose among its rates if it has several."""
        optimizer = self._code("optimizer", recipe.optimizer, load_function)
        job = base.as_kind(
            kind, recipe=(recipe := recipe.model_copy(update={"optimizer": optimizer})), **more
        )
        if len(recipe.rates) == 1:
            return job
        tried: Training = job
        if isinstance(tried, ChipTraining):
            digital = _is_digital(tried.mode, tried.lab, tried.chip)
            tried = job.as_kind(DigitalTraining, recipe=recipe) if digital else replace(tried, angles=False)
        rivals: tuple[Training, ...] = ()
        for steps, seed in tuning.rounds(len(recipe.rates), job.steps):
            trial = replace(self._on_validation(study, tried, seed), trial=True, rivals=rivals)
            length = {"steps": steps, "epochs": None, "checkpoints": 1}
            rates = [recipe.rates] * len(recipe.rates) if rivals else recipe.rates
            rivals = tuple(
                replace(
                    trial,
                    rank=rank * bool(rivals),
                    recipe=recipe.model_copy(update={**length, "learning_rate": rate}),
                )
                for rank, rate in enumerate(rates)
            )
        return replace(job, rivals=rivals)

    def _on_validation(self, study: Study, job: Kind, seed: int) -> Kind:
        """The same work, its pretraining too, with no sight of the test set or of the validation samples."""
        data = self._validation(job.data)
        return replace(
            job,
            data=data,
            model=self._model(study.model, data, seed)[0],
            samples=len(self.shared.data[data].train),
            seed=seed,
            after=job.after and self._on_validation(study, job.after, seed),
        )


def _is_digital(mode: str | None, lab: Lab | None, chip: Chip) -> bool:
    """Whether its weights learn just as they would with no chip, so that the same trials serve both."""
    if mode not in ("in_situ", *AWARENESS) or (lab and lab.recalibrate_every):
        return False
    return mode == "ex_situ" or is_flawless(chip)


def _only_priced(study: Study, method: Method, init: str, chip: Chip) -> bool:
    """Whether a run in situ is the digital one with a price on each step. A user's code could tell the two
    apart, or take other steps."""
    built_in = study.model.kind != "own" and init in INITIALIZERS
    return built_in and method.mode == "in_situ" and _is_digital(method.mode, method.lab, chip)
