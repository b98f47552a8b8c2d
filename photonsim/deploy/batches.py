"""The user's batches: read once, checked, and kept on disk, so that every die is given the same ones."""

import itertools
import pickle
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_map, tree_map_only

from photonsim.errors import InputError
from photonsim.kernels import streams
from photonsim.network.inputs import Inputs
from photonsim.training import Samples

LARGEST_BATCH = 256


class Batch(NamedTuple):
    """Samples lie along the first axis. A tensor of another length, such as a mask, is common to all."""

    inputs: Inputs
    labels: Tensor

    @property
    def size(self) -> int:
        return len(self.labels)

    @property
    def given(self) -> Any:
        """The inputs in the form that a user gives."""
        return self.inputs.kwargs or self.inputs.args

    def _by_sample(self, leaf: Any) -> bool:
        return isinstance(leaf, Tensor) and leaf.shape[:1] == (self.size,)

    def take(self, rows: Tensor) -> "Batch":
        taken: Batch = tree_map_only(Tensor, lambda leaf: leaf[rows] if self._by_sample(leaf) else leaf, self)
        return taken

    def parts(self, most: int) -> Iterator["Batch"]:
        return map(self.take, torch.arange(self.size, device="cpu").split(most))

    def joined(self, other: "Batch") -> "Batch | None":
        """Both as one batch; None if they differ in more than their samples, as padded sequences may."""
        (ours, layout), (theirs, other_layout) = tree_flatten(self), tree_flatten(other)

        def match(a: Any, b: Any) -> bool:
            if isinstance(a, Tensor):  # a common tensor could pass for samples in a batch of another size
                return self._by_sample(a) and other._by_sample(b) and a.shape[1:] == b.shape[1:]
            return not isinstance(b, Tensor) and a == b

        if layout != other_layout or not all(map(match, ours, theirs)):
            return None
        both: Batch = tree_map(lambda a, b: torch.cat([a, b]) if isinstance(a, Tensor) else a, self, other)
        return both


class _Pickler(pickle.Pickler):
    """A plain tensor goes as its bytes, which load ten times as fast as with `torch.load`."""

    def reducer_override(self, value: Any) -> Any:
        if type(value) is Tensor:
            with suppress(TypeError, RuntimeError):  # for one that NumPy cannot hold
                return torch.from_numpy, (value.numpy(),)
        return NotImplemented


class Spool:
    """Batches on disk. It can be read any number of times, one batch at a time.

    Its file has no name, so the system removes it however the process ends.
    """

    def __init__(self, batches: Iterable[Batch]) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._ends, self.samples, self.largest = [0], 0, 0
        for batch in batches:
            try:
                _Pickler(self._file, pickle.HIGHEST_PROTOCOL).dump(batch)
                self._file.flush()
            except (OSError, RuntimeError) as error:
                raise InputError(
                    f"cannot keep a copy of the data in {tempfile.gettempdir()}; "
                    f"set TMPDIR to a disk with room: {error}"
                ) from None
            self._ends.append(self._file.tell())
            self.samples, self.largest = self.samples + batch.size, max(self.largest, batch.size)

    def __iter__(self) -> Iterator[Batch]:
        return map(self._batch, range(len(self._ends) - 1))

    def _batch(self, number: int) -> Batch:
        self._file.seek(self._ends[number])
        batch: Batch = pickle.load(self._file)  # our own file, which no one else can open
        return batch

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker cannot read our files, so it gets the batches themselves."""
        return list, (list(self),)

    def select(self, rows: NDArray[np.int64], joined: int) -> Iterator[Batch]:
        """The samples with these rising numbers, joined into batches of up to `joined`."""

        def parts() -> Iterator[Batch]:
            start = 0
            for batch in self:
                here = rows[(rows >= start) & (rows < start + batch.size)] - start
                start += batch.size
                if len(here):
                    yield batch.take(torch.from_numpy(here))

        return _joined(parts(), joined)

    def cut(self, most: int) -> "Spool":
        """In the same order, with no batch of more than `most` samples."""
        if self.largest <= most:
            return self
        return Spool(part for batch in self for part in batch.parts(most))

    def shuffled(self, seed: int, joined: int) -> "Spool":
        """In batches of up to `joined`. Unless all of them can be joined, samples stay in their own."""
        generator, row = streams.generator("shuffled", seed), torch.zeros(1, dtype=torch.int64, device="cpu")

        def order(count: int) -> Tensor:
            return torch.randperm(count, generator=generator, device="cpu")

        first = self._batch(0).take(row)
        if any(first.joined(batch.take(row)) is None for batch in self):
            return Spool(batch.take(order(batch.size)) for batch in self)
        singles = Spool(batch.take(row + number) for batch in self for number in range(batch.size))
        return Spool(_joined(map(singles._batch, order(self.samples).tolist()), joined))

    def typical(self, seed: int, size: int) -> Batch:
        """Drawn from all of the data, which may be sorted by class; or from one batch, if none join."""
        drawn = self.select(blocks(self.samples, 1, size, seed)[0], size)
        batch = max(
            itertools.chain(drawn, self),
            key=lambda batch: (min(batch.size, size), batch.inputs.tensors[0].shape[1:].numel()),
        )
        return batch.take(torch.from_numpy(blocks(batch.size, 1, size, seed)[0]))

    def halves(self, seed: int) -> tuple["Spool", "Spool"]:
        """At random, with no sample in both."""
        first = blocks(self.samples, 1, self.samples // 2, streams.key("halves", seed))[0]
        second = np.setdiff1d(np.arange(self.samples), first)
        return Spool(self.select(first, self.largest)), Spool(self.select(second, self.largest))


def _joined(parts: Iterable[Batch], most: int) -> Iterator[Batch]:
    """Neighbours as one batch, as far as they match and have no more than `most` samples together."""
    held = None
    for part in parts:
        if held is not None:
            if held.size + part.size <= most and (both := held.joined(part)) is not None:
                part = both
            else:
                yield held
        held = part
    if held is not None:
        yield held


def blocks(samples: int, count: int, size: int, seed: int) -> list[NDArray[np.int64]]:
    """`count` random sets of rising sample numbers, which overlap only once the samples run out."""
    order = np.random.default_rng(streams.key("blocks", seed)).permutation(samples)
    size = min(size, samples)
    return [np.sort(order.take(range(i * size, (i + 1) * size), mode="wrap")) for i in range(count)]


def checked_batches(batches: Samples | Iterable[Any]) -> Iterator[Batch]:
    """Each of the user's (inputs, labels), cut down to `LARGEST_BATCH` samples."""
    usage = "batches must be an iterable of (inputs, labels) pairs, such as [(x, y)] or a DataLoader"
    if isinstance(batches, Samples):
        batches = ((part.inputs, part.labels) for part in batches.in_order(LARGEST_BATCH))
    if not isinstance(batches, Iterable):
        raise InputError(f"{usage}, not a {type(batches).__name__}")
    number = 0
    for number, pair in enumerate(batches, 1):
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise InputError(f"{usage}, but item {number} is a {type(pair).__name__} and no such pair")
        try:
            batch = Batch(Inputs.of(pair[0]), torch.as_tensor(pair[1]).detach())
        except InputError as error:
            raise InputError(f"batch {number}: {error}") from None
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"batch {number}: inputs and labels must be numbers: {error}") from None
        if not batch.labels.ndim or batch.inputs.tensors[0].shape[:1] != batch.labels.shape[:1]:
            raise InputError(
                f"batch {number} has inputs of shape {batch.inputs.shapes} and labels of shape "
                f"{tuple(batch.labels.shape)}; both need the samples along their first axis"
            )
        yield from batch.parts(LARGEST_BATCH)
    if not number:
        raise InputError("the data is empty: it gave no batches. A generator can be read only once")
