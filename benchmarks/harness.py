"""Timing contenders side by side, and setting up the peer simulator."""

import copy
import platform
import statistics
import time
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


def race(contenders, rounds):
    """Median seconds of each contender. They take turns, so that the machine's mood is the same for all."""
    times = {name: [] for name in contenders}
    for _ in range(rounds + 2):
        for name, run in contenders.items():
            start = time.perf_counter()
            run()
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(values[2:]) for name, values in times.items()}


def peer(model, tile, inputs):
    """`model` in aihwkit-lightning, with 8-bit converters and output noise on every tile."""
    from aihwkit_lightning.nn.conversion import convert_to_analog
    from aihwkit_lightning.simulator.configs import TorchInferenceRPUConfig

    config = TorchInferenceRPUConfig()
    config.mapping.max_input_size = tile
    config.forward.inp_res = config.forward.out_res = 254
    config.forward.out_noise, config.forward.out_bound = 0.06, 12
    ranges = config.pre_post.input_range
    ranges.enable, ranges.fast_mode, ranges.init_from_data, ranges.learn_input_range = True, True, 1, False
    analog = convert_to_analog(copy.deepcopy(model), config)
    analog.train()(inputs)
    return analog


def inference(model, inputs):
    model.eval()
    for module in model.modules():  # the peer's layers are noisy only in training mode
        module.training = type(module).__name__.startswith("Analog")

    def run():
        with torch.no_grad():
            model(inputs)

    return run


def training_step(model, inputs, labels):
    """Forward, backward and a step of SGD, so that the weights change and must be programmed again."""
    optimizer = torch.optim.SGD(model.train().parameters(), lr=1e-3)

    def run():
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(inputs), labels).backward()
        optimizer.step()

    return run
