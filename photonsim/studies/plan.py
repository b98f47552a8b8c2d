"""A study as jobs. A job's key is a hash of all that decides its result, and of nothing else."""

from dataclasses import replace
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import torch

from photonsim.errors import InputError
from photonsim.kernels.placement import CPU
from photonsim.studies.architecture import Architecture
from photonsim.studies.arms import Arm
from photonsim.studies.data import Dataset, load_data
from photonsim.studies.data.backbone import backbone_features
from photonsim.studies.fingerprints import digest
from photonsim.studies.jobs import Job, Shared, torch_threads
from photonsim.studies.schema import Study
from photonsim.studies.store import Store
from photonsim.studies.sweep import points


class Plan:
    """Making one reads the data and builds the user's model, so bad input shows before any training."""

    def __init__(self, study: Study, device: torch.device = CPU) -> None:
        self.study, self.device, self.shared = study, device, Shared({}, {})
        self.variants = [study.of_case(case) for case in study.cases] or points(study)
        """The study for each case or each point of the sweep."""
        self._data, self._model = cache(self._load), cache(self._examine)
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

    def _load(self, source: str) -> str:
        data = load_data(source)
        if self.study.backbone is not None:
            data = backbone_features(data, self.study.backbone)
        key = digest([(part.inputs, part.labels) for part in (data.train, data.test)])
        self.shared.data.setdefault(key, data)
        return key

    def _examine(self, model: Architecture, source: str, seed: int) -> tuple[str, int]:
        data = self.shared.data[self._data(source)]
        try:
            built, key, weights = model.examine(data, seed)
        except InputError as error:
            raise InputError(f"study {self.study.name}, on {data.name}: model: {error}") from None
        self.shared.models.setdefault(key, model if built is None else built)
        return key, weights

    def _runs(self, study: Study) -> list[tuple[tuple[Arm, int], Job]]:
        runs, data = [], self._data(study.data)
        samples = len(self.shared.data[data].train)
        for seed, init, name, chip in product(study.seeds, study.inits, study.training, study.chips):
            model, weights = self._model(study.model, study.data, seed)
            method, job = study.method(name), None
            assert method.mode is not None
            start: dict[str, Any] = {"data": data, "model": model, "init": init, "seed": seed}
            start |= {"distribution": study.distribution, "threads": study.threads}
            digital = Job(**start, weights=weights, samples=samples, device=self.device)
            if method.pretrain is not None:
                job = replace(digital, recipe=method.pretrain)
            if method.mode == "ex_situ" and not study.angles:  # one digital training serves every chip
                job = replace(digital, chip=chip, after=replace(digital, recipe=method.recipe, after=job))
            else:
                job = replace(digital, chip=chip, after=job, mode=method.mode, recipe=method.recipe)
                job = replace(job, lab=method.lab, angles=study.angles)
            runs.append(((Arm(init, chip.name, name), seed), job))
        return runs
