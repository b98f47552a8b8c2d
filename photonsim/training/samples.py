"""Labelled samples held in memory."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from photonsim.errors import InputError
from photonsim.kernels import streams
from photonsim.kernels.transfers import uploaded

_TOKENS_AT_ONCE, _FEWEST_TEXTS = 2048, 4


@dataclass(frozen=True)
class Samples:
    """Inputs, and labels of any shape, with the samples along the first axis.

    The inputs are a tensor, a tuple of positional inputs, or a dict of keyword inputs.
    """

    inputs: Any
    labels: Tensor

    def __post_init__(self) -> None:
        if not (isinstance(self.inputs, Tensor) and isinstance(self.labels, Tensor)):
            inputs = dict(self.inputs) if isinstance(self.inputs, Mapping) else self.inputs
            inputs, labels = tree_map_only(np.ndarray, _tensor, (inputs, self.labels))
            object.__setattr__(self, "inputs", inputs)
            object.__setattr__(self, "labels", labels)
            if not (self.tensors[:-1] and isinstance(labels, Tensor)):
                raise InputError(
                    "inputs must be a tensor, or a tuple or dict of them, and labels a tensor; not a "
                    f"{type(inputs).__name__} and a {type(labels).__name__}"
                )
        shape = self.tensors[0].shape
        if not shape or self.labels.shape[:1] != shape[:1] or not len(self):
            raise InputError(
                "samples need one or more inputs and one label for each, not inputs of shape "
                f"{tuple(shape)} and labels of shape {tuple(self.labels.shape)}"
            )

    @property
    def tensors(self) -> list[Tensor]:
        """The inputs', and then the labels."""
        if isinstance(self.inputs, Tensor) and isinstance(self.labels, Tensor):
            return [self.inputs, self.labels]
        return [leaf for leaf in tree_leaves([self.inputs, self.labels]) if isinstance(leaf, Tensor)]

    def __len__(self) -> int:
        return self.labels.shape[0]

    def __getitem__(self, rows: Tensor | slice) -> "Samples":
        return self._by_sample(
            lambda part: part[uploaded(rows, part.device) if isinstance(rows, Tensor) else rows]
        )

    def _selected(self, rows: Tensor) -> "Samples":
        """By their numbers, several times as fast as indexing."""
        return self._by_sample(lambda part: part.index_select(0, uploaded(rows, part.device)))

    def _by_sample(self, take: Callable[[Tensor], Tensor]) -> "Samples":
        """A tensor of another length, such as a mask that all samples share, stays as it is."""
        return self._mapped(lambda part: take(part) if part.shape[:1] == self.labels.shape[:1] else part)

    def to(self, device: torch.device) -> "Samples":
        if all(part.device == device for part in self.tensors):
            return self
        return self._mapped(lambda part: uploaded(part, device))

    def _mapped(self, function: Callable[[Tensor], Tensor]) -> "Samples":
        if isinstance(self.inputs, Tensor):
            return Samples(function(self.inputs), function(self.labels))
        return Samples(*tree_map_only(Tensor, function, (self.inputs, self.labels)))

    def outputs_of(self, model: nn.Module) -> Any:
        """Call a model with these inputs."""
        if isinstance(self.inputs, dict):
            return model(**self.inputs)
        return model(*self.inputs) if isinstance(self.inputs, tuple | list) else model(self.inputs)

    def at_once(self, count: int) -> int:
        """`count`, or fewer for texts, as a language model's outputs take much memory for each token."""
        first = self.tensors[0]
        if first.dtype not in (torch.int32, torch.int64):
            return count
        return min(count, max(_FEWEST_TEXTS, _TOKENS_AT_ONCE * len(first) // first.numel()))

    def draw(self, count: int, seed: int) -> "Samples":
        """Up to `count` different samples, at random."""
        return next(self.shuffled_batches(count, seed))

    def typical(self, count: int, seed: int) -> "Samples":
        """A draw that can go through a model as one batch."""
        return self.draw(self.at_once(count), seed)

    def in_order(self, size: int) -> Iterator["Samples"]:
        """One pass, in batches of up to this size."""
        size = self.at_once(size)
        return (self[start : start + size] for start in range(0, len(self), size))

    def shuffled_batches(self, size: int, seed: int, start: int = 0) -> Iterator["Samples"]:
        """Batches without end, in a new order each epoch. The first `start` are left out.

        An epoch's remainder is filled from the next: a last batch of a few samples would jolt the weights.
        """
        return map(self._selected, islice(self._shuffled_rows(min(size, len(self)), seed), start, None))

    def _shuffled_rows(self, size: int, seed: int) -> Iterator[Tensor]:
        generator, rows = torch.Generator().manual_seed(seed), torch.empty(0, dtype=torch.long, device="cpu")
        while True:
            if len(rows) < size:
                rows = torch.cat([rows, torch.randperm(len(self), generator=generator, device="cpu")])
            yield rows[:size]
            rows = rows[size:]

    def fingerprint(self) -> int:
        """A hash of the contents."""
        return streams.key(*map(streams.fingerprint, self.tensors))


def _tensor(array: np.ndarray[Any, Any]) -> Tensor:
    """NumPy's floats are doubles by default, and torch's are not."""
    return torch.as_tensor(array, dtype=torch.get_default_dtype() if array.dtype.kind == "f" else None)
