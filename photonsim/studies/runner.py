"""Running a study."""

import math
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from torch import nn

from photonsim.chip import Chip
from photonsim.fingerprints import digest
from photonsim.kernels.placement import Device, chosen
from photonsim.studies import saved_networks
from photonsim.studies.arms import Arm
from photonsim.studies.data import Dataset
from photonsim.studies.jobs import Job, OnChip, Training, initialized
from photonsim.studies.layer_signals import SIGNALS
from photonsim.studies.results import AnyResult, DataFacts, Metric, Run, StudyResult, assembled
from photonsim.studies.saved_results import keep_result
from photonsim.studies.scheduling import Progress, Resources, complete
from photonsim.studies.schema import Study
from photonsim.studies.store import Store
from photonsim.studies.user_code import beside, is_reference, load_initializer, load_task
from photonsim.studies.worker_checkpoint import from_bytes
from photonsim.studies.workload import Workload
from photonsim.training import History, Lab, Score, Task
from photonsim.training.spending import Spent


def run_study(
    study: Study,
    on_progress: Progress | None = None,
    *,
    folder: str | Path | None = None,
    overwrite: bool = False,
    jobs: int | None = None,
    ray: str | None = None,
    save_every_s: float = 30.0,
    device: Device = "auto",
) -> AnyResult:
    """Train and score every run: for each case or each point of the sweep, if the study has them.

    Args:
        study: the study.
        on_progress: a function of (done, total).
        folder: keeps each run as it ends, with its weights, so that the study can be resumed or extended.
            With no folder, nothing is kept.
        overwrite: lets the study into a folder that holds another one, whose runs it reuses where it can.
        jobs: how many runs go at once. By default, as many as the cores and the work warrant; on a GPU, 1.
        ray: the `HOST:PORT` of a Ray cluster to run on.
        save_every_s: how often a run in progress is saved.
        device: `"cpu"`, `"cuda"` or `"cuda:N"`; `"auto"` takes a GPU if there is one, except with `ray`. Runs
            that were made on one kind of device are not reused on another.

    Returns:
        A `StudyResult`, a `SweepResult` or a `CasesResult`.
    """
    resources, workload = Resources(jobs, ray, save_every_s), Workload(study, chosen(device, ray))
    with ExitStack() as stack:
        if folder is None:
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="photonsim-study-"))
        store = stack.enter_context(workload.store(folder).claimed(overwrite=overwrite))
        return run_workload(workload, store, resources, on_progress)


def run_workload(
    workload: Workload, store: Store, resources: Resources, on_progress: Progress | None = None
) -> AnyResult:
    """Every result is read back from the store, so a resumed study is made just as a fresh one is."""
    complete(workload, store, resources, on_progress)
    metric, results = Metric.of(workload.task), []
    for variant, jobs in zip(workload.variants, workload.runs, strict=True):
        data = workload.data(variant)
        runs = [_stored_run(variant, arm, job, store, metric) for (arm, _), job in jobs.items()]
        runs = [
            _exported(run, job, store, variant, data) for run, job in zip(runs, jobs.values(), strict=True)
        ]
        results.append(StudyResult(variant, DataFacts.of(data), runs, metric=metric))
    return keep_result(assembled(workload.study, results), store.folder)


def initial_model(study: Study, data: Dataset, name: str, seed: int, chip: Chip | None = None) -> nn.Module:
    """The untrained network of a study's runs with this initializer and seed, to be trained on `chip`."""
    folder = Path(study.code_folder)
    task = load_task(beside(study.task, folder)) if is_reference(study.task) else Task.of(study.task)
    init = load_initializer(beside(name, folder)) if is_reference(name) else name
    own, *_ = study.model.examine(data, seed, task)
    return initialized(
        study.model if own is None else own, data, init, study.distribution, seed, chip, study.encoding
    )


def _training(job: Job) -> Training:
    """The job that trained a run's weights."""
    training = job if isinstance(job, Training) else job.after
    assert training is not None
    return training


def _stored_run(study: Study, arm: Arm, job: Job, store: Store, metric: Metric) -> Run:
    record = store.record(job.key) or {"failure": "its file was removed while the study ran"}
    test, train = (Score(*record[part]) if part in record else metric.missing for part in ("test", "train"))
    if "failure" in record:
        return Run(arm, job.seed, False, test, train, History([], {}, False), [], [], record["failure"])
    before, after = (SIGNALS.validate_python(record.get(when, [])) for when in ("initial", "trained"))
    training = _training(job)
    history = History.from_plain(
        (record if training is job else store.record(training.key) or record)["history"]
    )
    if "step" in record and (method := study.method(arm.training)).mode == "in_situ":
        step = Spent(*record["step"]) + Spent(bench_time_s=(method.lab or Lab()).seconds_per_step)
        history = replace(history, spent={n: Spent(*(n * part for part in step)) for n in history.spent})
    rates = {
        section: (store.record(each.key) or {}).get("learning_rate", math.nan)
        for section, each in (("recipe", training), ("pretrain", training.after))
        if each is not None and each.rivals
    }
    return Run(arm, job.seed, "test" not in record, test, train, history, before, after, "", rates)


def _exported(run: Run, job: OnChip, store: Store, study: Study, data: Dataset) -> Run:
    """The run, with its trained network in files of their own."""
    if run.status != "ok":
        return run
    blueprint = None if study.model.factory else study.model.blueprint(data, run.arm.init)
    # Runs that are only priced share a job, and may end at other times.
    name = saved_networks.weights_file(run.arm, run.seed, digest(job.key, run.spent.bench_time_s))
    if not (store.folder / name).exists() and (weights := store.read(_training(job).key, "weights")):
        die = job.chip.fabricate(run.seed).after(run.spent.bench_time_s)
        saved_networks.write_trained(store.folder, name, from_bytes(weights), blueprint, die)
    return replace(
        run, weights=name, factory=saved_networks.factory_of(blueprint) if blueprint else study.model.factory
    )
