"""All that a laboratory can do to a die, simulated or real."""

from photonsim.bench.lab import LabBench
from photonsim.bench.opening import open_bench
from photonsim.bench.protocol import Bench, Limits
from photonsim.bench.safety import BenchError, safe_on_error
from photonsim.bench.simulated import SimulatedBench

__all__ = ["Bench", "BenchError", "LabBench", "Limits", "SimulatedBench", "open_bench", "safe_on_error"]
