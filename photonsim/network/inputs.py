"""A batch of a model's inputs: a tensor, a tuple of positional inputs, or a mapping of keyword inputs."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from photonsim.errors import InputError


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
        inputs = tree_map_only(np.ndarray, torch.from_numpy, inputs)
        if not inputs.tensors:
            raise InputError(f"inputs must be a tensor, or a tuple or dict of tensors, not {given!r:.60}")
        if not inputs.tensors[0].numel():
            raise InputError(f"the inputs are empty: their shape is {inputs.shapes}")
        if not inputs.tensors[0].isfinite().all():  # later ones may be masks, which hold −inf
            raise InputError("the inputs hold NaN or infinite values, which cannot set a range")
        copy: Inputs = tree_map_only(Tensor, lambda tensor: tensor.detach().clone(), inputs)
        return copy

    @property
    def tensors(self) -> list[Tensor]:
        return [leaf for leaf in tree_leaves(self) if isinstance(leaf, Tensor)]

    @property
    def shapes(self) -> str:
        return ", ".join(str(tuple(tensor.shape)) for tensor in self.tensors)

    @property
    def samples(self) -> int:
        return len(self.tensors[0]) if self.tensors[0].ndim > 1 else 1

    def suited_to(self, model: nn.Module) -> "Inputs":
        """On the model's device, with floats in its dtype."""
        like = next(model.parameters(), self.tensors[0])
        moved: Inputs = tree_map_only(
            Tensor, lambda t: t.to(like if t.is_floating_point() else like.device), self
        )
        return moved
