"""A batch of a model's inputs: a tensor, a tuple of positional inputs, or a mapping of keyword inputs."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence
from torch.utils._pytree import tree_leaves, tree_map_only

from photonsim.errors import InputError
from photonsim.kernels.transfers import all_finite


def _is_packed(value: Any) -> bool:
    return isinstance(value, PackedSequence)


class Inputs(NamedTuple):
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @classmethod
    def of(cls, given: Any) -> "Inputs":
        """A checked copy of a batch."""
        if isinstance(given, Mapping):
            inputs = cls((), dict(given))
        else:
            inputs = cls(tuple(given) if type(given) in (tuple, list) else (given,), {})
        inputs = cls(*tree_map_only(np.ndarray, torch.from_numpy, inputs))
        if not inputs.tensors:
            raise InputError(f"inputs must be a tensor, or a tuple or dict of tensors, not {given!r:.60}")
        if not inputs.tensors[0].numel():
            raise InputError(f"the inputs are empty: their shape is {inputs.shapes}")
        if not all_finite(inputs.tensors[0]):  # later ones may be masks, which hold −inf
            raise InputError("the inputs hold NaN or infinite values, which cannot set a range")
        return inputs.copied()

    def copied(self) -> "Inputs":
        copy: Inputs = tree_map_only(Tensor, lambda tensor: tensor.detach().clone(), self)
        return copy

    @property
    def informative(self) -> bool:
        """Whether they can set a range."""
        return any(bool(first.count_nonzero()) and all_finite(first) for first in self.tensors[:1])

    @property
    def tensors(self) -> list[Tensor]:
        return [leaf for leaf in tree_leaves(self) if isinstance(leaf, Tensor)]

    @property
    def shapes(self) -> str:
        return ", ".join(str(tuple(tensor.shape)) for tensor in self.tensors)

    @property
    def samples(self) -> int:
        """How many the batch holds, if they lie along the first axis."""
        first = tree_leaves(self, _is_packed)[0]
        if _is_packed(first):
            return int(first.batch_sizes[0])
        return len(self.tensors[0]) if self.tensors[0].ndim > 1 else 1

    def samples_given(self, batch: int | None, length: int | None) -> int:
        """The same, knowing that a layer met `batch` sequences of this length, or no batch at all."""
        shape = self.tensors[0].shape
        if len(shape) < 2:
            return self.samples
        if batch in (None, 1) and length == shape[0]:
            return 1
        # A multiple of the first axis is rather a batch that was cut into windows.
        sequence_first = batch == shape[1] and (length in (None, shape[0]) or shape[1] % shape[0] != 0)
        return shape[1] if sequence_first else self.samples

    def suited_to(self, model: nn.Module) -> "Inputs":
        """A copy, which the model may change, on its device and with floats in its dtype."""
        like = next(model.parameters(), self.tensors[0])

        def move(value: Any) -> Any:
            if _is_packed(value):  # its lengths stay on the CPU
                return value.to(like.device, like.dtype if value.data.is_floating_point() else None)
            return value.to(like if value.is_floating_point() else like.device, copy=True)

        moved: Inputs = tree_map_only((Tensor, PackedSequence), move, self, _is_packed)
        return moved
