"""What a weight bank is, and the banks with a cell for each weight. `chip/bank_kinds.py` lists all kinds."""

from photonsim.chip.banks.base import Bank, Circumstances, Response, Results, Surroundings

__all__ = ["Bank", "Circumstances", "Response", "Results", "Surroundings"]
