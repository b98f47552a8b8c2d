"""The sin² activation with its readout, and its gradient, fused for the CPU.

`devices/modulator.py` and `readout.py` say what they compute.
"""

import math

import numpy as np
import torch
from numpy.polynomial import Chebyshev, Polynomial
from torch import Tensor

from photonsim.kernels import simd, threads
from photonsim.kernels.gaussian import keys_in_a_row
from photonsim.kernels.readout import RUN, Readout, read, together
from photonsim.kernels.shares import kernel_as_written
from photonsim.kernels.simd import LANES, Floats, Vec, floats, inlined, item, load_some, store_some, workspace

# sin(2πt)/t on |t| ≤ 1/2, as a polynomial in t², to the precision of float32.
_SERIES = Chebyshev.interpolate(lambda s: 2 * np.pi * np.sinc(2 * np.sqrt(s)), 6, (0, 0.25))
_SINE_OVER_T = tuple(map(float, _SERIES.convert(kind=Polynomial).coef[::-1]))
_WORK = 16  # multiply-adds for each value


@inlined
def _sine(turns: Vec) -> Vec:
    t = turns - simd.rint(turns)
    return t * simd.polynomial(t * t, _SINE_OVER_T)


@inlined
def _driven(u: Vec, limits: tuple[float, float]) -> Vec:
    """A NaN passes through."""
    return simd.minimum(limits[1], simd.maximum(limits[0], u))


@inlined
def _through(
    u: Floats, out: Floats, span: tuple[int, int], curves: Floats, limits: tuple[float, float], floor: float,
    places: int, steps: float,
) -> None:  # fmt: skip
    """The light of the values in `span`. With one place for each neuron, each lane has its own curve."""
    neurons, step = curves.shape[1], 1 / steps
    for row in range(span[0], span[1], neurons * places):
        for neuron in range(neurons if places > 1 else 1):
            turns, null = floats(item(curves, neuron)), floats(item(curves, neurons + neuron))
            start, count = row + neuron * places, places if places > 1 else neurons
            for at in range(0, count, LANES):
                if places == 1:
                    turns = load_some(curves, at, count - at)
                    null = load_some(curves, neurons + at, count - at)
                level = _driven(load_some(u, start + at, count - at), limits)
                sine = _sine(((simd.rint(level * steps) * step if steps else level) - null) * turns)
                store_some(out, start + at, simd.fma(sine * sine, 1 - floor, floor), count - at)


@threads.Launcher
@kernel_as_written
def _light(
    share: int, shares: int, u: Floats, out: Floats, curves: Floats, limits: tuple[float, float],
    floor: float, each: int, places: int, figures: tuple[float, ...], key: int,
) -> None:  # fmt: skip
    """A sample has `each` values, and a neuron runs of `places`. A key below 0 stands for no readout."""
    samples, at_once, readout = len(u) // each, together(each), Readout(*figures)
    streams, keys = -(-samples // at_once), np.empty(2 * LANES, np.uint32)
    draws, normals = workspace(2 * RUN // LANES), workspace(RUN // LANES + 2)
    for stream in range(streams * share // shares, streams * (share + 1) // shares):
        first, last = stream * at_once * each, min((stream + 1) * at_once, samples) * each
        _through(u, out, (first, last), curves, limits, floor, places, readout.dac_steps)
        if key >= 0:
            keys_in_a_row(keys, key, stream)
            read(out, first, last - first, readout, keys, draws, normals)


@threads.Launcher
@kernel_as_written
def _gradient(
    share: int, shares: int, u: Floats, grad: Floats, out: Floats, limits: tuple[float, float], floor: float
) -> None:
    first, last = len(u) * share // shares, len(u) * (share + 1) // shares
    for at in range(first, last, LANES):
        slope = _sine(_driven(load_some(u, at, last - at), limits) * 0.5) * (np.pi / 2 * (1 - floor))
        store_some(out, at, load_some(grad, at, last - at) * slope, last - at)


def _empty_like(u: Tensor) -> Tensor:
    return torch.empty_like(u, memory_format=torch.contiguous_format)


class FusedSine:
    """Modulators with a V_π and a null for each neuron, under a driver that keeps within `limits`."""

    def __init__(self, v_pi: Tensor, null: Tensor, floor: float, limits: tuple[float, float]) -> None:
        self._curves = np.stack([0.25 / v_pi.numpy().ravel(), null.numpy().ravel()])
        self._limits, self._floor = (float(limits[0]), float(limits[1])), float(floor)

    def light(self, u: Tensor, dim: int, readout: Readout | None, key: int) -> Tensor:
        """The first axis is that of the samples, and `dim` that of the neurons, unless one serves all."""
        given, out = u.numpy(), _empty_like(u)
        each, places = given.size // len(given), given.shape[dim:][1:]
        _light(
            threads.threads_for(_WORK * given.size), given.ravel(), out.numpy().ravel(),
            self._curves, self._limits, self._floor, each, math.prod(places),
            tuple(map(float, readout or Readout())), key if readout else -1,
        )  # fmt: skip
        return out

    def gradient(self, u: Tensor, grad: Tensor, floor: float) -> Tensor:
        """`grad` times the slope of a modulator whose V_π is 1, and which has this `floor`."""
        out = _empty_like(u)
        arrays = u.numpy().ravel(), grad.numpy().ravel(), out.numpy().ravel()
        _gradient(threads.threads_for(_WORK * len(arrays[0])), *arrays, self._limits, float(floor))
        return out
