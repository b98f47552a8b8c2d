"""What belongs to one connection: its errors, its status and its number format."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from photonsim.bench.lab import Array
from photonsim.bench.scpi.messages import Code, ScpiError, Unit, block

MAX_ERRORS = 32
MAX_VALUES = 1 << 20


@dataclass(eq=False)
class Session:
    errors: list[str] = field(default_factory=list)
    event_status: int = 0
    bits: int | None = None  # of a real number in a block; None for replies in ASCII
    swapped: bool = False

    def report(self, error: ScpiError) -> None:
        """As the standard has it, a full queue keeps its oldest entries, and its last says so."""
        self.event_status |= 32 if error.code.value > -200 else 16
        if len(self.errors) < MAX_ERRORS:
            self.errors.append(str(error))
        else:
            self.errors[-1] = str(ScpiError(Code.QUEUE_OVERFLOW))

    def next_error(self) -> str:
        return self.errors.pop(0) if self.errors else '0,"No error"'

    def take_event_status(self) -> int:
        status, self.event_status = self.event_status, 0
        return status

    def complete(self) -> None:
        self.event_status |= 1

    def clear(self) -> None:
        self.errors, self.event_status = [], 0

    @property
    def _block_type(self) -> np.dtype[Any]:
        return np.dtype(f"{'<' if self.swapped else '>'}f{(self.bits or 64) // 8}")

    def numbers(self, unit: Unit) -> Array:
        """A command's parameters: numbers between commas, or one block."""
        if not unit.text:
            raise ScpiError(Code.MISSING_PARAMETER)
        count = len(unit.blocks[0]) // self._block_type.itemsize if unit.blocks else unit.text.count(",") + 1
        if count > MAX_VALUES:
            raise ScpiError(Code.TOO_MUCH_DATA, f"a command takes {MAX_VALUES} numbers")
        if unit.blocks:
            if unit.text != "#" or not count or len(unit.blocks[0]) % self._block_type.itemsize:
                raise ScpiError(Code.INVALID_BLOCK_DATA, f"give one block of {self.bits or 64}-bit reals")
            with np.errstate(invalid="ignore"):
                return np.frombuffer(unit.blocks[0], self._block_type).astype(np.float64)
        try:
            return np.array(unit.text.replace("_", "?").split(","), dtype=np.float64)
        except ValueError:
            raise ScpiError(Code.DATA_TYPE_ERROR, "give numbers between commas, or a block") from None

    def data(self, values: Array) -> bytes:
        """A list of numbers as a reply."""
        if self.bits:
            return block(values.astype(self._block_type).tobytes())
        return ",".join(map(repr, values.ravel().tolist())).upper().encode()
