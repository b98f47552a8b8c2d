"""The kinds of weight bank, by the name that a chip's `bank.kind` gives."""

from photonsim.chip.banks.base import Bank, Response
from photonsim.chip.banks.behavioral import Behavioral
from photonsim.chip.banks.microring import Microring

KINDS: dict[str, type[Bank]] = {"behavioral": Behavioral, "microring": Microring}

__all__ = ["KINDS", "Bank", "Response"]
