"""What a study compares. An arm is one initializer on one chip, trained in one way."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

import torch
from torch import nn

from photonsim import init
from photonsim.models import Activation

InitName = Literal["relu", "xavier", "he", "variance_preserving"]
Mode = Literal["ex_situ", "in_situ"]


class Arm(NamedTuple):
    """The runs of an arm differ only in their seed."""

    init: InitName
    chip: str
    training: Mode


class Rule(Protocol):
    """An initializer of `photonsim.init`."""

    def __call__(
        self, model: nn.Module, *, distribution: init.Distribution, generator: torch.Generator
    ) -> nn.Module: ...


@dataclass(frozen=True)
class Initializer:
    """A rule for the weights, with the activation that the network then uses."""

    label: str
    activation: Activation
    rule: Rule


INITIALIZERS: dict[InitName, Initializer] = {
    "relu": Initializer("ReLU baseline", "relu", init.he_),
    "xavier": Initializer("Xavier", "mzm", init.xavier_),
    "he": Initializer("He", "mzm", init.he_),
    "variance_preserving": Initializer("variance-preserving", "mzm", init.variance_preserving_),
}
MODE_LABELS: dict[Mode, str] = {"ex_situ": "ex situ", "in_situ": "in situ"}
