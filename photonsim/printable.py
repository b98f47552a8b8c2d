"""Text from users' files, made safe to show."""

import re

# Control codes but the line feed, overrides of the writing direction, and what UTF-8 or XML cannot hold.
_UNPRINTABLE = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    r"""With each character that would drive a terminal or break a file spelled out, as in `\x1b`."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)
