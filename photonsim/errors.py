"""The error that bad input raises."""


class InputError(ValueError):
    """A file, argument or tensor that cannot be used. The message names the cause."""
