"""Rows of microrings, fused for float32 on the CPU. `rings.py` says what is computed.

Each lane of a vector is one row in one turn, and a strip is as many rows as there are lanes. With
h = √a·e^{iθ/2}, the drop field is kept as a fraction U/V, so that a ring costs no division:

    G = p²·U        U ← (r²/h − h)/K·G − V        V ← (1/h − r²h)/K·V + G

and the through power is the product of each ring's |p·r·(1/h − h)/K|², over |V|².
"""

import math
from typing import NamedTuple

import numpy as np
from torch import Tensor

from photonsim.kernels import jit, replay, simd
from photonsim.kernels.rings import CONSTANTS, MAX_ROUNDS, RESTART, Rows
from photonsim.kernels.shares import kernel_as_written
from photonsim.kernels.simd import LANES, Floats, Vec, floats, fma, inlined, item, load, load_some, store

_SINE = tuple((-1) ** k / math.factorial(2 * k + 1) for k in reversed(range(7)))
_COSINE = tuple((-1) ** k / math.factorial(2 * k) for k in reversed(range(7)))
_RESCALE = 4  # rings after which V is scaled back to 1, before a weak coupling can overflow it
_SHUFFLES = LANES.bit_length() - 1  # so many perfect shuffles transpose a strip


class Tables(NamedTuple):
    """The rows of all cores."""

    constants: Floats
    buses: Floats
    offsets: Floats
    rows: int
    stride: int  # between two of a row's constants
    rings: int
    efficiency: float
    farthest: float  # detuning


class Strip(NamedTuple):
    """Each has a vector for each ring, and one to spare."""

    detuning: Floats
    through: Floats  # power, at the ring's channel
    drop: Floats
    weight: Floats
    side: Floats
    cosine: Floats
    sine: Floats


@jit.helper()
def new_strip(rings: int) -> Strip:
    """With every ring on the blue side."""
    n = (rings + 1) * LANES
    x = simd.workspace(7 * (rings + 1))
    for at in range(4 * n, 5 * n, LANES):
        store(x, at, floats(-1.0))
    return Strip(x, x[n:], x[2 * n :], x[3 * n :], x[4 * n :], x[5 * n :], x[6 * n :])


@inlined
def cosine_and_sine(angle: Vec) -> tuple[Vec, Vec]:
    half = fma(simd.rint(angle * (0.5 / math.pi)), -math.pi, angle * 0.5)
    sine, cosine = half * simd.polynomial(half * half, _SINE), simd.polynomial(half * half, _COSINE)
    return fma(sine * sine, -2.0, 1.0), sine * cosine * 2.0


@inlined
def cascade(strip: Strip, row: int, tables: Tables) -> None:
    """From the detunings to the powers, for the strip that starts at this row."""
    n, step = tables.rings, tables.stride
    constants, buses, offsets = tables.constants, tables.buses, tables.offsets
    for at in range(0, n * LANES, LANES):
        cosine, sine = cosine_and_sine(load(strip.detuning, at))
        store(strip.cosine, at, cosine)
        store(strip.sine, at, sine)
    for j in range(n):
        ur = ui = vi = floats(0.0)
        vr = through = floats(1.0)
        for last in range(n - 1, -1, -_RESCALE):
            for i in range(last, max(last - _RESCALE, -1), -1):
                k, offset = row + i * CONSTANTS * step, 2 * (j * n + i)
                cr, ci = load(strip.cosine, i * LANES), load(strip.sine, i * LANES)
                er, ei = item(offsets, offset), item(offsets, offset + 1)
                cosine, sine = fma(ci, -ei, cr * er), fma(cr, ei, ci * er)
                through = through * fma(
                    sine * sine, load(constants, k + 5 * step), load(constants, k + 4 * step)
                )
                pr, pi = load(buses, row + offset * step), load(buses, row + (offset + 1) * step)
                gr, gi = fma(ui * -1.0, pi, ur * pr), fma(ur, pi, ui * pr)
                br, bi = cosine * load(constants, k + 2 * step), sine * load(constants, k + 3 * step)
                ur, ui = fma(br, gr, fma(bi, gi, vr * -1.0)), fma(br, gi, fma(bi * -1.0, gr, vi * -1.0))
                ar, ai = cosine * load(constants, k), sine * load(constants, k + step)
                vr, vi = fma(ar, vr, fma(ai, vi, gr)), fma(ar, vi, fma(ai * -1.0, vr, gi))
            scale = 1.0 / (simd.absolute(vr) + simd.absolute(vi))
            ur, ui, vr, vi, through = ur * scale, ui * scale, vr * scale, vi * scale, through * scale * scale
        scale = tables.efficiency / fma(vr, vr, vi * vi)
        store(strip.through, j * LANES, through * scale)
        store(strip.drop, j * LANES, fma(ur, ur, ui * ui) * scale)


@inlined
def _half_width(row: int, ring: int, tables: Tables) -> Vec:
    return load(tables.constants, row + (ring * CONSTANTS + 6) * tables.stride)


@inlined
def _guess(weight: Vec, width: Vec, tables: Tables) -> Vec:
    ratio = simd.sqrt(simd.maximum(0.0, 1.0 - weight) / simd.maximum(1e-3, 1.0 + weight))
    return simd.maximum(-tables.farthest, ratio * width * -1.0)


@inlined
def _step_out(detuning: Vec, by: Vec, sign: Vec, tables: Tables) -> Vec:
    """The step that takes a ring this much further from its channel, within its side."""
    out = detuning * sign
    return (simd.minimum(tables.farthest, simd.maximum(0.0, out + by)) - out) * sign


@inlined
def _turn_rings(strip: Strip, active: Vec, row: int, tables: Tables) -> Vec:
    """One round of `Rows.tune`. Returns the largest angle by which a ring turned."""
    turn = floats(0.0)
    for i in range(tables.rings):
        through, drop = load(strip.through, i * LANES), load(strip.drop, i * LANES)
        total, width = through + drop, _half_width(row, i, tables)
        wanted = simd.minimum(total, simd.maximum(total * -1.0, load(strip.weight, i * LANES)))
        sine = simd.sqrt((total - wanted) * drop) - simd.sqrt((total + wanted) * through)
        now, side = load(strip.detuning, i * LANES), load(strip.side, i * LANES)
        slope = now * now / width + width
        step = _step_out(now, sine * slope / (total * math.sqrt(2)), side, tables) * active
        store(strip.detuning, i * LANES, now + step)
        turn = simd.maximum(turn, simd.absolute(step) / slope)
    return turn


@inlined
def _any(x: Vec) -> bool:
    return bool(simd.any_beyond((x,), 0.0))


@inlined
def tune(
    strip: Strip, row: int, filled: int, tables: Tables, tolerance: float, restart: float, known: int
) -> None:
    """`Rows.tune` for the first `filled` lanes. A row that first turns by more than `restart` starts afresh.

    The strip holds no start if `known` is 0, its detunings if that is 1, and their powers too if it is 2.
    """
    store(strip.sine, 0, floats(1.0))
    active, stale = load_some(strip.sine, 0, filled), floats(0.0 if known else 1.0)
    for done in range(MAX_ROUNDS):
        moved, afresh = floats(0.0), _any(stale)
        for i in range(tables.rings if done < 2 else 0):
            now = load(strip.detuning, i * LANES) if known or done else floats(0.0)
            step = _step_out(now, floats(0.0), load(strip.side, i * LANES), tables)
            now, moved = now + step, moved + simd.absolute(step)
            if afresh:
                fresh = _guess(load(strip.weight, i * LANES), _half_width(row, i, tables), tables)
                now = now * (1.0 - stale) + fresh * stale
            store(strip.detuning, i * LANES, now)
        if done or known < 2 or _any(moved):
            cascade(strip, row, tables)
        turn = _turn_rings(strip, active, row, tables)
        stale, active = simd.greater(turn, restart if known else np.inf), simd.greater(turn, tolerance)
        if not _any(active):
            break


@inlined
def fetch(into: Floats, cells: Floats, first: int, filled: int, strip: Strip, n: int) -> None:
    """So many rows of `n` rings, from the row `first` on. The other lanes take zeros."""
    source, target = (strip.sine, into) if _SHUFFLES % 2 else (into, strip.sine)
    for at in range(0, n * LANES, LANES):
        store(source, at, load_some(cells, first * n + at, filled * n - at))
    for _ in range(_SHUFFLES):
        for at in range(0, n * LANES // 2, LANES):
            a, b = load(source, at), load(source, n * LANES // 2 + at)
            store(target, 2 * at, simd.zip_low(a, b))
            store(target, 2 * at + LANES, simd.zip_high(a, b))
        source, target = target, source


@inlined
def deliver(cells: Floats, source: Floats, first: int, filled: int, strip: Strip, n: int) -> None:
    """The inverse of `fetch`. The source is lost."""
    target = strip.sine
    for _ in range(_SHUFFLES):
        for at in range((n - 1) // 2 * LANES, -1, -LANES):  # downwards, as the last evens may run over
            a, b = load(source, 2 * at), load(source, 2 * at + LANES)
            store(target, at, simd.evens(a, b))
            store(target, n * LANES // 2 + at, simd.odds(a, b))
        source, target = target, source
    for at in range(0, filled * n, LANES):
        simd.store_some(cells, first * n + at, load(source, at), filled * n - at)


@kernel_as_written
def _respond(share: int, shares: int, detuning: Floats, out: Floats, totals: Floats, tables: Tables) -> None:
    n, rows, strip = tables.rings, len(out) // tables.rings, new_strip(tables.rings)
    strips = -(-rows // LANES)
    for first in range(strips * share // shares * LANES, strips * (share + 1) // shares * LANES, LANES):
        filled = min(LANES, rows - first)
        fetch(strip.detuning, detuning, first, filled, strip, n)
        cascade(strip, first % tables.rows, tables)
        for at in range(0, n * LANES, LANES):
            through, drop = load(strip.through, at), load(strip.drop, at)
            store(strip.through, at, drop - through)
            store(strip.drop, at, drop + through)
        deliver(out, strip.through, first, filled, strip, n)
        deliver(totals, strip.drop, first, filled, strip, n)


@kernel_as_written
def _tune(
    share: int, shares: int, weights: Floats, start: Floats, sides: Floats, out: Floats, tables: Tables,
    tolerance: float,
) -> None:  # fmt: skip
    """An array that does not apply is empty."""
    n, rows, strip = tables.rings, len(out) // tables.rings, new_strip(tables.rings)
    strips, restart = -(-rows // LANES), np.inf if len(sides) else RESTART
    for first in range(strips * share // shares * LANES, strips * (share + 1) // shares * LANES, LANES):
        filled = min(LANES, rows - first)
        for into, cells in ((strip.weight, weights), (strip.detuning, start), (strip.side, sides)):
            if len(cells):
                fetch(into, cells, first, filled, strip, n)
        tune(strip, first % tables.rows, filled, tables, tolerance, restart, min(len(start), 1))
        deliver(out, strip.detuning, first, filled, strip, n)


class FusedRows:
    """`Rows.respond` and `Rows.tune`, with no gradients."""

    def __init__(self, rows: Rows) -> None:
        self.rows, self._count = rows, rows.coupling.numel() // rows.rings
        constants, buses, offsets = (table.numpy() for table in rows.tables())
        # A strip starts at any multiple of this among the rows, and after the last comes the first again.
        stride = self._count - math.gcd(self._count, LANES) + LANES
        self._order = np.arange(stride) % self._count
        self.tables = Tables(
            self.in_strips(constants), self.in_strips(buses), offsets.copy(),
            self._count, stride, rows.rings, float(rows.efficiency), rows.spacing / 2,
        )  # fmt: skip

    def in_strips(self, of_rows: Floats) -> Floats:
        """The figures of each row, with figure k of the strip that starts at row r from k · stride + r on."""
        return simd.aligned(of_rows.reshape(self._count, -1)[self._order].T)

    def respond(self, detuning: Tensor) -> tuple[Tensor, Tensor]:
        weight, total = detuning.new_empty(detuning.shape), detuning.new_empty(detuning.shape)
        self._launch(_respond, (detuning, weight, total))
        return weight, total

    def tune(self, weight: Tensor, start: Tensor | None, side: Tensor | None, tolerance: float) -> Tensor:
        detuning = weight.new_empty(weight.shape)
        self._launch(_tune, (weight, start, side, detuning), float(tolerance))
        return detuning

    def _launch(self, kernel: object, cells: tuple[Tensor, *tuple[Tensor | None, ...]], *more: float) -> None:
        self.rows.check_shapes(*cells)
        arrays = [replay.flat_or_empty(None if t is None else t.detach()) for t in cells]
        replay.launch(kernel, cells[0].numel() * self.rows.rings * 24, *arrays, self.tables, *more)
