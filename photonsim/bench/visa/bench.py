"""Carrying out the operations of a bench file."""

import time
from collections.abc import Mapping

import numpy as np

from photonsim.bench.lab import Array, LabBench
from photonsim.bench.protocol import Limits
from photonsim.bench.safety import BenchError, safe_on_error
from photonsim.bench.visa.file import BenchFile, Layout
from photonsim.bench.visa.link import Link
from photonsim.bench.visa.steps import Step
from photonsim.chip import Chip
from photonsim.errors import InputError

_NOTHING = np.zeros((1, 0))
_SETTERS = {"controls": "set_controls", "drive_v": "send", "bias_v": "set_bias"}


class VisaBench(LabBench):
    """Made by `open_bench`."""

    def __init__(self, chip: Chip, file: BenchFile, links: Mapping[str, Link]) -> None:
        super().__init__(chip, Limits(**file.limits.model_dump(exclude={"full_scale_a"})))
        self._file, self._links, self._layouts = file, links, file.layouts(chip)
        self._outputs_on = False
        for link in links.values():  # all of them, before any is sent a value
            link.identify()

    def start(self) -> None:
        for name in self._links:
            self._prepare(name)
        self.make_safe()

    def write_controls(self, controls: Array) -> None:
        self._operate("set_controls", controls.reshape(1, -1))

    def write_bias(self, bias_v: Array) -> None:
        self._operate("set_bias", bias_v.reshape(1, -1))

    def write_gain(self, full_scale_a: float) -> None:
        least, greatest = self._file.limits.full_scale_a
        if full_scale_a > greatest:
            raise InputError(
                f"full_scale_a of {full_scale_a:.6g} is outside the bench's limits, {least:g} to {greatest:g}"
            )
        self._operate("set_gain", np.array([[max(full_scale_a, least)]]))

    def read_symbols(self, drive_v: Array) -> Array:
        return self._measure("send", drive_v.reshape(len(drive_v), -1))

    def read_sweep(self, wavelengths_nm: Array) -> Array:
        return self._measure("sweep", wavelengths_nm[:, None])

    def time_s(self) -> float:
        if not self._file.operations.time_s:
            return super().time_s()
        with safe_on_error(self):
            return float(self._run("time_s")[0, 0])

    def write_safe(self) -> None:
        """Every instrument gets its steps, whichever others fail."""
        self._outputs_on = False
        plan = [
            (_SETTERS[name], np.full((1, self._layouts[_SETTERS[name]].sent), value))
            for name, value in self._file.safe
            if value is not None
        ]
        failures: dict[str, BenchError] = {}
        unprepared = set()  # these might misread a value, so they get only the fixed commands
        for operation, values in [*plan, ("outputs_off", _NOTHING)]:
            fixed = operation == "outputs_off"
            for step in getattr(self._file.operations, operation):
                name = self._file.instrument_of(step)
                try:
                    if fixed:
                        self._step(step, Layout(), values)
                    elif (step.write or step.sends) and name not in unprepared:
                        unprepared.add(name)
                        self._prepare(name)
                        unprepared.remove(name)
                        self._step(step, self._layouts[operation], values)
                except BenchError as error:
                    failures.setdefault(name, error)
        for name, link in self._links.items():
            try:
                if name not in failures:
                    link.check()
            except BenchError as error:
                failures[name] = error
        if failures:
            raise BenchError("the safe state is not confirmed: " + "; ".join(map(str, failures.values())))

    def _prepare(self, name: str) -> None:
        """Run an instrument's `on_open` steps, once a connection. A wait goes with the step before it."""
        link, owner, own = self._links[name], None, []
        if link.prepared:
            return
        for step in self._file.operations.on_open:
            owner = self._file.instrument_of(step) if step.command else owner
            own += [step] if owner == name else []
        if own:
            link.identify()
            for step in own:
                self._step(step, Layout(), _NOTHING)
            link.check()
        link.prepared = True

    def _measure(self, operation: str, values: Array) -> Array:
        rows = self._layouts[operation].rows
        parts = [
            self._operate(operation, values[first : first + rows]) for first in range(0, len(values), rows)
        ]
        return np.concatenate(parts).reshape(len(values), self.chip.cores, -1)

    def _operate(self, operation: str, values: Array) -> Array:
        if not self._outputs_on:
            self._run("outputs_on")
            self._outputs_on = True
        return self._run(operation, values)

    def _run(self, operation: str, values: Array = _NOTHING) -> Array:
        layout, steps = self._layouts[operation], getattr(self._file.operations, operation)
        readings = np.zeros((len(values), layout.read))
        names = dict.fromkeys(self._file.instrument_of(step) for step in steps if step.command)
        for name in names:
            self._prepare(name)
        for step in steps:
            readings += self._step(step, layout, values)
        for name in names:
            self._links[name].check()
        return readings

    def _step(self, step: Step, layout: Layout, values: Array) -> Array:
        """Carry out a step for `values`, (rows, channels). What it does not read is left 0."""
        rows, link = len(values), self._links[self._file.instrument_of(step)]
        readings = np.zeros((rows, layout.read))
        if step.wait_s:
            time.sleep(step.wait_s)
            return readings
        for channel, columns in step.turns(layout.width(step)):
            data = b""
            if step.sends:
                data = step.encoded(
                    values if step.read else values[:, columns], getattr(self._file.limits, layout.limit)
                )
            message = step.message(channel, rows, data)
            if step.read:
                numbers = link.read(message, step.block_type, rows * len(columns))
                readings[:, columns] = ((numbers - step.offset) / step.scale).reshape(rows, -1)
            elif step.query:
                link.query(message)
            else:
                link.write(message)
        return readings
