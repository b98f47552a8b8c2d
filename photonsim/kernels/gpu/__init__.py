"""Kernels in Triton, for NVIDIA GPUs. Only the other modules of this package import Triton."""

import functools
import warnings
from typing import Any

import torch

_LEAST_CAPABILITY = (8, 0)  # tensor cores that take tf32


@functools.cache
def serves(device: torch.device) -> bool:
    """Whether these kernels run on `device`. Where they do not, plain torch does their work."""
    if device.type != "cuda":
        return False
    try:
        if torch.version.hip or torch.cuda.get_device_capability(device) < _LEAST_CAPABILITY:
            raise RuntimeError("they need an NVIDIA GPU of compute capability 8.0 or later")
        import triton

        triton.runtime.driver.active.get_current_target()  # which builds Triton's launcher with a C compiler
    except Exception as error:
        warnings.warn(f"photonsim's GPU kernels cannot run, so it will be much slower: {error}", stacklevel=1)
        return False
    return True


def launch(kernel: Any, programs: int, *args: Any, **options: Any) -> None:
    """Queue a kernel on the device of its first argument, which need not be torch's current one."""
    with torch.cuda.device_of(args[0]):
        kernel[(programs,)](*args, **options)
