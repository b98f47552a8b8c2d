"""One piece of a study's work, as a worker does it: training digitally or on a chip, or scoring on one.

Arms are paired: a seed gives each of them the same random numbers for its weights, the same
batches, the same dropout masks and, on each chip, the same die.
"""

import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import astuple, dataclass, fields
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import nn

from photonsim.chip import Chip
from photonsim.config import Spec
from photonsim.errors import InputError
from photonsim.fingerprints import computing_code, digest
from photonsim.init import Distribution
from photonsim.kernels.placement import CPU, device_of, full_precision
from photonsim.nn import MZM
from photonsim.nn.encoding.choice import SCHEMES, Scheme
from photonsim.nn.modulated import FusedMZM
from photonsim.nn.tally import ClippingWarning
from photonsim.studies.architecture import Architecture
from photonsim.studies.arms import AWARENESS, IN_SITU_RULES, INITIALIZERS, Start, is_in_situ, own_initializer
from photonsim.studies.data import Dataset
from photonsim.studies.layer_signals import SIGNALS, layer_signals
from photonsim.studies.user_code import OwnCode
from photonsim.studies.worker_checkpoint import WorkerCheckpoint, from_bytes, to_bytes
from photonsim.training import Diverged, History, Lab, Recipe, Task, deploy, evaluate, train
from photonsim.training.in_situ import InSitu
from photonsim.training.methods import LossOf
from photonsim.training.modes import put_in_situ, train_ex_situ, train_in_situ
from photonsim.training.spending import Spent
from photonsim.training.user_code import seeded
from photonsim.workers import Send

SIGNAL_SAMPLES = 256

Record = dict[str, Any]
Kind = TypeVar("Kind", bound="Job")


class Shared(NamedTuple):
    """What is sent to each worker once, by its hash."""

    data: dict[str, Dataset]
    models: dict[str, Architecture | nn.Module]
    code: OwnCode

    def task(self, name: str) -> Task:
        return Task.of(self.code.get(name, name))


@dataclass(frozen=True, kw_only=True)
class Job:
    """A network and its data. What is done with them is up to the three kinds of job below.

    Its task, initializer, mode and optimizer are each a built-in name, or a key of `Shared.code`.
    """

    data: str
    model: str
    weights: int
    samples: int
    task: str
    init: str
    distribution: Distribution
    seed: int
    threads: int
    device: torch.device = CPU
    """Its type is part of the key: a GPU rounds otherwise, and draws other dropout masks."""
    after: "DigitalTraining | None" = None
    """The training whose weights it starts from. Without one, it starts from its initializer."""

    @cached_property
    def key(self) -> str:
        def plain(value: object) -> object:
            if isinstance(value, Spec):
                return value.figures if isinstance(value, Chip) else value.model_dump(mode="json")
            if isinstance(value, torch.device):
                return value.type
            if isinstance(value, tuple):
                return [*map(plain, value)]
            return value.key if isinstance(value, Job) else value

        return digest(
            computing_code(),
            type(self).__name__,
            [plain(getattr(self, field.name)) for field in fields(self)],
        )

    @property
    def needs(self) -> "tuple[Job, ...]":
        """The jobs that must be done first."""
        return () if self.after is None else (self.after,)

    @property
    def steps(self) -> int:
        return 0

    def as_kind(self, kind: type[Kind], **more: Any) -> Kind:
        """A job of another kind, on the same network and data."""
        return kind(**{field.name: getattr(self, field.name) for field in fields(Job)} | more)


@dataclass(frozen=True, kw_only=True)
class Training(Job):
    recipe: Recipe
    rivals: "tuple[Training, ...]" = ()
    """Trials of the recipe's rates. Of those that survive, it takes the one in place `rank`, from 0."""
    rank: int = 0
    trial: bool = False
    """Whether only the end of its learning curve is wanted."""

    @property
    def needs(self) -> tuple[Job, ...]:
        return (*super().needs, *self.rivals)

    @property
    def steps(self) -> int:
        return self.recipe.total_steps(self.samples)


@dataclass(frozen=True, kw_only=True)
class OnChip(Job):
    chip: Chip
    encoding: Scheme


@dataclass(frozen=True, kw_only=True)
class DigitalTraining(Training):
    """Leaves weights for later jobs. One serves every chip."""


@dataclass(frozen=True, kw_only=True)
class ChipScoring(OnChip):
    """Puts the weights of a digital training on a chip, and scores them.

    On a flawless chip it also stands for training in situ, which would learn the same weights.
    """


@dataclass(frozen=True, kw_only=True)
class ChipTraining(Training, OnChip):
    """Trains with a chip or a simulation of it, and scores the result on that chip."""

    mode: str
    lab: Lab | None
    angles: bool


class Order(NamedTuple):
    job: Job
    start: bytes | None
    """The weights that `job.after` left: none if it diverged."""
    learning_rate: float | None
    checkpoint: bytes | None
    save_every_s: float


def initialized(
    model: Architecture | nn.Module,
    data: Dataset,
    init: str | Callable[..., object],
    distribution: Distribution,
    seed: int,
    chip: Chip | None,
    encoding: Scheme,
) -> nn.Module:
    """An untrained network, to be trained on `chip`. A user's model is copied."""
    rule = INITIALIZERS[init].rule if isinstance(init, str) else partial(own_initializer, init)
    # Hashed, so that the weights share no random numbers with the order of the batches.
    generator = torch.Generator().manual_seed(int(np.random.SeedSequence(seed).generate_state(1)[0]))
    with seeded("model", seed):
        network = (
            model.blueprint(data, str(init)).build() if isinstance(model, Architecture) else deepcopy(model)
        )
        rule(network, Start(data.train, distribution, generator, chip, encoding))
    return network


def carry_out(shared: Shared, order: Order, send: Send) -> tuple[Record, bytes | None]:
    """What to store about the job, and the weights that it trained."""
    job, data, task = order.job, shared.data[order.job.data], shared.task(order.job.task)
    trial = isinstance(job, Training) and job.trial
    has_signals = isinstance(shared.models[job.model], Architecture) and not trial

    def signals(sim: nn.Module) -> Any:
        batch = data.train.draw(SIGNAL_SAMPLES, job.seed)
        return SIGNALS.dump_python(layer_signals(sim, batch, task), mode="json")

    with torch_threads(job.threads), seeded("job", job.seed, device=job.device), full_precision(job.device):
        model = _untrained(shared, job).to(job.device)  # made on the host, so that it starts alike anywhere
        record: Record = {"learning_rate": order.learning_rate}
        if isinstance(job, OnChip) and has_signals:
            record["initial"] = signals(sim := _deployed(model, job, data))
            if isinstance(job, ChipScoring) and job.after is not None and is_flawless(job.chip):
                record["step"] = _price_of_a_step(sim, data, job.after.recipe.batch_size, task)
        if job.after is not None:
            if order.start is None:
                return record | {"history": History([], {}, True).plain()}, None
            model.load_state_dict(from_bytes(order.start))
        with warnings.catch_warnings(action="ignore", category=ClippingWarning):  # training moves the ranges
            trained, history = _trained(model, shared, order, send)
        record["history"] = history.plain()
        if trained is None or history.diverged or trial:
            return record, None
        if isinstance(job, OnChip):
            if not math.isfinite((test := evaluate(trained, data.test, task=task)).loss + test.metric):
                return record, None
            if not task.limits[0] <= test.metric <= task.limits[1]:
                raise InputError(
                    f"the task's {task.name} is {test.metric:g}, outside its limits {task.limits}"
                )
            record |= {"test": astuple(test), "train": astuple(evaluate(trained, data.train, task=task))}
            record["trained"] = signals(trained) if has_signals else []
        return record, to_bytes(trained.state_dict()) if isinstance(job, Training) else None


def _untrained(shared: Shared, job: Job) -> nn.Module:
    """Only a network whose first training is in situ is initialized for its chip."""
    in_situ = isinstance(job, ChipTraining) and job.after is None and is_in_situ(job.mode)
    chip, encoding = (job.chip, job.encoding) if in_situ and isinstance(job, OnChip) else (None, SCHEMES[0])
    init = shared.code.get(job.init, job.init)
    model, data = shared.models[job.model], shared.data[job.data]
    return initialized(model, data, init, job.distribution, job.seed, chip, encoding)


def _deployed(model: nn.Module, job: OnChip, data: Dataset) -> nn.Module:
    return deploy(model, job.chip, data.train, seed=job.seed, encoding=job.encoding)


def is_flawless(chip: Chip) -> bool:
    return not chip.impairments and chip.fabricate(0).flawless


def _price_of_a_step(sim: nn.Module, data: Dataset, batch_size: int, task: Task) -> Spent:
    """In situ. On a flawless chip, every step of a built-in network costs the same."""
    method = InSitu(sim.train(), "twin", Lab(), seed=0)
    method.gradients(1, LossOf(data.train.draw(batch_size, 0).to(device_of(sim)), task, float, first=False))
    return method.spent()


def _trained(model: nn.Module, shared: Shared, order: Order, send: Send) -> tuple[nn.Module | None, History]:
    job, data = order.job, shared.data[order.job.data]
    if isinstance(job, ChipScoring):
        return _deployed(model, job, data), History([], {}, False)
    assert isinstance(job, Training)
    optimizer = shared.code.get(str(job.recipe.optimizer), job.recipe.optimizer)
    recipe = job.recipe.model_copy(update={"optimizer": optimizer, "learning_rate": order.learning_rate})
    checkpoint = WorkerCheckpoint(order.checkpoint, order.save_every_s, send)
    options: dict[str, Any] = {
        "task": shared.task(job.task),
        "seed": job.seed,
        "test": data.test,
        "on_step": checkpoint.step,
        "checkpoint": checkpoint,
    }
    if not isinstance(job, ChipTraining):
        if isinstance(shared.models[job.model], Architecture):
            model = _quickened(model)
        return model, train(model, data.train, recipe, **options)
    arguments = model, job.chip, data.train, recipe
    if is_in_situ(job.mode):
        how: dict[str, Any] = {"rule": IN_SITU_RULES.get(job.mode) or shared.code[job.mode], "lab": job.lab}
        if job.trial:  # whose network is not kept, and needs no final ranges
            method = put_in_situ(*arguments[:3], seed=job.seed, encoding=job.encoding, **how)
            return None, train(method.model, data.train, recipe, method=method, **options)
        options |= how | {"angles": job.angles, "encoding": job.encoding}
        return train_in_situ(*arguments, **options)
    options |= {"angles": job.angles, "encoding": job.encoding}
    try:
        return train_ex_situ(*arguments, aware=AWARENESS[job.mode], **options)
    except Diverged as error:
        return None, error.history


def _quickened(model: nn.Module) -> nn.Module:
    """A built-in network that trains faster digitally. A user's `view` could fail on channels-last images."""
    for module in model.modules():
        for name in [name for name, child in module.named_children() if type(child) is MZM]:
            setattr(module, name, FusedMZM())
    return model.to(memory_format=torch.channels_last)  # type: ignore[call-overload,no-any-return]


@contextmanager
def torch_threads(threads: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        yield
    finally:
        torch.set_num_threads(before)
