"""A data set from a name, a folder, an `.npz` or the user's function, checked and turned into tensors."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from photonsim.errors import InputError
from photonsim.kernels.transfers import all_finite
from photonsim.studies.data import pam4
from photonsim.studies.data.downloads import DOWNLOADS, fetch
from photonsim.studies.data.formats import Arrays, read_folder, read_npz
from photonsim.studies.user_code import is_reference
from photonsim.training import Samples, Task
from photonsim.training.task import ACCURACY, CLASSIFICATION, NEXT_TOKEN, REGRESSION
from photonsim.training.user_code import load_function, seeded

NAMES = ("digits", "pam4", *DOWNLOADS)


@dataclass(frozen=True)
class Dataset:
    """What `load_data` returns. Images have the shape (channels, height, width).

    Attributes:
        name: its name in reports.
        train: the `Samples` to train on.
        test: the `Samples` to score on.
    """

    name: str
    train: Samples
    test: Samples

    @property
    def input_shape(self) -> tuple[int, ...]:
        """The shape of one sample."""
        return tuple(self.train.tensors[0].shape[1:])

    @property
    def classes(self) -> int:
        """One more than the highest label, or 0 if the labels are no class numbers."""
        if self.train.labels.is_floating_point() or self.train.labels.ndim > 1:
            return 0
        return 1 + int(max(self.train.labels.max(), self.test.labels.max()))

    @property
    def outputs(self) -> int:
        """How many outputs a network needs, which is one for each class or target."""
        return self.classes or self.train.labels[0].numel()


def load_data(source: str | Path, task: Task | str = "classification") -> Dataset:
    """Load a data set.

    Args:
        source: the name of a built-in data set, a folder of official files, an `.npz`, or your own
            `MODULE:FUNCTION`. A `Path` is never a name.
        task: decides which labels are valid.
    """
    task, name = Task.of(task), Path(source).absolute().name
    train, test = (
        _made(str(source)) if is_reference(source) and not Path(source).exists() else _tensors(source, task)
    )
    train, test = (
        _checked(part, task, f"{source}: the {which}")
        for part, which in ((train, "training"), (test, "test"))
    )
    ours, theirs = ([tuple(tensor.shape[1:]) for tensor in part.tensors] for part in (train, test))
    if ours != theirs:
        raise InputError(
            f"{source}: training samples and their labels have the shapes {ours}, but test samples {theirs}"
        )
    data = Dataset(f"simulated {name}" if source == "pam4" else name, train, test)
    if task in (CLASSIFICATION, ACCURACY) and not 2 <= data.classes <= len(train):
        raise InputError(
            f"{source}: the highest label is {data.classes - 1}, with {len(train)} training "
            "samples; number two or more classes 0, 1, 2, ..."
        )
    return data


def _made(reference: str) -> tuple[Samples, Samples]:
    """The function may draw from the global generators, and gets the same numbers each time."""
    function = load_function(reference)
    try:
        with seeded("data"):
            made = function()
    except Exception as error:
        raise InputError(f"{reference}, called with no arguments: {type(error).__name__}: {error}") from None
    parts = (made.train, made.test) if isinstance(made, Dataset) else made
    if not (_is_pair(parts) and all(isinstance(part, Samples) or _is_pair(part) for part in parts)):
        raise InputError(
            f"{reference} must return (train, test), each Samples or (inputs, labels), not {made!r:.60}"
        )
    try:
        train, test = (part if isinstance(part, Samples) else Samples(*part) for part in parts)
    except InputError as error:
        raise InputError(f"{reference}: {error}") from None
    return train, test


def _is_pair(value: object) -> bool:
    return isinstance(value, tuple | list) and len(value) == 2


def _tensors(source: str | Path, task: Task) -> tuple[Samples, Samples]:
    arrays = _read(source)
    train = _samples(arrays.x_train, arrays.y_train, task, f"{source}: the training")
    test = _samples(arrays.x_test, arrays.y_test, task, f"{source}: the test")
    if (arrays.x_train.dtype == np.uint8) != (arrays.x_test.dtype == np.uint8):
        raise InputError(
            f"{source}: training inputs are {arrays.x_train.dtype} and test inputs "
            f"{arrays.x_test.dtype}; give both one type, since only uint8 is divided by 255"
        )
    return train, test


def _read(source: str | Path) -> Arrays:
    if source == "digits":
        from sklearn.datasets import load_digits  # a worker is sent its data, and need not import this
        from sklearn.model_selection import train_test_split

        digits = load_digits()
        x_train, x_test, y_train, y_test = train_test_split(
            digits.images[:, None] / 16, digits.target, stratify=digits.target, random_state=0
        )
        return Arrays(x_train, y_train, x_test, y_test)
    if source == "pam4":
        return pam4.simulate()
    path = fetch(str(source)) if source in DOWNLOADS else Path(source).expanduser()
    if path.is_dir():
        return read_folder(path)
    if path.is_file() and path.suffix.lower() == ".npz":
        return read_npz(path)
    raise InputError(
        f"{source}: no such data set; give one of {', '.join(NAMES)}, "
        "a folder that holds the official files, an .npz file, or your own MODULE:FUNCTION"
    )


def _samples(inputs: NDArray[Any], labels: NDArray[Any], task: Task, subject: str) -> Samples:
    """One split of a file; `subject` opens each message."""
    if inputs.dtype.kind not in "biuf" or inputs.ndim < 2 or not inputs.size:
        raise InputError(
            f"{subject} inputs must be real numbers with a row for each sample, "
            f"not {inputs.dtype} of shape {inputs.shape}"
        )
    if labels.shape[:1] != inputs.shape[:1]:
        raise InputError(f"{subject} set has {len(inputs)} inputs, but labels of shape {labels.shape}")
    if labels.dtype.kind not in "biuf":
        raise InputError(f"{subject} labels must be real or whole numbers, not {labels.dtype}")
    tokens = task is NEXT_TOKEN and inputs.dtype.kind in "iu"
    x = torch.from_numpy(inputs.astype(np.int64 if tokens else np.float32, order="C"))
    _check_finite(x, f"{subject} inputs")
    if inputs.dtype == np.uint8 and not tokens:  # pixels; other inputs keep their values and shape
        x = (x.unsqueeze(1) if x.ndim == 3 else x).div_(255)
    y = labels.astype(np.float64 if labels.dtype.kind == "f" else np.int64, order="C")
    return Samples(x, torch.from_numpy(y))


def _checked(samples: Samples, task: Task, subject: str) -> Samples:
    """With labels of the type that the task takes."""
    inputs, labels = samples.inputs, samples.labels.detach()
    if isinstance(inputs, torch.Tensor) and inputs.dtype == torch.float64:
        inputs = inputs.float()
    if task in (CLASSIFICATION, ACCURACY):
        advice = (
            "For other targets, name the task: `task: regression` in a study, `--task regression` in a "
            'command, or task="regression" in Python'
        )
        if labels.shape[1:] not in ((), (1,)):
            raise InputError(
                f"{subject} labels have the shape {tuple(labels.shape)}; "
                f"give one class number for each sample. {advice}"
            )
        if not ((labels >= 0) & (labels < 2.0**31) & (labels == labels.long())).all():
            raise InputError(f"{subject} labels must be whole numbers from 0 up. {advice}")
        labels = labels.long().flatten()
    elif labels.is_floating_point() or task.loss is REGRESSION.loss:
        labels = labels.float()
    samples = Samples(inputs, labels)
    _check_finite(samples.tensors[0], f"{subject} inputs")
    _check_finite(labels, f"{subject} labels")
    return samples


def _check_finite(values: torch.Tensor, subject: str) -> None:
    if not all_finite(values):
        raise InputError(f"{subject} hold NaN or infinity")
