"""The kinds of weight bank, by the name that a chip's `bank.kind` gives."""

from photonsim.chip.banks.base import Bank, Response
from photonsim.chip.banks.behavioral import Behavioral

KINDS: dict[str, type[Bank]] = {"behavioral": Behavioral}

__all__ = ["KINDS", "Bank", "Response"]
