"""Timing contenders side by side."""

import platform
import statistics
import time
from dataclasses import dataclass
from pathlib import Path

import torch


def machine():
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    cpu = next(
        (line.split(":")[1].strip() for line in lines if line.startswith("model name")), platform.processor()
    )
    capability = torch.backends.cpu.get_cpu_capability()
    return f"{cpu} ({capability}), {torch.get_num_threads()} thread(s), torch {torch.__version__}"


@dataclass(frozen=True)
class Timer:
    budget_s: float = 2.0  # of one race, after its first round
    cpu_time: bool = False  # of this process, in place of wall time

    def now(self):
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        return time.process_time() if self.cpu_time else time.perf_counter()

    def once(self, run):
        start = self.now()
        run()
        return self.now() - start

    def race(self, contenders):
        """Median seconds of each contender. They take turns, so that the machine's mood is the same for all.

        A quick contender runs several times a turn, or it would always find the cache emptied by the others.
        """
        for run in contenders.values():
            run()
        times, end = {name: [] for name in contenders}, self.now() + self.budget_s
        while True:
            for name, run in contenders.items():
                turn_end = self.now() + self.budget_s / 50
                times[name].append(self.once(run))
                while self.now() < turn_end:
                    times[name].append(self.once(run))
            if self.now() >= end:
                return {name: statistics.median(values) for name, values in times.items()}
