"""Recording the steps that fill some tensors, to fill them again when their inputs have changed in place.

In a small network, working out shapes, views and plans takes ten times as long as the arithmetic. A replay
skips all of that. Code that runs under `recorded` must therefore compute whatever depends on its inputs'
values through `launch`, `computed`, `derived` or `repeated`. Views and constants need nothing. With no
recording in progress, those four only do their work.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from photonsim.kernels import threads

_T = TypeVar("_T", bound=Tensor | tuple[Tensor, ...])


class Recording(list[Callable[[], object]]):
    """It holds the memory of every tensor that its steps read or write."""

    def replay(self) -> None:
        for step in self:
            step()


_current: ContextVar[Recording | None] = ContextVar("recording", default=None)


@contextmanager
def recorded(recording: Recording | None) -> Iterator[None]:
    """Add the steps that follow to `recording`. With None, they are added to none."""
    token = _current.set(recording)
    try:
        if recording is not None and torch.is_inference_mode_enabled():
            with torch.inference_mode(False), torch.no_grad():  # or no other mode could fill its tensors
                yield
        else:
            yield
    finally:
        _current.reset(token)


def in_progress() -> bool:
    return _current.get() is not None


def _noted(first: Callable[[], Any], again: Callable[[Any], Callable[[], object]]) -> Any:
    """What a step calls is a part of that step, and is not recorded by itself."""
    if (recording := _current.get()) is None:
        return first()
    token = _current.set(None)
    try:
        result = first()
    finally:
        _current.reset(token)
    recording.append(again(result))
    return result


def repeated(function: Callable[..., object], *args: Any) -> None:
    """Call a function that works in place."""
    step = partial(function, *args)
    _noted(step, lambda _: step)


def computed(operation: Callable[..., Tensor], *args: Any, **options: Any) -> Tensor:
    """The result of one of torch's operations that take `out`."""
    step = partial(operation, *args, **options)
    result: Tensor = _noted(step, lambda out: partial(step, out=out))
    return result


def derived(function: Callable[[], _T]) -> _T:
    """The tensor, or the tensors, that any function returns. A replay copies the new ones into them."""

    def again(old: Any) -> None:
        new: Any = function()
        for target, source in [(old, new)] if isinstance(old, Tensor) else zip(old, new, strict=True):
            target.copy_(source)

    result: _T = _noted(function, lambda old: partial(again, old))
    return result


def launch(kernel: Any, work: int, *args: Any, latest: Callable[[], object] | None = None) -> None:
    """Run a shared kernel on as many threads as `work`, in multiply-adds, pays for.

    `latest` gives its last argument, if that may differ in a replay.
    """
    run = partial(threads.Launcher(kernel), threads.threads_for(work), *args)
    step: Callable[[], None] = (lambda: run(latest())) if latest else run
    step()
    if (recording := _current.get()) is not None:
        recording.append(step)


def dense(tensor: Tensor) -> Tensor:
    """`tensor.contiguous()`."""
    return tensor if tensor.is_contiguous() else derived(tensor.contiguous)


def flat(tensor: Tensor) -> NDArray[Any]:
    """Its values for a kernel."""
    return dense(tensor).numpy().ravel()


def flat_or_empty(tensor: Tensor | None, dtype: type = np.float32) -> NDArray[Any]:
    """The same for an argument that a kernel can do without."""
    return np.empty(0, dtype) if tensor is None else flat(tensor)
