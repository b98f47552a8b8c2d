"""A mesh from its controls to its weights, fused for float32 on the CPU. `circuit` says what is computed.

In each column, a waveguide keeps some of its own field and takes some of its partner's. With z = e^{i·phase}
at its own place, and p at its partner's,

    kept = k₀ + k₁·z + k₂·z·p        taken = i·(t₀ + t₁·p + t₂·z·p)

The six real figures hold the splitters and the losses, and say what kind of device is at that place.
"""

import math
from typing import NamedTuple

import numpy as np
from torch import Tensor

from photonsim.chip.banks.base import Circumstances, Results, Surroundings
from photonsim.chip.mesh.spec import partners
from photonsim.kernels import replay, simd
from photonsim.kernels.reductions import total
from photonsim.kernels.rings_cpu import cosine_and_sine
from photonsim.kernels.shares import kernel_as_written
from photonsim.kernels.simd import (
    LANES,
    Floats,
    Ints,
    Vec,
    floats,
    fma,
    inlined,
    item,
    load,
    load_some,
    store,
    store_some,
)

_REACH, _OFFSET, _DRIFT, _LEFT, _RIGHT, _UPPER, _K0, _K1, _K2, _T0, _T1, _T2 = range(12)
_LANES = np.arange(LANES, dtype=np.float32)


class _Job(NamedTuple):
    controls: Floats  # (tiles, places)
    before: Floats  # the turn before the first; it is read only with a remainder
    used: Ints
    weights: Floats  # it and the next three are empty if they are not wanted
    totals: Floats
    row_sums: Floats  # of the weights
    row_totals: Floats  # the mean of the totals, times `of_totals`
    gain: Floats  # (cores, N, N): of the weights and of the totals
    figures: Floats  # (cores, kinds, places in whole vectors), in the order of the names above
    peak: float  # the transmission of a field of 1
    steps: float  # of a heater's DAC; 0 for a perfect one
    remainder: float
    of_totals: float


@inlined
def _figure(job: _Job, core: int, kind: int, at: int) -> Vec:
    return load(job.figures, (core * job.figures.shape[1] + kind) * job.figures.shape[2] + at)


@inlined
def _heat(control: Vec, job: _Job) -> Vec:
    control = simd.minimum(1.0, simd.maximum(0.0, control))
    control = simd.rint(control * job.steps) / job.steps if job.steps else control
    return control * control


@inlined
def _set_gates(job: _Job, tile: int, warming_k: float, own: Floats, turned: Floats, gates: Floats) -> None:
    """The real and imaginary parts of `kept` and `taken`. The others start with a vector that is spare."""
    cores, places, size = len(job.figures), job.controls.shape[1], job.figures.shape[2]
    core, sines = tile % cores, size + 2 * LANES
    for at in range(0, places, LANES):
        heat = _heat(load_some(job.controls, tile * places + at, places - at), job)
        if job.remainder:
            source, earlier = (job.controls, tile - cores) if tile >= cores else (job.before, tile)
            heat = fma(
                _heat(load_some(source, earlier * places + at, places - at), job) - heat, job.remainder, heat
            )
        store(own, LANES + at, heat * _figure(job, core, _REACH, at))
    for at in range(0, places, LANES):
        phase = fma(_figure(job, core, _DRIFT, at), warming_k, _figure(job, core, _OFFSET, at))
        phase = fma(_figure(job, core, _LEFT, at), load(own, LANES + at - 1), phase)
        phase = fma(_figure(job, core, _RIGHT, at), load(own, LANES + at + 1), phase)
        cosine, sine = cosine_and_sine(phase + load(own, LANES + at))
        store(turned, LANES + at, cosine)
        store(turned, LANES + sines + at, sine)
    for at in range(0, places, LANES):
        upper, re, im = _figure(job, core, _UPPER, at), LANES + at, LANES + sines + at
        zr, pr = load(turned, re), fma(load(turned, re + 1), upper, load(turned, re - 1) * (1.0 - upper))
        zi, pi = load(turned, im), fma(load(turned, im + 1), upper, load(turned, im - 1) * (1.0 - upper))
        both_r, both_i = zr * pr - zi * pi, fma(zr, pi, zi * pr)
        k1, k2 = _figure(job, core, _K1, at), _figure(job, core, _K2, at)
        t1, t2 = _figure(job, core, _T1, at), _figure(job, core, _T2, at)
        store(gates, at, fma(both_r, k2, fma(zr, k1, _figure(job, core, _K0, at))))
        store(gates, size + at, fma(both_i, k2, zi * k1))
        store(gates, 2 * size + at, fma(both_i, t2, pi * t1) * -1.0)
        store(gates, 3 * size + at, fma(both_r, t2, fma(pr, t1, _figure(job, core, _T0, at))))


@inlined
def _pass(
    fields: Floats, k: int, own: tuple[Vec, Vec], other: tuple[Vec, Vec], gates: Floats, at: int, size: int
) -> None:
    """The fields that leave waveguide k."""
    (xr, xi), (yr, yi) = own, other
    kr, ki, tr, ti = (
        item(gates, at),
        item(gates, size + at),
        item(gates, 2 * size + at),
        item(gates, 3 * size + at),
    )
    store(fields, 2 * k * LANES, fma(xr, kr, fma(xi, -ki, fma(yr, tr, yi * -ti))))
    store(fields, (2 * k + 1) * LANES, fma(xi, kr, fma(xr, ki, fma(yi, tr, yr * ti))))


@inlined
def _field(fields: Floats, k: int) -> tuple[Vec, Vec]:
    return load(fields, 2 * k * LANES), load(fields, (2 * k + 1) * LANES)


@inlined
def _add_up(sums: Floats, row: int, values: Vec, first: int) -> None:
    store_some(sums, row, total(values) + (item(sums, row) if first else np.float32(0)), 1)


@inlined
def _light(job: _Job, tile: int, first: int, gates: Floats, fields: Floats) -> None:
    """From the inputs from `first` on, each of which has a lane."""
    n, size = job.gain.shape[2], job.figures.shape[2]
    for at in range(0, 2 * n * LANES, LANES):
        store(fields, at, floats(0.0))
    for k in range(first, min(n, first + LANES)):
        fields[2 * k * LANES + k - first] = job.peak
    for column in range(2 * n + 3):
        in_mesh, k = column if column < n + 2 else column - n - 2, 0
        while k < n:
            x, at = _field(fields, k), column * n + k
            if in_mesh < n and (k + in_mesh) % 2 == 0 and k + 1 < n:
                y = _field(fields, k + 1)
                _pass(fields, k, x, y, gates, at, size)
                _pass(fields, k + 1, y, x, gates, at + 1, size)
                k += 2
            else:
                _pass(fields, k, x, x, gates, at, size)
                k += 1
    used = item(job.used, tile) if len(job.used) else n
    lit = simd.greater(floats(used - first), load(_LANES, 0))
    for k in range(n):
        (re, im), at = _field(fields, k), (tile * n + k) * n + first
        gain = load_some(job.gain, (tile % len(job.gain) * n + k) * n + first, n - first)
        weight, power = re * gain, fma(re, re, im * im) * gain
        if len(job.weights):
            store_some(job.weights, at, weight, n - first)
        if len(job.totals):
            store_some(job.totals, at, power, n - first)
        if len(job.row_sums):
            _add_up(job.row_sums, tile * n + k, weight * lit, first)
        if len(job.row_totals):
            _add_up(job.row_totals, tile * n + k, power * lit * (job.of_totals / used), first)


@kernel_as_written
def _respond(share: int, shares: int, job: _Job, warming_k: float) -> None:
    tiles, n, vectors = len(job.controls), job.gain.shape[2], job.figures.shape[2] // LANES
    own, turned = simd.workspace(vectors + 2), simd.workspace(2 * vectors + 4)
    gates, fields = simd.workspace(4 * vectors), simd.workspace(2 * n)
    for tile in range(tiles * share // shares, tiles * (share + 1) // shares):
        _set_gates(job, tile, warming_k, own, turned, gates)
        for first in range(0, n, LANES):
            _light(job, tile, first, gates, fields)


def _gate_figures(splitters: Floats, amplitudes: Floats) -> list[Floats]:
    """Whether each place is the upper one of an interferometer, and its six figures."""
    cores, _, n = splitters.shape
    other = partners(own := np.arange(n))
    upper, lower, columns = own < other, own > other, own[:, None]

    def products(first: Floats, second: Floats) -> list[Floats]:
        """cos·cos, sin·sin, sin·cos and cos·sin."""
        c1, s1, c2, s2 = (f(math.pi / 4 + error) for error in (first, second) for f in (np.cos, np.sin))
        return [c1 * c2, s1 * s2, s1 * c2, c1 * s2]

    figures = np.zeros((7, cores, 2 * n + 3, n), np.float32)
    for first, of_losses in (0, 0), (n + 2, n + 1):
        errors, kept = splitters[:, first : first + n], amplitudes[:, of_losses : of_losses + n]
        cc, ss, sc, cs = products(*(errors[:, columns, end(own, other)] for end in (np.minimum, np.maximum)))
        taken, mesh = kept[:, columns, other], figures[:, :, first : first + n]
        mesh[0], mesh[1:4] = (
            upper,
            kept * np.stack([np.where(lower, cc, ~upper), -ss * (upper | lower), cc * upper]),
        )
        mesh[4:] = taken * np.stack([cs * upper, sc * (upper | lower), cs * lower])
        figures[2, :, first + n] = 1  # the phase shifters after it
    cc, ss, _, _ = products(splitters[:, n], splitters[:, n + 1])
    figures[1:3, :, n + 1] = amplitudes[:, n] * np.stack([-ss, cc])  # the attenuators
    return list(figures)


class FusedMeshes:
    def __init__(
        self, of_heaters: list[Floats], splitters: Floats, amplitudes: Floats, peak: float, steps: float
    ) -> None:
        """`of_heaters` are the first five figures, each with the shape of the controls of all cores."""
        figures = np.stack([*of_heaters, *_gate_figures(splitters, amplitudes)], 1)
        cores, kinds, columns, n = figures.shape
        padded = np.pad(figures.reshape(cores, kinds, -1), ((0, 0), (0, 0), (0, -columns * n % LANES)))
        self._ports = n
        self._figures, self._scalars = simd.aligned(padded).reshape(padded.shape), (peak, steps)

    def respond(
        self,
        controls: Tensor,
        die: Surroundings,
        use: Circumstances,
        out: Results,
        totals: Tensor | None = None,
    ) -> None:
        """Fill `out`, and each weight's `Response.total`. It can be recorded."""
        cores, n = len(self._figures), self._ports
        if controls.shape[1:] != (cores, 2 * n + 3, n):
            raise ValueError(f"controls need the shape (turns, {cores}, {2 * n + 3}, {n})")
        before, remainder = (controls, 0.0) if use.before is None else (use.before, float(die.remainder))
        job = _Job._make([
            *(replay.flat(x).reshape(-1, (2 * n + 3) * n) for x in (controls, before)),
            replay.flat_or_empty(use.used, np.int64),
            *map(replay.flat_or_empty, (out.weights, totals, out.sums, out.totals)),
            (die.row_gain * use.gain).expand(cores, n, n).contiguous().numpy(),
            self._figures, *self._scalars, remainder, float(use.of_totals),
        ])  # fmt: skip
        replay.launch(
            _respond, controls.numel() * 8 * max(n, LANES), job, latest=lambda: float(die.warming_k())
        )
