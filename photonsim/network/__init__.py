"""Compiling a PyTorch model onto a chip, and looking after the result."""

from photonsim.network.compile import advance, compile, reconnect
from photonsim.network.ranging import fit_ranges
from photonsim.network.state import load_runtime, save_runtime
from photonsim.network.summary import Summary, summary

__all__ = [
    "Summary",
    "advance",
    "compile",
    "fit_ranges",
    "load_runtime",
    "reconnect",
    "save_runtime",
    "summary",
]
