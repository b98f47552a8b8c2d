"""Meshes fused for the CPU: from matrices to phases, and on to controls. `circuit` says what a mesh does.

A matrix is cut into 2×2 gates as by Clements et al., "Optimal design for universal multiport
interferometers". Each gate is then set on its own imperfect splitters, and the phases that this leaves are
handed on to the next column, as by Bandyopadhyay, Hamerly and Englund, "Hardware error correction for
programmable photonics". Arrays are float64, and tile t runs on core t % cores.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from photonsim.kernels import jit, threads
from photonsim.kernels.shares import shared_kernel
from photonsim.kernels.simd import inlined

Array = NDArray[Any]
_TINY = 1e-24  # a power that is nothing but rounding error


@jit.helper()
def _power(z: complex) -> float:
    return z.real * z.real + z.imag * z.imag


@jit.helper()
def _direction(z: complex) -> complex:
    power = _power(z)
    return z * (1 / math.sqrt(power)) if power > _TINY**2 else 1 + 0j


@inlined
def _cut(u: Array, bar: Array, cross: Array) -> None:
    """Gates [[bar, cross], [−cross*, bar*]], by column and upper waveguide, and then the diagonal of `u`
    give the matrix that `u` held. A real matrix has real gates."""
    n = len(u)
    for i in range(n - 1):
        for j in range(i + 1):
            column, k = (n - 1 - j, n - 2 - i + j) if i % 2 else (j, i - j)
            if i % 2:
                a, b = u[k, j], -np.conj(u[k + 1, j])
            else:
                a, b = np.conj(u[n - 1 - j, k + 1]), -np.conj(u[n - 1 - j, k])
            if (
                _power(a) + _power(b) < _TINY
            ):  # any gate will do, and an even one is in every splitter's reach
                a, b = a + 1, b + 1
            scale = 1 / math.sqrt(_power(a) + _power(b))
            bar[column, k], cross[column, k] = a, b = a * scale, b * scale
            if i % 2:
                for m in range(j, n):
                    x, y = u[k, m], u[k + 1, m]
                    u[k, m], u[k + 1, m] = np.conj(a) * x - b * y, np.conj(b) * x + a * y
            else:
                for m in range(n - j):
                    x, y = u[m, k], u[m, k + 1]
                    u[m, k], u[m, k + 1] = np.conj(a) * x + np.conj(b) * y, a * y - b * x
    for i in range(1, n - 1, 2):  # the diagonal lies between the two kinds of gate; move it to the end
        for j in range(i + 1):
            k = n - 2 - i + j
            cross[n - 1 - j, k] *= np.conj(u[k, k]) * u[k + 1, k + 1]


@jit.helper()
def _products(first: complex, second: complex) -> tuple[float, float, float, float]:
    """Of two splitters, each given as cos + i·sin of its angle: cos·cos, sin·sin, sin·cos and cos·sin."""
    return (
        first.real * second.real,
        first.imag * second.imag,
        first.imag * second.real,
        first.real * second.imag,
    )


@jit.helper()
def _entries(first: complex, second: complex, arm: complex) -> tuple[complex, complex, complex, complex]:
    """As `circuit.interferometer`, where `arm` is e^{iθ}."""
    cc, ss, sc, cs = _products(first, second)
    return cc * arm - ss, 1j * (sc * arm + cs), 1j * (cs * arm + sc), cc - ss * arm


@jit.helper()
def _reachable(
    bar: complex, cross: complex, first: complex, second: complex, real: bool
) -> tuple[complex, complex, complex]:
    """The e^{iθ} that splits most nearly as wanted, and the gate to aim for with it.

    Imperfect splitters leak. For a `real` matrix the leak is put in quadrature, where homodyne detection
    does not see it.
    """
    cc, ss, sc, cs = _products(first, second)
    of_bar, of_cross = _power(bar) - (cc - ss) ** 2, _power(cross) - (sc - cs) ** 2
    if real:
        bar, cross = bar + 1j * math.sqrt(max(-of_bar, 0)), cross + 1j * math.sqrt(max(-of_cross, 0))
    half = _direction(complex(math.sqrt(max(of_cross, 0)), math.sqrt(max(of_bar, 0))))
    return half * half, bar, cross


@inlined
def _note(turned: Array, column: int, k: int, phasor: complex) -> None:
    turned[0, column, k], turned[1, column, k] = phasor.real, phasor.imag


@inlined
def _set_mesh(u: Array, splitters: Array, real: bool, room: tuple[Array, ...], turned: Array) -> None:
    """The N + 1 columns of phases for the unitary `u`, which is lost. Each is noted as e^{i·phase}."""
    n, (bars, crosses, owed) = len(u), room
    for k in range(n):
        owed[k] = 1
    _cut(u, bars, crosses)
    for column in range(n):
        for k in range(column % 2, n - 1, 2):
            first, second = splitters[column, k], splitters[column, k + 1]
            arm, a, b = _reachable(bars[column, k] + 0j, crosses[column, k] + 0j, first, second, real)
            m00, m01, m10, m11 = _entries(first, second, arm)
            # What each entry of the wanted gate has beyond that of the interferometer.
            r00, r01 = a * owed[k] * np.conj(m00), b * owed[k + 1] * np.conj(m01)
            r10, r11 = -np.conj(b * m10) * owed[k], np.conj(a * m11) * owed[k + 1]
            before = _direction(r00 * np.conj(r01))
            owed[k] = _direction(r00 * np.conj(before) + r01)
            owed[k + 1] = _direction(r10 * np.conj(before) + r11)
            _note(turned, column, k, before)
            _note(turned, column, k + 1, arm)
    for k in range(n):
        _note(turned, n, k, owed[k] * u[k, k])


@shared_kernel
def _set_unitaries(share: int, shares: int, unitaries: Array, splitters: Array, turned: Array) -> None:
    count, n, _ = unitaries.shape
    room = np.empty((n, n), np.complex128), np.empty((n, n), np.complex128), np.empty(n, np.complex128)
    for t in range(count * share // shares, count * (share + 1) // shares):
        _set_mesh(unitaries[t].copy(), splitters[t % len(splitters)], False, room, turned[:, t])


@shared_kernel
def _set_tiles(share: int, shares: int, factors: tuple[Array, ...], splitters: Array, turned: Array) -> None:
    left, values, right = factors
    count, n = values.shape
    room, u = (np.empty((n, n)), np.empty((n, n)), np.empty(n, np.complex128)), np.empty((2, n, n))
    for t in range(count * share // shares, count * (share + 1) // shares):
        own = splitters[t % len(splitters)]
        for k in range(n):  # with signs by a rule, a small change of the weights is mostly one of the phases
            total = 0.0
            for m in range(n):
                total += right[t, k, m]
            sign = -1.0 if total < 0 else 1.0
            for m in range(n):
                u[0, k, m], u[1, m, k] = sign * right[t, k, m], sign * left[t, k, m]
        for mesh in range(2):
            first = mesh * (n + 2)
            _set_mesh(u[mesh], own[first:], True, room, turned[:, t, first:])
        for k in range(n):
            passed = min(values[t, k], 1.0)
            arm, aim, _ = _reachable(
                passed + 0j, math.sqrt(1 - passed**2) + 0j, own[n, k], own[n + 1, k], True
            )
            lacking = _direction(aim * np.conj(_entries(own[n, k], own[n + 1, k], arm)[0]))
            _note(turned[:, t], n, k, complex(turned[0, t, n, k], turned[1, t, n, k]) * lacking)
            _note(turned[:, t], n + 1, k, arm)


class Heaters(NamedTuple):
    """Each array has the shape (cores, places)."""

    reach: Array  # 0 where there is no heater
    left: Array  # the share that a place takes on of its neighbour on that side
    right: Array
    least: float  # phase that any aims for
    rounds: int  # in which the neighbours' heat is taken out
    steps: float  # of the DAC; 0 for a perfect one


@shared_kernel
def _drive(share: int, shares: int, phases: Array, unheated: Array, heaters: Heaters) -> None:
    """From phases to controls, in place."""
    count, places = phases.shape
    own, wanted, steps = np.zeros(places + 2), np.empty(places), heaters.steps
    for t in range(count * share // shares, count * (share + 1) // shares):
        core, out = t % len(unheated), phases[t]
        reach, left, right, offset = (
            heaters.reach[core],
            heaters.left[core],
            heaters.right[core],
            unheated[core],
        )
        for k in range(places):
            phase = out[k] - offset[k]
            phase -= np.floor((phase - heaters.least) * (0.5 / math.pi)) * (2 * math.pi)
            out[k] = wanted[k] = phase if reach[k] > 0 else 0.0
        for _ in range(heaters.rounds):
            for k in range(places):
                own[k + 1] = out[k]
            for k in range(places):
                out[k] = min(max(wanted[k] - left[k] * own[k] - right[k] * own[k + 2], 0.0), reach[k])
        for k in range(places):
            control = math.sqrt(min(out[k] / max(reach[k], _TINY), 1.0))
            out[k] = np.rint(control * steps) / steps if steps else control


def splitter_phasors(errors: Array) -> Array:
    """Each splitter as the kernels take it."""
    return np.asarray(np.exp(1j * (math.pi / 4 + errors.astype(np.float64))))


def _phases(kernel: Any, given: object, splitters: Array, shape: tuple[int, int, int]) -> Array:
    (count, _, ports), turned = shape, np.zeros((2, *shape))
    shares = min(threads.threads_for(count * ports**2 * (200 + 2 * ports)), max(count, 1))
    threads.run(kernel, shares, given, splitters, turned)
    cosines, sines = torch.from_numpy(turned)
    return torch.atan2(sines, cosines).numpy()


def unitary_phases(unitaries: Array, splitters: Array) -> Array:
    """(count, N + 1, N) for unitaries (count, N, N), on meshes with the splitters' errors (cores, N, N)."""
    (count, ports, _), given = unitaries.shape, np.ascontiguousarray(unitaries, np.complex128)
    return _phases(_set_unitaries, given, splitter_phasors(splitters), (count, ports + 1, ports))


def tile_phases(left: Array, values: Array, right: Array, phasors: Array) -> Array:
    """(count, 2N + 3, N) for the real tiles leftᵀ · diag(values) · right. Values above 1 are clipped."""
    count, ports = values.shape
    return _phases(_set_tiles, (left, values, right), phasors, (count, 2 * ports + 3, ports))


def controls_for(phases: Array, unheated: Array, heaters: Heaters) -> Array:
    """The DAC's nearest settings, for these phases but for whole turns. The phases are lost."""
    flat = phases.reshape(-1, unheated.shape[1])
    threads.run(_drive, threads.threads_for(20 * flat.size), flat, unheated, heaters)
    return flat.reshape(phases.shape)
