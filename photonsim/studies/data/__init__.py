"""Data sets for studies."""

from photonsim.studies.data.dataset import NAMES, Dataset, load_data

__all__ = ["NAMES", "Dataset", "load_data"]
