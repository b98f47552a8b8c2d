"""The time and memory of every feature, as Markdown tables, and each target as met or missed. Linux only.

photonsim runs with all of a chip's impairments on, beside plain PyTorch and aihwkit-lightning.
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from multiprocessing import get_context

import torch
from harness import Timer, machine
from timing import growth, heap, interfaces, networks
from timing.cases import SECTIONS
from timing.sheet import Scores

_OTHERS = {"tasks": interfaces.run, "growth": growth.run}


def _options():
    names = [*SECTIONS, *_OTHERS]
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("sections", nargs="*", help=f"any of {', '.join(names)}; by default, all that this machine can run")
    add("--match", default="", metavar="TEXT", help="only the cases whose name holds this, such as 'MLP on'")
    add("--threads", type=int, default=1)
    add("--seconds", type=float, default=1.0, help="spent on each row after a first round; at least a round")
    add("--longest", type=float, default=8, metavar="SECONDS", help="skip the peer where a call takes longer")
    add("--usual", action="store_true", help="leave out the networks' tenfold batches")
    add("--no-memory", action="store_true", help="leave out the networks' memory")
    add("--cpu-time", action="store_true", help="in place of wall time, on a busy machine and one thread")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(names):
        parser.error(f"no such section: {', '.join(unknown)}")
    if not torch.cuda.is_available():
        if "gpu" in options.sections:
            parser.error("the section gpu needs a CUDA device")
        names.remove("gpu")
    options.sections, options.timer = options.sections or names, Timer(options.seconds, options.cpu_time)
    return options


def main():
    options, scores = _options(), Scores()
    torch.set_num_threads(options.threads)
    heap.keep_freed_memory()
    gpu = f"; {torch.cuda.get_device_name()}" if "gpu" in options.sections else ""
    print(f"{machine()}{gpu}.{' CPU time.' if options.cpu_time else ''}", flush=True)
    meter = ProcessPoolExecutor(1, get_context("spawn"), networks.start_meter)
    with nullcontext() if options.no_memory else meter as options.meter:
        for name in options.sections:
            if name in SECTIONS:
                networks.run(*SECTIONS[name], options, scores)
            else:
                _OTHERS[name](options, scores)
    scores.print()


if __name__ == "__main__":
    main()
