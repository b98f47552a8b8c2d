"""Reaching the safe state, however a run ends."""

import signal
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

from photonsim.bench.protocol import Bench
from photonsim.errors import InputError

_TRIED = "The bench was told to go to its safe state."


class BenchError(InputError):
    """An instrument cannot be reached, does not answer, or reports a fault."""


@contextmanager
def _handling(
    numbers: list[signal.Signals], handler: Callable[[int, FrameType | None], None]
) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():  # which alone receives signals
        numbers = []
    earlier = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, previous in earlier.items():
            signal.signal(number, previous)


_ENDINGS = [signal.Signals[name] for name in ("SIGTERM", "SIGHUP") if name in signal.Signals.__members__]


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold back Ctrl-C and `kill` until the block ends."""
    held: list[int] = []
    try:
        with _handling([signal.SIGINT, *_ENDINGS], lambda number, _: held.append(number)):
            yield
    finally:
        if held:
            signal.raise_signal(held[0])


@contextmanager
def unwinding_on_kill() -> Iterator[None]:
    """Turn `kill` and a closed terminal into SystemExit, so that `with` blocks end as they should."""

    def leave(number: int, _: FrameType | None) -> None:
        raise SystemExit(128 + number)

    with _handling([number for number in _ENDINGS if signal.getsignal(number) == signal.SIG_DFL], leave):
        yield


def make_safe_after(bench: Bench, error: BaseException) -> None:
    """Try for the safe state, once for each error. A failure is a warning, so that it hides no cause."""
    if _TRIED in getattr(error, "__notes__", ()):
        return
    error.add_note(_TRIED)
    try:
        bench.make_safe()
    except Exception as failure:
        warnings.warn(f"check the bench by hand: {failure}", RuntimeWarning, stacklevel=2)


@contextmanager
def safe_on_error(bench: Bench) -> Iterator[None]:
    """Go to the safe state if the block ends in an error or Ctrl-C."""
    try:
        yield
    except BaseException as error:
        make_safe_after(bench, error)
        raise
