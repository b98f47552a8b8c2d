"""Whole tasks, through Python and through the command line."""

import subprocess
import sys
from collections.abc import Callable
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
import yaml
from safetensors.torch import save_file

import photonsim as ps
from photonsim.devices import ring
from timing.networks import inference
from timing.sheet import Target

PHOTONSIM = [sys.executable, "-m", "photonsim"]


class Ways(NamedTuple):
    call: Callable | None
    command: Callable | None = None  # gives the arguments of `photonsim`, within an ExitStack


def small_mlp():
    return ps.models.mlp([784, 128, 10])


def _compile(chip, inputs, _):
    model, batch = torch.nn.Linear(inputs, 1000), torch.rand(64, inputs)
    return Ways(partial(ps.compile, model, ps.Chip.load(chip), batch))


def _program(chip, inputs, folder):
    """From new weights to the first output."""
    sim = _compile(chip, inputs, folder).call()
    return Ways(inference(sim, torch.rand(1, inputs)))


def _operating_point(depth, _):
    return Ways(partial(ps.init.operating_point_, ps.models.mlp([128] * (depth + 1)), torch.rand(256, 128)))


def _wisard(samples, _):
    features, labels = torch.rand(samples, 2048), torch.arange(samples) % 10
    return Ways(partial(ps.init.wisard_, torch.nn.Linear(2048, 10), features, labels))


def check(dies, samples, folder):
    model, inputs, labels = small_mlp(), torch.rand(samples, 784), torch.arange(samples) % 10
    data, weights = folder / "data.npz", folder / "weights.safetensors"
    np.savez(data, x_train=inputs[:256], y_train=labels[:256], x_test=inputs, y_test=labels)
    save_file(model.state_dict(), weights)
    batches = list(zip(inputs.split(256), labels.split(256), strict=True))
    plan = {"dies": dies, "paired_dies": 2, "jobs": 1, "device": "cpu"}
    options = [f"--{name.replace('_', '-')}={value}" for name, value in plan.items()]
    command = ["check", "timing.tasks:small_mlp", "--weights", weights, "--chip", "bank16", "--data", data]
    return Ways(
        partial(ps.check, model, ps.Chip.load("bank16"), batches, ranges=inputs[:256], **plan),
        lambda _: [*command, *options, "--out", folder / "check"],
    )


def _fit(points, folder):
    """A simulated sweep of both ports of a ring, over three resonances."""
    bank, nm = ps.Chip.load("mrr16").bank, np.linspace(1525, 1575, points)
    half_turn = np.exp(1j * np.pi * (1550 / nm - 1) * 1550 / (bank.fsr_ghz * bank.nm_per_ghz))
    ports = np.abs(ring.fields(half_turn=half_turn, coupling=bank.coupling, amplitude=bank.amplitude))
    dbm = 20 * np.log10(ports) - 12 + np.random.default_rng(0).normal(0, 0.04, ports.shape)
    file, header = folder / "ring.csv", "wavelength (nm),through (dBm),drop (dBm)"
    np.savetxt(file, np.column_stack([nm, *dbm]), "%.6f", ",", header=header, comments="")
    return Ways(partial(ps.fit, "ring", file), lambda _: ["fit", "ring", file, "--json"])


@contextmanager
def _served(*chip):
    command = [*PHOTONSIM, "serve", *chip, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.terminate()


def _calibrate(preset, cores, folder):
    chip, named = ps.Chip.load(preset, {"cores": cores}), ["--chip", preset, "--set", f"cores={cores}"]
    out = ["--out", folder / "twin.safetensors"]
    return Ways(
        partial(ps.calibrate, ps.SimulatedBench(chip.fabricate(0)), chip),
        lambda stack: ["calibrate", "--bench", stack.enter_context(_served(*named)), *named, *out],
    )


def _study(seeds, folder):
    fields = {
        "data": "digits",
        "model": {"kind": "mlp", "hidden": [64, 64]},
        "recipe": {"steps": 100, "batch_size": 64},
        "inits": ["variance_preserving"],
        "training": ["ex_situ", "in_situ"],
        "chips": ["bank16"],
        "seeds": list(range(seeds)),
    }
    (file := folder / "small.yaml").write_text(yaml.safe_dump(fields))
    return Ways(
        partial(ps.studies.run_study, ps.studies.Study.load(file), jobs=1),
        lambda _: ["compare", file, "--jobs", "1", "--out", folder / "study"],
    )


class Task(NamedTuple):
    name: str  # with a place for the size
    usual: int | None
    prepare: Callable  # from the size and an empty folder, to its ways
    limit: Target | None = None  # on the command, at the usual size


def _command(*arguments):
    return lambda *_: Ways(None, lambda _: list(arguments))


TASKS = [
    Task("`--help`", None, _command("--help"), Target("Time of `--help`", 0.3, unit=" s")),
    Task("`chips mrr16`", None, _command("chips", "mrr16")),
    Task("fit, a ring of {:,} points", 20_000, _fit, Target("Time of `fit`", 2, unit=" s")),
    Task("compile, 1,000×{:,} on bank16", 1000, partial(_compile, "bank16")),
    Task("programming, 1,000×{:,} on bank16", 1000, partial(_program, "bank16")),
    Task("programming, 1,000×{:,} on mrr16", 1000, partial(_program, "mrr16")),
    Task("`operating_point_`, {} layers of 128", 5, _operating_point),
    Task("`wisard_`, {:,} samples of 2,048 features", 1000, _wisard),
    Task("check, 4 dies, {:,} samples", 2000, partial(check, 4)),
    Task("calibrate, mrr4 with {} core(s)", 1, partial(_calibrate, "mrr4")),
    Task("calibrate, mrr16", None, lambda _, folder: _calibrate("mrr16", 1, folder)._replace(command=None)),
    Task("a study of 2 runs for each of {} seed(s)", 1, _study),
]
