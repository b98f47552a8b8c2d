"""The input modulators and the detectors, from a scan of each modulator's drive.

A row reads Σ_j w_j·(1 − cos(π(V_j − null_j)/V_π,j))/2, whatever its weights w are.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar
from torch import Tensor

from photonsim.bench import Limits
from photonsim.calibration.twin.probe import idle_levels, symbol_noise
from photonsim.calibration.twin.record import Reading
from photonsim.chip import Chip
from photonsim.chip.die import Die
from photonsim.devices.modulator import predistorted_drive_v
from photonsim.errors import InputError

Array = NDArray[np.float64]

_POINTS = 32
_V_PI_FACTOR = 3  # how far from the datasheet's V_π the search goes, either way
_FAINT = 0.05  # of the typical signal: a modulator or detector with less is dead


class Front(NamedTuple):
    """What lies around the bank."""

    twin: Die  # nominal, but for its input modulators
    live_inputs: Tensor  # (cores, inputs)
    live_outputs: Tensor  # (cores, outputs)


def scan_settings(chip: Chip) -> int:
    """Enough rows of different weights to tell each modulator's null from its peak."""
    return max(2, -(-max(64, 4 * chip.bank.inputs) // chip.bank.outputs))


def scan_drive(chip: Chip, limits: Limits) -> tuple[Tensor, Tensor, Tensor]:
    """The datasheet's bias, and a drive over a little more than a period, or as much as the bench allows."""
    spec, shape = chip.modulator, (chip.cores, chip.bank.inputs)
    least, greatest = max(limits.drive_v[0], -1.25 * spec.v_pi_v), min(limits.drive_v[1], 1.25 * spec.v_pi_v)
    repeats = min(max(math.ceil((symbol_noise(chip) / 0.005) ** 2), 2), 256)
    drive_v = torch.linspace(least, greatest, _POINTS, dtype=torch.float64).view(-1, 1, 1, 1)
    drive_v = drive_v.expand(-1, repeats, *shape)
    idle_v = predistorted_drive_v(level=idle_levels(chip, 1, repeats), v_pi_v=spec.v_pi_v)
    return torch.full(shape, spec.v_null_v, dtype=torch.float64), drive_v, idle_v.expand_as(drive_v)


def fit_front(readings: Sequence[Reading], chip: Chip) -> Front:
    spec, first = chip.modulator, readings[0]
    currents = torch.stack([reading.lit_a for reading in readings], 1).numpy()
    idle = torch.stack([reading.idle_a.mean(0) for reading in readings]).numpy()
    bias_v, drive_v = first.bias_v.numpy(), first.drive_v[:, 0].numpy()
    v_pi, crest, noise = (np.empty_like(bias_v) for _ in range(3))
    swings = np.empty(currents.shape[1:])  # (settings, cores, outputs, inputs)
    for core, index in np.ndindex(bias_v.shape):
        curves = currents[:, :, core, :, index].reshape(len(currents), -1)
        v_pi[core, index], crest[core, index], swing, noise[core, index] = _cosine(
            drive_v[:, core, index], curves, spec.v_pi_v
        )
        swings[:, core, :, index] = swing.reshape(len(readings), -1)

    live_inputs, live_outputs = (
        _alive(np.sqrt(np.square(swings).mean(axes)), float(np.median(noise))) for axes in ((0, 2), (0, 3))
    )
    if not (live_inputs.any() and live_outputs.any()):
        raise InputError(
            "no modulator changes any detector's current by more than its noise; check the lasers, the "
            f"fibres and that modulator.v_pi_v is within a factor of {_V_PI_FACTOR} of {spec.v_pi_v:g} V"
        )
    # A curve's middle lies half its swing from its null. The sum of these middles is what a row reads apart
    # from the cosines, and so tells on which side each null lies.
    for core in range(chip.cores):
        swing = swings[:, core, live_outputs[core]].reshape(-1, chip.bank.inputs) * live_inputs[core]
        at_idle = np.cos(np.pi * (first.idle_v[0, :, core].numpy() - crest[core]) / v_pi[core]).mean(0)
        middle = idle[:, core, live_outputs[core]].ravel() - swing @ at_idle
        sides = np.linalg.lstsq(np.column_stack([swing, np.ones(len(swing))]), middle)[0][:-1]
        crest[core] += v_pi[core] * (sides > 0)
    null_v = (bias_v + crest - spec.v_null_v + v_pi) % (2 * v_pi) - v_pi  # the nearest to the datasheet's

    found = {"input.v_pi": v_pi / spec.v_pi_v - 1, "input.null": null_v / spec.v_pi_v}
    nominal = chip.nominal()
    deviations = {name: torch.from_numpy(value * live_inputs) for name, value in found.items()}
    twin = replace(nominal, deviations={**nominal.deviations, **deviations})
    return Front(twin, torch.from_numpy(live_inputs), torch.from_numpy(live_outputs))


def _cosine(drive_v: Array, curves: Array, nominal_v: float) -> tuple[float, float, Array, float]:
    """V_π, the crest, each curve's amplitude and its noise, for curves c + a·cos(π(V − crest)/V_π)."""
    curves = curves - curves.mean(0)
    shape = np.linalg.svd(curves, full_matrices=False)[0][:, 0]

    def fit(v_pi: float) -> tuple[Array, float]:
        angle = np.pi * drive_v / v_pi
        basis = np.column_stack([np.cos(angle), np.sin(angle), np.ones_like(angle)])
        parts = np.linalg.lstsq(basis, shape)[0]
        return parts, float(np.square(basis @ parts - shape).sum())

    grid = nominal_v * np.geomspace(1 / _V_PI_FACTOR, _V_PI_FACTOR, 41)
    best = min(range(1, len(grid) - 1), key=lambda k: fit(grid[k])[1])
    bounds, options = (grid[best - 1], grid[best + 1]), {"xatol": 1e-8 * nominal_v}
    v_pi = float(minimize_scalar(lambda v: fit(float(v))[1], bounds=bounds, options=options).x)
    cosine, sine, _ = fit(v_pi)[0]
    crest = math.atan2(sine, cosine) * v_pi / math.pi
    curve = np.cos(np.pi * (drive_v - crest) / v_pi)
    curve -= curve.mean()
    swing = curve @ curves / (curve @ curve)
    return v_pi, crest, swing, float((curves - np.outer(curve, swing)).std() / np.linalg.norm(curve))


def _alive(signal: Array, noise: float) -> NDArray[np.bool_]:
    return np.asarray(signal > max(3 * noise, _FAINT * float(np.median(signal))))
