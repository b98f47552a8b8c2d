"""All that a laboratory can do to a die, simulated or real."""

from photonsim.bench.protocol import Bench, Limits
from photonsim.bench.simulated import SimulatedBench

__all__ = ["Bench", "Limits", "SimulatedBench"]
