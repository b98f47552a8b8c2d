"""Scoring a classifier."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import nn

from photonsim.kernels.placement import device_of
from photonsim.network.given import modes_kept
from photonsim.training.samples import Samples


@dataclass(frozen=True)
class Score:
    """Mean cross-entropy, and the share of samples misclassified."""

    loss: float
    error_pct: float


NO_SCORE = Score(math.nan, math.nan)


def evaluate(model: nn.Module, samples: Samples, batch_size: int = 512) -> Score:
    """Score one pass in `eval()` mode. Outputs that are not finite give NaN, never a guess."""
    device = device_of(model)
    with evaluating(model), torch.no_grad():
        logits = torch.cat([model(batch.to(device)) for batch in samples.inputs.split(batch_size)])
    logits = logits.to(samples.labels.device)
    if not logits.isfinite().all():
        return NO_SCORE
    wrong = int((logits.argmax(dim=1) != samples.labels).sum())
    loss = nn.functional.cross_entropy(logits.double(), samples.labels)
    return Score(float(loss), 100 * wrong / len(samples))


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Put a model in `eval()` mode, then each of its modules back as it was."""
    with modes_kept(model):
        model.eval()
        yield
