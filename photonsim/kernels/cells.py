"""The cells of a behavioral bank, fused for the CPU. `chip/banks/behavioral.py` says what they compute.

Tiles have the shape (turns, cores, cells), and the cells' figures (cores, cells). The leak into a cell from
its left and from its right is 0 at the ends of a row.
"""

import numpy as np

from photonsim.kernels import threads
from photonsim.kernels.simd import Floats

_ONE = np.float32(1)


@threads.kernel
def solve(
    weights: Floats, gain: Floats, offset: Floats, left: Floats, right: Floats, rounds: int, steps: int
) -> Floats:
    turns, cores, cells = weights.shape
    controls = np.empty_like(weights)
    own, better = np.zeros(cells + 2, np.float32), np.zeros(cells + 2, np.float32)
    scale = np.float32(steps)
    step = _ONE / scale
    for turn in range(turns):
        for core in range(cores):
            for i in range(cells):
                own[i + 1] = weights[turn, core, i]
            for _ in range(rounds):
                for i in range(cells):
                    better[i + 1] = (
                        weights[turn, core, i] - left[core, i] * own[i] - right[core, i] * own[i + 2]
                    )
                own, better = better, own
            for i in range(cells):
                control = min(max((own[i + 1] - offset[core, i]) / gain[core, i], -_ONE), _ONE)
                controls[turn, core, i] = np.rint(control * scale) * step if steps else control
    return controls


@threads.kernel
def respond(controls: Floats, gain: Floats, offset: Floats, left: Floats, right: Floats) -> Floats:
    turns, cores, cells = controls.shape
    weights, own = np.empty_like(controls), np.zeros(cells + 2, np.float32)
    for turn in range(turns):
        for core in range(cores):
            for i in range(cells):
                own[i + 1] = offset[core, i] + gain[core, i] * controls[turn, core, i]
            for i in range(cells):
                weight = own[i + 1] + left[core, i] * own[i] + right[core, i] * own[i + 2]
                weights[turn, core, i] = min(max(weight, -_ONE), _ONE)
    return weights
