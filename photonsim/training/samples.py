"""Labelled samples held in memory."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from photonsim.errors import InputError
from photonsim.kernels.scalars import uploaded


@dataclass(frozen=True)
class Samples:
    """Inputs, and a class index for each."""

    inputs: Tensor
    labels: Tensor

    def __post_init__(self) -> None:
        if self.labels.shape != self.inputs.shape[:1] or not len(self):
            raise InputError(
                "samples need one or more inputs and one label for each, not inputs of shape "
                f"{tuple(self.inputs.shape)} and labels of shape {tuple(self.labels.shape)}"
            )

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: Tensor | slice) -> "Samples":
        return Samples(
            *(
                part[uploaded(rows, part.device) if isinstance(rows, Tensor) else rows]
                for part in (self.inputs, self.labels)
            )
        )

    def to(self, device: torch.device) -> "Samples":
        return Samples(uploaded(self.inputs, device), uploaded(self.labels, device))

    def draw(self, count: int, seed: int) -> "Samples":
        """Up to `count` different samples, at random."""
        return next(self.shuffled_batches(count, seed))

    def shuffled_batches(self, size: int, seed: int) -> Iterator["Samples"]:
        """Batches without end, in a new order each epoch.

        An epoch's remainder is filled from the next: a last batch of a few samples would jolt the weights.
        """
        generator = torch.Generator().manual_seed(seed)
        size, rows = min(size, len(self)), torch.empty(0, dtype=torch.long)
        while True:
            if len(rows) < size:
                rows = torch.cat([rows, torch.randperm(len(self), generator=generator)])
            yield self[rows[:size]]
            rows = rows[size:]
