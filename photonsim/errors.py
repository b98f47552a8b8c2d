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


@contextmanager
def reading(complaint: str) -> Iterator[None]:
    """Around a library that parses a file. Each has errors of its own for a damaged one, and lists none."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0][:200]
        raise InputError(f"{complaint}: {cause or type(error).__name__}") from None


def check_version(source: object, found: object, known: int) -> None:
    """A release reads every version of a stored format from 1 to its own."""
    if not (str(found).isdecimal() and len(str(found)) < 10 and int(str(found))):
        raise InputError(f"{source}: states no valid format version")
    if int(str(found)) > known:
        raise InputError(
            f"{source}: version {found} of the format is from a later photonsim, and this one reads up to "
            f"version {known}; upgrade photonsim"
        )
