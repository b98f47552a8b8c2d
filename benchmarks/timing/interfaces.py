"""Timing each task once, as a user meets it: in Python and as a command, with glibc's usual heap."""

import os
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from multiprocessing import get_context
from pathlib import Path

import torch

from timing import heap
from timing.sheet import row, table
from timing.tasks import PHOTONSIM, TASKS

_HERE = Path(__file__).parent
_REPEATS = 5  # of a command that has a target


def _prepared(task, size, stack):
    torch.manual_seed(0)
    return task.prepare(size, Path(stack.enter_context(tempfile.TemporaryDirectory())))


def _in_python(task, size, timer):
    """Seconds, and the MiB that the call adds to the process at its peak."""
    with ExitStack() as stack:
        if (call := _prepared(task, size, stack).call) is None:
            return "", ""
        before = heap.restart_peak()
        return timer.once(call), (heap.peak() - before) / 2**20


def _as_command(task, size, timer):
    """Seconds, and the peak MiB of the process."""
    with ExitStack() as stack:
        if (command := _prepared(task, size, stack).command) is None:
            return "", ""
        arguments = [sys.executable, _HERE / "stopwatch.py", *PHOTONSIM, *command(stack)]
        done = subprocess.run(arguments, capture_output=True, text=True, cwd=_HERE.parent, check=True)
    status, wall_s, cpu_s, peak = map(float, done.stdout.split())
    if status and (status != 1 or "Traceback" in done.stderr or "error:" in done.stderr):  # 1 is a verdict
        raise RuntimeError(f"{task.name.format(size)} failed:\n{done.stderr}")
    return cpu_s if timer.cpu_time else wall_s, peak / 2**20


def _measure(number, size, timer):
    task = TASKS[number]
    if size and size == task.usual:  # for its imports and its kernels
        _in_python(task, size, timer)
    in_python, commands = _in_python(task, size, timer), [_as_command(task, size, timer)]
    if task.limit and size == task.usual:
        commands += [_as_command(task, size, timer) for _ in range(_REPEATS - 1)]
    return in_python, statistics.median_low(commands)


def _stay_on_the_cpu():
    os.environ["CUDA_VISIBLE_DEVICES"] = ""


def run(options, scores):
    table("Tasks", ["task"], ["Python, s", "added MiB", "command, s", "peak MiB"])
    os.environ["OMP_NUM_THREADS"] = str(options.threads)
    with ProcessPoolExecutor(1, get_context("spawn"), _stay_on_the_cpu) as fresh:
        for number, task in enumerate(TASKS):
            for size in (task.usual, 10 * task.usual) if task.usual else (None,):
                if options.match in (name := task.name.format(size)):
                    in_python, as_command = fresh.submit(_measure, number, size, options.timer).result()
                    row(name, *in_python, *as_command)
                    if task.limit and size == task.usual:
                        scores.add(task.limit, name, as_command[0])
