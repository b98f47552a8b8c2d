"""The vectors in nested structs, cells and matrices, named by the path to each."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from photonsim.calibration.labfiles.column import MIN_POINTS, Column, check_depth, check_size


def columns_in(value: Any, name: str = "", depth: int = 0) -> Iterator[Column]:
    """A matrix gives its columns or its rows, whichever are longer, as `name[1]`, `name[2]` and so on."""
    check_depth(depth)
    if isinstance(value, str | bytes):
        return
    for path, part in _parts(value, name):
        yield from columns_in(part, path, depth + 1)
    if isinstance(value, Mapping) or not (hasattr(value, "__array__") or _all_numbers(value)):
        return
    check_size(int(np.prod(getattr(value, "shape", len(value) if isinstance(value, list) else 1))))
    array = np.asarray(value).squeeze()
    if array.dtype.kind not in "iuf" or array.ndim not in (1, 2) or max(array.shape) < MIN_POINTS:
        return
    if array.ndim == 1:
        yield Column.of(name, array)
        return
    for index, vector in enumerate(array.T if array.shape[0] >= array.shape[1] else array):
        yield Column.of(f"{name}[{index + 1}]", vector)


def _all_numbers(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(
        isinstance(item, int | float | np.number) for item in value
    )


def _parts(value: Any, name: str) -> list[tuple[str, Any]]:
    dot = f"{name}." if name else ""
    if isinstance(value, Mapping):
        return [(f"{dot}{key}", value[key]) for key in value if not str(key).startswith("__")]
    if fields := getattr(value, "_fieldnames", None):  # a MATLAB struct inside a cell array
        return [(f"{dot}{key}", getattr(value, key)) for key in fields]
    if isinstance(value, np.ndarray) and value.dtype.names:
        return [(f"{dot}{key}", value[key]) for key in value.dtype.names]
    if isinstance(value, np.ndarray) and value.dtype == object:
        value = value.ravel().tolist()
    if not isinstance(value, list | tuple) or _all_numbers(value):
        return []
    if all(isinstance(item, Mapping) and item.keys() == value[0].keys() for item in value):
        fields = {key: [item[key] for item in value] for key in value[0]}  # a struct array, a reading each
        return [(f"{dot}{key}", items) for key, items in fields.items()]
    return [(f"{name}[{index + 1}]", item) for index, item in enumerate(value)]
