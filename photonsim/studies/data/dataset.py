"""A data set from a name, a folder or an `.npz`, checked and turned into tensors."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from photonsim.errors import InputError
from photonsim.studies.data.downloads import DOWNLOADS, fetch
from photonsim.studies.data.formats import Arrays, read_folder, read_npz
from photonsim.training import Samples

NAMES = ("digits", *DOWNLOADS)


@dataclass(frozen=True)
class Dataset:
    """Training and test samples. Images have the shape (channels, height, width)."""

    name: str
    train: Samples
    test: Samples

    @property
    def input_shape(self) -> tuple[int, ...]:
        """The shape of one sample."""
        return tuple(self.train.inputs.shape[1:])

    @property
    def classes(self) -> int:
        """One more than the highest label."""
        return 1 + int(max(self.train.labels.max(), self.test.labels.max()))


def load_data(source: str | Path) -> Dataset:
    """Load one of `NAMES`, a folder of official files, or an `.npz`. A `Path` is never a name."""
    arrays = _read(source)
    train = _samples(arrays.x_train, arrays.y_train, f"{source}: the training")
    test = _samples(arrays.x_test, arrays.y_test, f"{source}: the test")
    if (arrays.x_train.dtype == np.uint8) != (arrays.x_test.dtype == np.uint8):
        raise InputError(
            f"{source}: training inputs are {arrays.x_train.dtype} and test inputs "
            f"{arrays.x_test.dtype}; give both one type, since only uint8 is divided by 255"
        )
    if train.inputs.shape[1:] != test.inputs.shape[1:]:
        raise InputError(
            f"{source}: training samples have the shape {arrays.x_train.shape[1:]}, "
            f"but test samples {arrays.x_test.shape[1:]}"
        )
    data = Dataset(Path(source).absolute().name, train, test)
    if not 2 <= data.classes <= len(train):
        raise InputError(
            f"{source}: the highest label is {data.classes - 1}, with {len(train)} training "
            "samples; number two or more classes 0, 1, 2, ..."
        )
    return data


def _read(source: str | Path) -> Arrays:
    if source == "digits":
        digits = load_digits()
        x_train, x_test, y_train, y_test = train_test_split(
            digits.images[:, None] / 16, digits.target, stratify=digits.target, random_state=0
        )
        return Arrays(x_train, y_train, x_test, y_test)
    path = fetch(str(source)) if source in DOWNLOADS else Path(source).expanduser()
    if path.is_dir():
        return read_folder(path)
    if path.is_file() and path.suffix.lower() == ".npz":
        return read_npz(path)
    raise InputError(
        f"{source}: no such data set; give one of {', '.join(NAMES)}, "
        "a folder that holds the official files, or an .npz file"
    )


def _samples(inputs: NDArray[Any], labels: NDArray[Any], subject: str) -> Samples:
    """Check one split; `subject` opens each message."""
    if inputs.dtype.kind not in "biuf" or inputs.ndim < 2 or not inputs.size:
        raise InputError(
            f"{subject} inputs must be real numbers with a row for each sample, "
            f"not {inputs.dtype} of shape {inputs.shape}"
        )
    if labels.shape not in ((len(inputs),), (len(inputs), 1)):
        raise InputError(
            f"{subject} set has {len(inputs)} inputs, but labels of shape {labels.shape}; "
            "give one class number for each"
        )
    if labels.dtype.kind not in "biuf" or not np.all(
        (labels >= 0) & (labels < 2.0**31) & (labels == np.floor(labels))
    ):
        raise InputError(f"{subject} labels must be whole numbers from 0 up")
    x = torch.from_numpy(inputs.astype(np.float32, order="C"))
    if not x.isfinite().all():
        raise InputError(f"{subject} inputs hold NaN or infinity")
    if inputs.dtype == np.uint8:  # pixels; other inputs, such as sequences, keep their values and shape
        x = (x.unsqueeze(1) if x.ndim == 3 else x).div_(255)
    y = torch.from_numpy(labels.astype(np.int64).ravel())
    return Samples(x, y)
