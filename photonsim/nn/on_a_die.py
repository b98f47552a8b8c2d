"""Running a layer on a simulated die, through the fast path."""

import copy
import math
import threading
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from photonsim.chip import layers, link, self_heating
from photonsim.chip.banks import Circumstances, Results
from photonsim.chip.die import Die
from photonsim.chip.expected import FAR, rms, weight_errors
from photonsim.chip.modulators import modulation_errors
from photonsim.chip.self_heating import USUAL_LIGHT
from photonsim.chip.tiling import Tiling
from photonsim.kernels import heating, replay, streams
from photonsim.kernels.job import Optics
from photonsim.kernels.passes import Call, Pass
from photonsim.kernels.transfers import uploaded
from photonsim.nn.hardware import Hardware
from photonsim.nn.program import Loading, Pieces, Program
from photonsim.nn.reads import send_reads

_SLIGHT_HEATING = 0.05  # of that which makes a ring bistable: a weight is then linear in its mean light
_LEAST_SAMPLED, _MOST_SAMPLED = 32, 4096  # vectors of a pass, for its mean light
_MANY_VECTORS = 2048  # beside whose multiply it costs little to solve the rings again


class DieHardware(Hardware):
    """The physics is solved when the weights or the temperature change; inputs meet one tiled multiply."""

    loads_ahead = True
    _most_cells = 0  # of any layer whose weights were interpolated

    def __init__(self, die: Die, twin: Die) -> None:
        super().__init__(die.chip, twin)
        # Currents are read in the twin's unit, so a laser that has sagged since calibration loses gain.
        self._brightness = link.unit_current_a(die.chip) / link.unit_current_a(twin.chip)
        self.die, self.exact = die, die.flawless and twin.flawless and self._brightness == 1
        self._use_activations_of(die)
        self._heating, self._held_earlier = self_heating.strength(die.chip), self._held
        self._modulation, self._channel = modulation_errors(die, twin), die.channel
        self._modulation_on: dict[torch.device, Tensor] = {}
        # Tiles that take the same inputs may share one draw of RIN, but not where RIN leads the noise.
        rin = (
            self.noise.rin
            * self.chip.bank.inputs
            * (self.chip.bank.weight_range**2 / 3 + self.link.offset**2)
        )
        self._shared_light = self.chip.cores == 1 and rin <= self.noise.dark / 2
        zero = self._modulation.shape[-1] // 2 if self.link.coherent else 0  # the knot of that level
        idle = self._modulation[..., zero : zero + 1]
        self._idle_level, self._idle_power = (
            float(x.mean().nan_to_num()) for x in (idle, self.link.power(idle))
        )

    @property
    def far_from_twin(self) -> bool:
        return not self.exact and (
            self._brightness > 1 + FAR or rms(weight_errors(self.die, self.twin)[1]) > FAR
        )

    @property
    def target(self) -> Die:
        return self.die

    def advance(self, seconds: float) -> None:
        self.die = self.die.after(seconds)

    def state(self) -> dict[str, Tensor]:
        return super().state() | {"time_s": torch.tensor(self.die.time_s, dtype=torch.float64, device="cpu")}

    def restore(self, state: dict[str, Tensor]) -> None:
        super().restore(state)
        self.die = replace(self.die, time_s=float(state["time_s"]))

    def copied(self) -> Self:
        return copy.copy(self) if self.die.remainder else self

    def rewound(self) -> Self:
        other = self.copied()
        other._held = self._held_earlier
        return other

    def recordable(self, program: Program, vectors: int) -> object:
        """In inference, no recording may hold a further copy of the weights."""
        if self._jitters:
            return None
        if self._heating and not program.training:  # after one call, the room that the layers share is known
            loading, shares = program.loading, self._interpolates(vectors) and not self.link.offset
            ready = shares and loading.interpolated and loading.conditions == self._conditions(program)
            return (loading, threading.get_ident()) if ready else None
        if self._heating or program.recording is not None:  # the optics then follow the die in a replay
            return True
        return None if self.link.offset else (self.die.warming_k,)

    def multiply(self, call: Call, program: Program, passes: Sequence[Pass], reads: int, lit: bool) -> None:
        if self._jitters and (controls := program.controls) is not None:
            source = streams.generator(call.key, device=controls.device)
            controls = self.die.bank(controls).jittered(controls, source)
            program = replace(program, controls=controls, loading=Loading(), recording=None)
        if program.loading.recording is None and program.loading.conditions != self._conditions(program):
            program.loading = Loading(self._conditions(program))
        for one in passes:
            optics = self._heated(call, program, one, reads, lit) if self._heating else self._usual(program)
            send_reads(self, self._channel, call, one, optics, reads, lit)
        if self.die.remainder:
            replay.repeated(
                self._hold, program, program.loading.last if program.controls is None else program.controls
            )

    def _hold(self, program: Program, controls: Tensor) -> None:
        self._held_earlier, self._held = self._held, self._held.after(controls, program.tiling, program.token)

    @cached_property
    def _jitters(self) -> bool:
        return self.die.bank(torch.empty(0, dtype=torch.float32, device="cpu")).jitters

    def _conditions(self, program: Program) -> object:
        return program.token, self.die.warming_k

    def _usual(self, program: Program) -> Optics:
        """Where light heats nothing."""
        if (loading := program.loading).optics is None and program.recording is not None:
            with replay.recorded(recording := replay.Recording()):
                loading.optics, loading.recording = self._solved(program), recording
            loading.after = self._held.sources
        if loading.recording is not None:
            replay.repeated(self._bring_up_to_date, program, loading.recording)
        elif loading.optics is None or self.die.remainder:
            totals, weights = self._tables(program)
            with nullcontext() if self.die.remainder else replay.recorded(None):
                program.loading.optics = self._optics(
                    program.tiling, program.tiling.by_block(weights), totals
                )
        assert program.loading.optics is not None
        return program.loading.optics

    def _bring_up_to_date(self, program: Program, optics: replay.Recording) -> None:
        loading, conditions = program.loading, self._conditions(program)
        if loading.conditions != conditions or loading.after != self._held.sources:
            loading.conditions = None  # should it be interrupted
            optics.replay()
            loading.conditions, loading.after = conditions, self._held.sources

    def _heated(self, call: Call, program: Program, one: Pass, reads: int, lit: bool) -> Optics:
        """In the mean light of this pass. A slight heating is interpolated, where that saves time."""
        tiling, count, slight = program.tiling, one.windows.count, self._heating <= _SLIGHT_HEATING
        most = min(max(_LEAST_SAMPLED, count // 16), _MOST_SAMPLED) if slight else _MOST_SAMPLED
        chosen = heating.sampled(count, most, one.windows.source.device)
        floor, equalizer = 0.0 if lit else self.floor, self.equalizer(reads)
        light = heating.mean_light(one.windows, one.scaling, chosen, tiling.width, floor, call.inputs(one))
        if dark := equalizer.before + equalizer.after:  # vectors around the pass, which the equalizer reads
            light = replay.computed(torch.lerp, light, torch.full_like(light, floor), dark / (count + dark))
        if program.training or not self._interpolates(count):
            return self._solved(program, tiling.for_each_turn(light))
        totals, *line = self._tables(program)
        self._most_cells, program.loading.interpolated = max(self._most_cells, line[0].numel()), True
        tiles = heating.Linearized(*line).at(light, program.twin.light, tiling.blocks[1], self._most_cells)
        return self._optics(tiling, tiles, totals)

    def _interpolates(self, vectors: int) -> bool:
        return self._heating <= _SLIGHT_HEATING and vectors < _MANY_VECTORS

    def needs_controls(self, vectors: int, program: Program | None = None) -> bool:
        if self._jitters or self.metered or (self._heating and not self._interpolates(vectors)):
            return True
        return program is not None and program.loading.conditions != self._conditions(program)

    def load(self, program: Program, pieces: Pieces, room: Tensor | None = None) -> None:
        """A new `Loading` takes the rows' totals, and the weights: plain or `Linearized`."""
        loading, turns = Loading(self._conditions(program), self._held.sources), program.tiling.turns
        room = None if self._heating else room
        for part, controls in pieces:
            if loading.last is None:
                used, before = program.tiling.used(controls.device), self._held.turn(controls)
                loading.first, loading.last = controls[:1].clone(), controls[:0]
            loading.last = torch.cat([loading.last, controls[-2:]])[-2:]
            out = None if room is None or self.die.remainder else room[part]
            rows, before = self._rows(program, controls, used[part], before, out), loading.last[-1:]
            if not loading.tables:
                own = () if room is None else (room,)
                new = (row.new_empty(turns, *row.shape[1:]) for row in rows[: len(rows) - len(own)])
                loading.tables = (*new, *own)
            for table, row in zip(loading.tables, rows, strict=True):
                table[part] = row
        program.loading = loading

    def _rows(
        self, program: Program, controls: Tensor, used: Tensor, before: Tensor, out: Tensor | None = None
    ) -> tuple[Tensor, ...]:
        """Those of a loading's tables, for some turns."""
        weights, totals = self._applied(program, controls, used, before, out=out)
        if not self._heating:
            return totals, weights
        step = math.copysign(0.25, 0.5 - program.twin.light)
        light = torch.full_like(weights[:, :, 0], program.twin.light + step)
        moved = self._applied(program, controls, used, before, light)[0]
        return totals, *heating.Linearized.of(weights, moved.sub_(weights).div_(step))

    def _tables(self, program: Program) -> tuple[Tensor, ...]:
        """Those of its loading, after what the cores hold now."""
        if not program.loading.tables:
            with replay.recorded(None):
                self.load(program, program.in_pieces())
        if self.die.remainder:
            if (loading := program.loading).shared:
                program.loading = replace(
                    loading, tables=tuple(map(torch.clone, loading.tables)), shared=False
                )
            replay.repeated(self._settle, program, program.loading)
        return program.loading.tables

    def _settle(self, program: Program, loading: Loading) -> None:
        """Only the first turn depends on what the cores hold."""
        if loading.after != self._held.sources and (first := loading.first) is not None:
            loading.after = None  # should it be interrupted
            used = program.tiling.used(first.device)[:1]
            rows = self._rows(program, first, used, self._held.turn(first))
            with torch.inference_mode():  # in which the tables may have been made
                for table, row in zip(loading.tables, rows, strict=True):
                    table[:1] = row
            loading.after = self._held.sources

    def _solved(self, program: Program, light: Tensor | None = None) -> Optics:
        """The optics, from all the controls at once."""
        controls, tiling, before = program.controls, program.tiling, None
        assert controls is not None
        if self.die.remainder:
            before = torch.empty_like(controls[:1])
            replay.repeated(lambda: before.copy_(self._held.turn(before)))
        weights, totals = self._applied(program, controls, tiling.used(controls.device), before, light)
        return self._optics(tiling, tiling.by_block(weights), totals)

    def _applied(
        self, program: Program, controls: Tensor, used: Tensor, before: Tensor | None,
        light: Tensor | None = None, out: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:  # fmt: skip
        """The weights of some turns and their rows' shot noise, in the order of the tiles."""
        usual, brightness = program.twin.light if light is None else USUAL_LIGHT, self._brightness
        shot = self.noise.shot * brightness / self.chip.bank.weight_range
        use = Circumstances(before if self.die.remainder else None, light, used, brightness, shot)
        weights = program.tiling.room(controls) if out is None else out
        totals = weights.new_empty(weights.shape[:-1])
        layers.respond(lambda: self.die.in_light(usual), controls, Results(weights, totals=totals), use)
        if self.link.offset:
            replay.repeated(weights.add_, self.link.lift * brightness)
        return program.tiling.in_order(weights), program.tiling.in_order(totals)

    def _optics(self, tiling: Tiling, tiles: Tensor, totals: Tensor) -> Optics:
        brightness, weight_range, used = self._brightness, self.chip.bank.weight_range, tiling.last_width
        if (device := tiles.device) not in self._modulation_on:
            self._modulation_on[device] = uploaded(self._modulation, device)
        modulation, shot = self._modulation_on[device], tiling.by_block(totals)
        idle = tiles.new_zeros(*tiles.shape[:2], tiling.height)
        if used < tiling.width:
            idle = replay.derived(lambda: tiles[:, :, -1, :, used:].sum(-1) * self._idle_level)
        by_row = self.link.dark_by_row
        dark = (
            uploaded(torch.tensor(by_row, dtype=torch.float32, device="cpu"), device)
            if by_row
            else self.noise.dark
        )
        return Optics(
            tiles=tiles,
            shot=shot,
            idle_current=idle,
            idle_light=(tiling.width - used) * self._idle_power,
            modulation=modulation.roll(-tiling.first_core, 0) if tiling.first_core else modulation,
            dark=dark * (brightness / weight_range) ** 2,
            rin=self.noise.rin,
            shared_light=self._shared_light,
        )
