"""The deploy check: will a trained model hold its accuracy on a chip, and if not, what should change?"""

from photonsim.studies.check.loading import load_hardware, load_weights
from photonsim.studies.check.results import CheckResult
from photonsim.studies.check.runner import check

__all__ = ["CheckResult", "check", "load_hardware", "load_weights"]
