"""Noticing that a layer's weights have changed, by whatever means.

A tensor's version counter misses fused optimizers and edits through `.data`, so the weights are hashed. With
few samples that takes as long as the multiply, so inference marks a parameter's memory as copy-on-write.
Torch clears that mark whenever it hands out the memory for writing, and copies nothing while no other tensor
shares it. As long as the mark stands, the last checksum therefore holds.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

import torch
from torch import Tensor, nn

from photonsim.kernels import streams
from photonsim.nn.geometry import in_float32

_held: ContextVar[dict[str, int | Tensor] | None] = ContextVar("held", default=None)


@contextmanager
def weights_held() -> Iterator[None]:
    """For calls between which no weight can change: each layer then looks at its weights only once."""
    token = _held.set({})
    try:
        yield
    finally:
        _held.reset(token)


def checksum(layer: str, weight: Tensor, inference: bool) -> int | Tensor:
    """That of `streams`, for the weight of the layer with this name. Autograd must be off for it."""
    if (held := _held.get()) and layer in held:
        return held[layer]
    marks = inference and type(weight) is nn.Parameter and weight.is_cpu and not weight.is_inference()
    found = _remembered(weight) if marks else _computed(weight)
    if held is not None:
        held[layer] = found
    return found


def _computed(weight: Tensor) -> int | Tensor:
    return streams.checksum(weight if weight.is_cpu and weight.dtype == torch.float32 else in_float32(weight))


def _remembered(weight: Tensor) -> int | Tensor:
    storage = weight.untyped_storage()
    form = weight._version, weight.dtype, weight.shape, weight.stride(), weight.storage_offset()
    earlier, found = vars(storage).get("_photonsim_checksum", (None, 0))
    if earlier != form or not torch._C._is_cow_tensor(weight):  # type: ignore[attr-defined]
        vars(storage).pop("_photonsim_checksum", None)
        found = _computed(weight)
        # Any other holder of the memory might be a NumPy array, which writes behind torch's back.
        if weight._use_count() == 1 and torch._C._storage_Use_Count(storage._cdata) == 2:  # type: ignore[attr-defined]
            with suppress(RuntimeError):  # for memory that torch does not own, or shares with other processes
                torch._lazy_clone(weight.detach())
                vars(storage)["_photonsim_checksum"] = form, found
    return found  # type: ignore[no-any-return]
