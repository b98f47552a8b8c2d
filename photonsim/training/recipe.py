"""How a network is trained: the optimizer, the batches and the length of the run."""

import math
from collections.abc import Iterable
from typing import Literal, Self

import torch
from pydantic import Field, model_validator

from photonsim.config import Spec


class Recipe(Spec):
    """An optimizer and a length, given as either `epochs` or `steps`."""

    optimizer: Literal["adam", "adadelta", "sgd"] = "adam"
    learning_rate: float = Field(default=1e-3, gt=0, le=1e6)
    schedule: Literal["constant", "cosine", "step"] = "constant"
    momentum: float = Field(default=0.9, ge=0, lt=1, description="SGD's momentum, Adam's β₁ or Adadelta's ρ")
    batch_size: int = Field(default=128, ge=1, le=2**31)
    epochs: int | None = Field(default=None, ge=1)
    steps: int | None = Field(default=None, ge=1)
    checkpoints: int = Field(default=10, ge=1, le=100_000, description="Points on the learning curve")

    @model_validator(mode="after")
    def _has_one_length(self) -> Self:
        if (self.epochs is None) == (self.steps is None):
            raise ValueError("give either epochs or steps, and not both")
        return self

    def total_steps(self, samples: int) -> int:
        """The number of optimizer steps on a training set of this size."""
        if self.epochs is not None:
            return math.ceil(self.epochs * samples / min(self.batch_size, samples))
        assert self.steps is not None
        return self.steps

    def learning_rate_at(self, progress: float) -> float:
        """The learning rate when this share of the steps has been taken."""
        if self.schedule == "cosine":
            return self.learning_rate * (1 + math.cos(math.pi * progress)) / 2
        if self.schedule == "step" and progress >= 0.5:
            return self.learning_rate / 10
        return self.learning_rate

    def build_optimizer(self, parameters: Iterable[torch.Tensor]) -> torch.optim.Optimizer:
        """A stock optimizer with these settings."""
        if self.optimizer == "sgd":
            return torch.optim.SGD(parameters, self.learning_rate, self.momentum)
        if self.optimizer == "adadelta":
            return torch.optim.Adadelta(parameters, self.learning_rate, self.momentum)
        return torch.optim.Adam(parameters, self.learning_rate, (self.momentum, 0.999), fused=True)
