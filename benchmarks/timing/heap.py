"""Taking glibc's heap out of the comparison, and reading a process's memory. Linux only."""

import ctypes
import gc
import re
from pathlib import Path

import torch

_LIBC = ctypes.CDLL("libc.so.6")
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4  # from malloc.h


def keep_freed_memory():
    """For timing. By default, earlier allocations decide which contender pays for page faults."""
    _LIBC.mallopt(_MMAP_MAX, 0)
    _LIBC.mallopt(_TRIM_THRESHOLD, -1)


def return_freed_memory():
    """For measuring memory, so that what is resident is in use."""
    _LIBC.mallopt(_MMAP_THRESHOLD, 32 << 10)


def _status(field):
    return int(re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())[1]) << 10


def restart_peak(device="cpu"):
    """Forget the peak so far, and return the bytes now in use."""
    gc.collect()
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        return torch.cuda.memory_allocated()
    _LIBC.malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    return _status("VmRSS")


def peak(device="cpu"):
    return torch.cuda.max_memory_allocated() if device == "cuda" else _status("VmHWM")
