"""Running a numba kernel on as many threads as torch uses, and out of the sight of `torch.compile`."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import numba
import torch
from torch._C._dynamo.eval_frame import get_eval_frame_callback
from torch.autograd import forward_ad

_WORK_FOR_A_THREAD = 500_000  # multiply-adds; less does not pay for waking a thread
_P = ParamSpec("_P")
_T = TypeVar("_T")


def eager(function: Callable[_P, _T]) -> Callable[_P, _T]:
    """Makes `torch.compile` break its graph at `function`, and leave all that it calls alone.

    `torch.compiler.disable` does the same, but imports the compiler, which takes seconds.
    """
    hidden = torch._disable_dynamo(function)  # type: ignore[attr-defined]

    @functools.wraps(function)
    def call(*args: _P.args, **kwargs: _P.kwargs) -> _T:
        watched = torch.compiler.is_dynamo_compiling() or get_eval_frame_callback()
        return (hidden if watched else function)(*args, **kwargs)

    return call


def differentiating() -> bool:
    """Whether autograd is on, in either direction. If not, a kernel needs no `torch.autograd.Function`."""
    return torch.is_grad_enabled() or forward_ad._current_level >= 0


def takes(*tensors: torch.Tensor) -> bool:
    """Whether a kernel can stand in for torch on these."""
    return all(t.is_cpu and t.dtype == torch.float32 and not t.requires_grad for t in tensors)


def threads_for(work: int) -> int:
    if (worth := work // _WORK_FOR_A_THREAD) < 2:
        return 1
    return int(min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS, worth))


@eager
def run(kernel: Any, threads: int, *args: Any) -> None:
    """Call a `shared_kernel` with its work shared out among so many threads."""
    if threads == 1:
        kernel(0, 1, *args)
        return
    torch_threads, numba_threads = torch.get_num_threads(), numba.get_num_threads()
    numba.set_num_threads(threads)
    try:
        kernel.in_parallel(threads, *args)
    finally:
        numba.set_num_threads(numba_threads)
        if torch.get_num_threads() != torch_threads:  # numba resizes torch's OpenMP pool at first
            torch.set_num_threads(torch_threads)


class Launcher:
    """`run` with less on the way, for a caller that is `eager` already and always passes the same types.

    After the first call, numba need not work those out again, which takes as long as a small kernel.
    """

    def __init__(self, kernel: Any) -> None:
        self._kernel = kernel
        self._entry: Callable[[int, int, tuple[Any, ...]], None] | None = None

    def __call__(self, threads: int, *args: Any) -> None:
        if threads == 1 and self._entry is not None:
            self._entry(0, 1, args)
            return
        run(self._kernel, threads, *args)
        if len(compiled := [*self._kernel.overloads.values()]) == 1:
            self._entry = compiled[0].entry_point
