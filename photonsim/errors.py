"""The error that bad input raises."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class InputError(ValueError):
    """A file, argument or tensor that cannot be used. The message names the cause."""


@contextmanager
def writing_to(folder: Path, action: str = "write") -> Iterator[None]:
    """Report a folder that cannot be written as bad input."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{folder}: cannot {action} there: {error.strerror}") from None
