"""Random streams that are named rather than drawn in turn, and leave torch's global generator alone."""

import functools

import torch
import xxhash

from photonsim.kernels.transfers import uploaded

_SUMMED_AT_ONCE = 1 << 22


def key(*names: object) -> int:
    """A 63-bit key for the stream with these names."""
    return xxhash.xxh3_64_intdigest("\0".join(map(str, names)).encode()) >> 1


def generator(*names: object, device: torch.device | str = "cpu") -> torch.Generator:
    """Each kind of device draws other numbers from it."""
    return torch.Generator(device).manual_seed(key(*names))


def normal(shape: tuple[int, ...], source: torch.Generator) -> torch.Tensor:
    return torch.randn(shape, generator=source, dtype=torch.float64, device=source.device)


def fingerprint(tensor: torch.Tensor) -> int:
    """A hash of a tensor's contents, which sees the edits that its version counter misses."""
    flat = tensor.detach().cpu().contiguous().as_strided([tensor.numel()], [1])  # one value keeps any stride
    return xxhash.xxh3_64_intdigest(flat.view(torch.uint8).numpy().data)


def checksum(weight: torch.Tensor) -> int | torch.Tensor:
    """Like `fingerprint`, for float32, and computed where the tensor is. It fits int64.

    On an accelerator it sums each value's bits times a random odd number for its row and one for its column,
    and keeps the 53 highest bits.
    """
    if weight.is_cpu:
        values = weight.numpy()  # in the order of memory, since a transposed copy would take far longer
        seed = 0 if values.flags.c_contiguous else key(*values.strides)
        return xxhash.xxh3_64_intdigest(values.ravel("K").data, seed) >> 1
    bits = weight.flatten(1).view(torch.int32)
    for_rows, for_columns = (_odd_numbers(axis, size, bits.device) for axis, size in enumerate(bits.shape))
    parts = bits.split(max(1, _SUMMED_AT_ONCE // bits.shape[1]))
    sums = torch.cat([(part * for_columns).sum(1) for part in parts])
    return (sums * for_rows).sum() >> 11


@functools.lru_cache(maxsize=512)
def _odd_numbers(axis: int, count: int, device: torch.device) -> torch.Tensor:
    drawn = torch.randint(1 << 62, (count,), generator=generator("checksum", axis), device="cpu")
    return uploaded(2 * drawn + 1, device)
