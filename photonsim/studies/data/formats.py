"""Readers for the official files of MNIST, Fashion-MNIST and CIFAR-10, and for `.npz`."""

import gzip
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from photonsim.errors import InputError, reading

MAX_BYTES = 2**30
"""The most that one file may hold once decompressed."""

IDX_FILES = (
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
)
_CIFAR_IMAGE = (3, 32, 32)
_CIFAR_BATCH = 10_000


class Arrays(NamedTuple):
    """A data set as its files hold it, under the names that an `.npz` uses."""

    x_train: NDArray[Any]
    y_train: NDArray[Any]
    x_test: NDArray[Any]
    y_test: NDArray[Any]


def read_folder(folder: Path) -> Arrays:
    """Read the official files in a folder, each gzipped or not."""
    if any(_find(folder, name) for name in IDX_FILES):
        files = [_require(folder, name) for name in IDX_FILES]
        return Arrays(*map(_read_idx, files, (3, 1, 3, 1)))
    batches = [file for i in range(1, 6) if (file := _find(folder, f"data_batch_{i}.bin"))]
    if batches:
        return Arrays(*_read_cifar(batches), *_read_cifar([_require(folder, "test_batch.bin")]))
    raise InputError(
        f"{folder}: no data set here; expected {IDX_FILES[0]} and its three companions (MNIST, "
        "Fashion-MNIST), or data_batch_1.bin and test_batch.bin (CIFAR-10, binary version)"
    )


def read_npz(file: Path) -> Arrays:
    """Read the four arrays of an `.npz`, never unpickling."""
    with (
        reading(f"{file}: not a complete .npz of numeric arrays"),
        file.open("rb") as stream,
        np.lib.npyio.NpzFile(stream) as archive,
    ):
        _check_size(file, sum(member.file_size for member in archive.zip.infolist()) if archive.zip else 0)
        if set(Arrays._fields) <= set(names := archive.files):
            return Arrays(*(np.asarray(archive[name]) for name in Arrays._fields))
    raise InputError(
        f"{file}: needs the arrays {', '.join(Arrays._fields)}; it has {', '.join(names) or 'none'}"
    )


def _find(folder: Path, name: str) -> Path | None:
    return next((file for file in (folder / name, folder / f"{name}.gz") if file.is_file()), None)


def _require(folder: Path, name: str) -> Path:
    if file := _find(folder, name):
        return file
    raise InputError(f"{folder}: {name} (or {name}.gz) is missing")


def _check_size(file: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{file}: holds more than the limit of {MAX_BYTES:,} bytes")


@contextmanager
def _opened(file: Path) -> Iterator[IO[bytes] | gzip.GzipFile]:
    with (
        reading(f"{file}: cannot be read, or is cut short"),
        gzip.open(file) if file.suffix == ".gz" else file.open("rb") as stream,
    ):
        if not stream.peek(1):
            raise InputError(f"{file}: the file is empty")
        yield stream


def _read_idx(file: Path, dimensions: int) -> NDArray[np.uint8]:
    """IDX: two zero bytes, 8 for unsigned bytes, the rank, big-endian sizes, then the values."""
    with _opened(file) as stream:
        magic, sizes = stream.read(4), stream.read(4 * dimensions)
        if list(magic) != [0, 0, 8, dimensions] or len(sizes) < 4 * dimensions:
            raise InputError(f"{file}: not an IDX file of {'labels' if dimensions == 1 else 'images'}")
        shape = np.frombuffer(sizes, ">u4").tolist()
        _check_size(file, count := math.prod(shape))
        values = np.frombuffer(stream.read(count + 1), np.uint8)
        if values.size != count:
            raise InputError(
                f"{file}: cut short or damaged; its header promises {count:,} values "
                f"and it holds {'more' if values.size > count else f'{values.size:,}'}"
            )
        return values.reshape(shape)


def _read_cifar(files: list[Path]) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    records = np.concatenate([_cifar_records(file) for file in files])
    return records[:, 1:].reshape(-1, *_CIFAR_IMAGE), records[:, 0]


def _cifar_records(file: Path) -> NDArray[np.uint8]:
    """Each is one label byte, then the red, green and blue planes."""
    length = 1 + math.prod(_CIFAR_IMAGE)
    with _opened(file) as stream:
        content = np.frombuffer(stream.read(_CIFAR_BATCH * length + 1), np.uint8)
    if content.size > _CIFAR_BATCH * length:
        raise InputError(f"{file}: holds more than the limit of {_CIFAR_BATCH:,} images, a batch of CIFAR-10")
    if content.size % length or content[::length].max() > 9:
        raise InputError(
            f"{file}: cut short, or not CIFAR-10's records of {length} bytes "
            "that each start with a label from 0 to 9"
        )
    return content.reshape(-1, length)
