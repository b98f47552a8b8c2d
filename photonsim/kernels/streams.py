"""Random streams that are named rather than drawn in turn, and leave torch's global generator alone."""

import torch
import xxhash


def key(*names: object) -> int:
    """A 63-bit key for the stream with these names."""
    return xxhash.xxh3_64_intdigest("\0".join(map(str, names)).encode()) >> 1


def generator(*names: object) -> torch.Generator:
    return torch.Generator().manual_seed(key(*names))


def normal(shape: tuple[int, ...], source: torch.Generator) -> torch.Tensor:
    return torch.randn(shape, generator=source, dtype=torch.float64)


def fingerprint(tensor: torch.Tensor) -> int:
    """A hash of a tensor's contents, which sees the edits that its version counter misses."""
    return xxhash.xxh3_64_intdigest(
        tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data
    )
