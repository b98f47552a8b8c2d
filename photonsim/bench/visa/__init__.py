"""A bench of instruments on PyVISA, described by a file."""
