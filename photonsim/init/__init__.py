"""Initializers. Each changes a model in place and returns it."""

from photonsim.init.variance import Distribution, he_, variance_preserving_, xavier_

__all__ = ["Distribution", "he_", "variance_preserving_", "xavier_"]
