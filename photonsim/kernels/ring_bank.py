"""A bank of rings from its controls to its weights and back, fused for float32 on the CPU.

`chip/banks/microring.py` and `heaters.py` say what is computed. A few turns at a time go through all the
steps, among which are those of `mixing.py` and `rings_cpu.py`.
"""

import math
from collections.abc import Callable
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np
from torch import Tensor

from photonsim.kernels import jit, replay, simd
from photonsim.kernels.blockwise import pieces
from photonsim.kernels.mixing import TURNS_AT_ONCE, Mixing, leak_turns
from photonsim.kernels.rings import RESTART
from photonsim.kernels.rings_cpu import FusedRows, Strip, Tables, cascade, deliver, fetch, new_strip, tune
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

_STRENGTH, _NONLINEARITY, _REACH, _UNHEATED, _ABSORBING, _WIDTH_SQUARED = range(6)
_Room = tuple[Strip, Floats, Floats]  # and a value for each ring of some turns, twice
_NONE = np.empty(0, np.float32)


class RingFigures(NamedTuple):
    figures: Floats  # (kinds, rings of all cores and a vector more), in the order of the names above
    rings: int  # of all cores
    cores: int
    height: int
    whole: int  # the fewest turns that fill whole strips
    steps: float  # of a heater's DAC; 0 for a perfect one
    by_current: bool  # and not by voltage
    rounds: int  # of the search for a heated ring's detuning


@inlined
def _figure(bank: RingFigures, kind: int, ring: int) -> Vec:
    return load(bank.figures, kind * bank.figures.shape[1] + ring)


@inlined
def _turns(turns: int, bank: RingFigures, share: int, shares: int) -> tuple[int, int]:
    """The first of a thread, and one past its last."""
    runs = -(-turns // bank.whole)
    return runs * share // shares * bank.whole, min(runs * (share + 1) // shares * bank.whole, turns)


@jit.helper()
def _room(turns: int, bank: RingFigures, tables: Tables) -> _Room:
    vectors = max(0, min(turns, TURNS_AT_ONCE)) * bank.rings // LANES + 3
    return new_strip(tables.rings), simd.workspace(vectors), simd.workspace(vectors)


@inlined
def _quantized(control: Vec, bank: RingFigures) -> Vec:
    control = simd.minimum(1.0, simd.maximum(0.0, control))
    return simd.rint(control * bank.steps) / bank.steps if bank.steps else control


@inlined
def _bent(power: Vec, nonlinearity: Vec, grown: bool) -> Vec:
    if grown:
        return power * fma(nonlinearity, power, 1.0)
    return power * 2.0 / (simd.sqrt(fma(nonlinearity * 4.0, power, 1.0)) + 1.0)


@inlined
def _heat_of(control: Vec, bank: RingFigures, ring: int) -> Vec:
    control = _quantized(control, bank)
    return _bent(control * control, _figure(bank, _NONLINEARITY, ring), bank.by_current)


@inlined
def _heat(
    own: Floats, controls: Floats, before: Floats, first: int, turns: int, bank: RingFigures, remainder: float
) -> None:
    """The detuning that each heater gives its own ring, in so many turns from the `first` on."""
    for ring in range(0, bank.rings, LANES):
        left, earlier = bank.rings - ring, floats(0.0)
        if remainder:
            source, at = (controls, (first - 1) * bank.rings) if first else (before, 0)
            earlier = _heat_of(load_some(source, at + ring, left), bank, ring)
        for at in range(ring, turns * bank.rings, bank.rings):
            heat = _heat_of(load_some(controls, first * bank.rings + at, left), bank, ring)
            store_some(own, at, fma(earlier - heat, remainder, heat) * _figure(bank, _STRENGTH, ring), left)
            earlier = heat


@inlined
def _light_up(shifts: Floats, lit: Floats, usual: float, turns: int, bank: RingFigures, drift: float) -> None:
    """From the heaters' shifts to the detunings, in place. The light is `usual`, or `lit` if that is −1."""
    for turn in range(turns):
        for ring in range(0, bank.rings, LANES):
            at, left = turn * bank.rings + ring, bank.rings - ring
            detuning = dark = load_some(shifts, at, left) + (_figure(bank, _UNHEATED, ring) + drift)
            absorbed = _figure(bank, _ABSORBING, ring) * (floats(usual) if usual >= 0 else load(lit, at))
            for _ in range(bank.rounds):
                detuning = dark + absorbed / fma(detuning, detuning, _figure(bank, _WIDTH_SQUARED, ring))
            store_some(shifts, at, detuning, left)


class _Responding(NamedTuple):
    """An array that does not apply is empty."""

    controls: Floats
    before: Floats  # the controls of the turn before the first
    light: Floats  # of each tile's channels
    used: Ints
    weights: Floats
    sums: Floats  # of each row's weights
    totals: Floats  # each row's mean
    notes: Floats  # of each strip: its detunings and its powers
    gain: Floats  # in strips
    spread: Floats
    remainder: float
    usual: float  # light
    of_totals: float


@inlined
def _respond_turns(
    job: _Responding, bank: RingFigures, tables: Tables, drift: float, room: _Room, turn: int, turns: int
) -> None:
    (strip, own, shifts), n, height, cores = room, tables.rings, bank.height, bank.cores
    _heat(own, job.controls, job.before, turn, turns, bank, job.remainder)
    leak_turns(own, job.spread, shifts, 0, turns, cores, height * n)
    for tile in range(turns * cores if len(job.light) else 0):
        for k in range(0, n, LANES):
            light = load_some(job.light, (turn * cores + tile) * n + k, n - k)
            for row in range(tile * height, (tile + 1) * height):
                store_some(own, row * n + k, light, n - k)
    _light_up(shifts, own, -1.0 if len(job.light) else job.usual, turns, bank, drift)
    for tile in range(turns * cores if len(job.used) else 0):
        for row in range(tile * height, (tile + 1) * height, LANES):
            store(own, row, floats(item(job.used, turn * cores + tile)))
    for top in range(0, turns * tables.rows, LANES):
        first, row, filled = (
            turn * tables.rows + top,
            top % tables.rows,
            min(LANES, turns * tables.rows - top),
        )
        fetch(strip.detuning, shifts, top, filled, strip, n)
        cascade(strip, row, tables)
        used, sums, total = load(own, top), floats(0.0), floats(0.0)
        for i in range(n):
            through, drop = load(strip.through, i * LANES), load(strip.drop, i * LANES)
            gain, note = load(job.gain, row + i * tables.stride), 3 * (first * n + i * LANES)
            weight, lit = (drop - through) * gain, simd.greater(used, i)
            store(strip.weight, i * LANES, weight)
            sums, total = fma(weight, lit, sums), fma((drop + through) * gain, lit, total)
            if len(job.notes):
                store(job.notes, note, load(strip.detuning, i * LANES))
                store(job.notes, note + LANES, through)
                store(job.notes, note + 2 * LANES, drop)
        if len(job.weights):
            deliver(job.weights, strip.weight, first, filled, strip, n)
        if len(job.sums):
            store_some(job.sums, first, sums, filled)
        if len(job.totals):
            store_some(job.totals, first, total * (job.of_totals / used), filled)


@kernel_as_written
def _respond(
    share: int, shares: int, job: _Responding, bank: RingFigures, tables: Tables, drift: float
) -> None:
    begin, end = _turns(len(job.controls) // bank.rings, bank, share, shares)
    room = _room(end - begin, bank, tables)
    for turn in range(begin, end, TURNS_AT_ONCE):
        _respond_turns(job, bank, tables, drift, room, turn, min(TURNS_AT_ONCE, end - turn))


@inlined
def _darken(detuning: Floats, turn: int, usual: float, bank: RingFigures, drift: float) -> Vec:
    """From a turn's detunings to the shifts that its heaters must give, in place. Returns the least."""
    least = floats(0.0)
    for ring in range(0, bank.rings, LANES):
        at, left = turn * bank.rings + ring, bank.rings - ring
        shift = wanted = load_some(detuning, at, left)
        if bank.rounds:
            spread = fma(wanted, wanted, _figure(bank, _WIDTH_SQUARED, ring))
            shift = wanted - _figure(bank, _ABSORBING, ring) * usual / spread
        store_some(detuning, at, shift - (_figure(bank, _UNHEATED, ring) + drift), left)
        least = simd.minimum(wanted, least)
    return least


@inlined
def _out_of_reach(own: Floats, turn: int, bank: RingFigures) -> Vec:
    excess = floats(0.0)
    for ring in range(0, bank.rings, LANES):
        wanted = load_some(own, turn * bank.rings + ring, bank.rings - ring)
        excess = simd.maximum(excess, simd.maximum(wanted * -1.0, wanted - _figure(bank, _REACH, ring)))
    return excess


@inlined
def _control_for(own: Vec, bank: RingFigures, ring: int) -> Vec:
    reached = simd.minimum(_figure(bank, _REACH, ring), simd.maximum(0.0, own))
    heat = reached / simd.maximum(1e-20, _figure(bank, _STRENGTH, ring))
    return _quantized(simd.sqrt(_bent(heat, _figure(bank, _NONLINEARITY, ring), not bank.by_current)), bank)


class Limits(NamedTuple):
    tolerance: float  # as for `Rows.tune`
    bluest: float  # a turn is left unsolved if a ring's detuning is further to the blue than this,
    excess: float  # or further out of its heater's reach than this


class _Solving(NamedTuple):
    tiles: Floats
    unsolved: Ints
    notes: Floats  # on the start; empty if there is none
    gain: Floats
    unspread: Floats
    usual: float
    limits: Limits


@inlined
def _solve_turns(
    job: _Solving, bank: RingFigures, tables: Tables, drift: float, room: _Room, turn: int, turns: int
) -> None:
    (strip, own, shifts), n, limits = room, tables.rings, job.limits
    for top in range(0, turns * tables.rows, LANES):
        first, row, filled = (
            turn * tables.rows + top,
            top % tables.rows,
            min(LANES, turns * tables.rows - top),
        )
        fetch(strip.weight, job.tiles, first, filled, strip, n)
        for i in range(n):
            gain, note = load(job.gain, row + i * tables.stride), 3 * (first * n + i * LANES)
            store(strip.weight, i * LANES, load(strip.weight, i * LANES) / gain)
            if len(job.notes):
                store(strip.detuning, i * LANES, load(job.notes, note))
                store(strip.through, i * LANES, load(job.notes, note + LANES))
                store(strip.drop, i * LANES, load(job.notes, note + 2 * LANES))
        tune(strip, row, filled, tables, limits.tolerance, RESTART, 2 if len(job.notes) else 0)
        deliver(shifts, strip.detuning, top, filled, strip, n)
    for t in range(turns):
        job.unsolved[turn + t] = simd.any_beyond((_darken(shifts, t, job.usual, bank, drift),), limits.bluest)
    leak_turns(shifts, job.unspread, own, 0, turns, bank.cores, bank.height * n)
    for t in range(turns):
        job.unsolved[turn + t] |= simd.any_beyond((_out_of_reach(own, t, bank),), limits.excess)
        for ring in range(0, 0 if job.unsolved[turn + t] else bank.rings, LANES):
            at, left = t * bank.rings + ring, bank.rings - ring
            control = _control_for(load_some(own, at, left), bank, ring)
            store_some(job.tiles, turn * bank.rings + at, control, left)


@kernel_as_written
def _solve(share: int, shares: int, job: _Solving, bank: RingFigures, tables: Tables, drift: float) -> None:
    begin, end = _turns(len(job.unsolved), bank, share, shares)
    room = _room(end - begin, bank, tables)
    for turn in range(begin, end, TURNS_AT_ONCE):
        _solve_turns(job, bank, tables, drift, room, turn, min(TURNS_AT_ONCE, end - turn))


class Ambience(NamedTuple):
    """What differs between the uses of one bank."""

    gain: Tensor  # from a row's transmissions to its weights
    light: float  # in every channel, unless each is given its own
    drift: Callable[[], float]  # what the temperature adds to each detuning: now, and in each replay


class FusedBank:
    """Tiles are contiguous, with the shape (turns, cores, rows, rings). Its methods can be recorded."""

    def __init__(self, rows: FusedRows, spread: Mixing, figures: list[Tensor], *scalars: float) -> None:
        """`figures` and `scalars` are in the order of `RingFigures`, and the latter start at its `steps`."""
        self._rows, self._spread, self._shape = rows, spread, rows.rows.coupling.shape
        rings = self._shape.numel()
        table = simd.aligned(np.ones((len(figures), rings + LANES), np.float32)).reshape(len(figures), -1)
        for row, figure in zip(table, figures, strict=True):
            row[:-LANES].reshape(self._shape)[:] = figure.numpy()
        whole = LANES // math.gcd(LANES, rows.tables.rows)
        self._bank = RingFigures._make([table, rings, *self._shape[:2], whole, *scalars])

    def _launch(self, kernel: object, job: _Responding | _Solving, ambience: Ambience) -> None:
        (_, height, width), cells = self._shape, len(job[0])
        given = job, self._bank, self._rows.tables
        replay.launch(kernel, cells * width * (24 + height), *given, latest=ambience.drift)

    def _gain(self, ambience: Ambience) -> Floats:
        return self._rows.in_strips(ambience.gain.expand(self._shape).numpy())

    def new_notes(self, turns: int) -> Floats:
        tables = self._rows.tables
        return np.asarray(simd.workspace(3 * -(-turns * tables.rows // LANES) * tables.rings))

    def respond(
        self, given: tuple[Tensor | None, ...], ambience: Ambience, out: tuple[Tensor | None, ...],
        notes: Floats | None, remainder: float = 0.0, of_totals: float = 1.0,
    ) -> None:  # fmt: skip
        """`given` are the first four fields of `_Responding`, and `out` the next three."""
        *inputs, used = given
        job = _Responding._make([
            *map(replay.flat_or_empty, inputs), replay.flat_or_empty(used, np.int64),
            *map(replay.flat_or_empty, out), _NONE if notes is None else notes, self._gain(ambience),
            self._spread.panels, float(remainder), ambience.light, float(of_totals),
        ])  # fmt: skip
        self._launch(_respond, job, ambience)

    def solve(
        self, tiles: Tensor, start: Tensor | None, ambience: Ambience, notes: Floats | None, unspread: Mixing,
        limits: Limits,
    ) -> Ints:  # fmt: skip
        """Overwrite weights with their controls, but for the turns that it returns a 1 for.

        A replay takes its start from the `notes`, if there are any, which `respond` must keep up to date.
        """
        unsolved, parts = np.empty(len(tiles), np.int64), [slice(None)]
        if start is not None and notes is None:
            parts = pieces(tiles)
        own = _NONE if start is None else self.new_notes(len(tiles[parts[0]])) if notes is None else notes
        figures = self._gain(ambience), unspread.panels, ambience.light, limits
        for part in parts:
            if start is not None:
                with replay.recorded(None) if own is notes else nullcontext():
                    self.respond((start[part], None, None, None), ambience, (None,) * 3, own)
            self._launch(_solve, _Solving(replay.flat(tiles[part]), unsolved[part], own, *figures), ambience)
        return unsolved
