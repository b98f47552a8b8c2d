"""Reading what instruments and spreadsheets write: any of their files becomes a list of columns."""

import zipfile
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from photonsim.calibration.labfiles.arrays import columns_in
from photonsim.calibration.labfiles.column import MIN_POINTS, Column
from photonsim.calibration.labfiles.table import columns_of
from photonsim.calibration.labfiles.text import rows_of
from photonsim.errors import InputError

__all__ = ["Column", "read_columns"]

MAX_BYTES = 100 << 20
MAX_COLUMNS = 200


def read_columns(source: str | Path | Mapping[str, Any]) -> list[Column]:
    """The columns of a file, or of a mapping from headers to arrays. Each has a name of its own."""
    found = (
        _read(Path(source).expanduser()) if isinstance(source, str | Path) else list(columns_in(dict(source)))
    )
    columns = [column for column in found if len(column.known) >= MIN_POINTS]
    if len(columns) < 2:
        raise InputError(f"it holds no table of numbers with at least 2 columns and {MIN_POINTS} readings")
    if len(columns) > MAX_COLUMNS:
        raise InputError(f"it has {len(columns):,} columns, and the limit is {MAX_COLUMNS}")
    uses, seen = Counter(column.name for column in columns), Counter[str]()
    for index, column in enumerate(columns):
        if uses[column.name] > 1:
            seen[column.name] += 1
            columns[index] = replace(column, name=f"{column.name}[{seen[column.name]}]")
    return columns


def _read(path: Path) -> list[Column]:
    suffix = path.suffix.lower()
    try:
        size = path.stat().st_size
        if not path.is_file():
            raise InputError("it is not a file")
        if suffix in (".xlsx", ".xlsm", ".npz"):
            with zipfile.ZipFile(path) as archive:
                size = sum(member.file_size for member in archive.infolist())
        if size > MAX_BYTES:
            raise InputError(f"it holds more than the limit of {MAX_BYTES >> 20} MiB")
        return _READERS.get(suffix, _text)(path)
    except InputError:
        raise
    except (FileNotFoundError, PermissionError, NotADirectoryError) as error:
        raise InputError(str(error.strerror)) from None
    except Exception as error:  # each library has errors of its own for a damaged file
        if suffix not in _READERS:
            raise
        raise InputError(f"it cannot be read as a {suffix} file: {str(error)[:200]}") from None


def _text(path: Path) -> list[Column]:
    return columns_of(rows_of(path.read_text(encoding="utf-8-sig", errors="replace")))


def _workbook(path: Path) -> list[Column]:
    import openpyxl

    with path.open("rb") as file:
        book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        sheets = {}
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # some programs state them wrongly
            if columns := columns_of(list(sheet.iter_rows(values_only=True))):
                sheets[sheet.title] = columns
    return [
        replace(column, name=f"{title}.{column.name}") if len(sheets) > 1 else column
        for title, columns in sheets.items()
        for column in columns
    ]


def _matlab(path: Path) -> list[Column]:
    from scipy.io import matlab

    if matlab.matfile_version(str(path))[0] < 2:
        return list(columns_in(matlab.loadmat(str(path), simplify_cells=True)))
    import h5py

    def plain(node: Any, depth: int = 0) -> Any:
        """Version 7.3 is HDF5, in which a cell or a struct array holds references, and text is integers."""
        if depth > 16 or node.attrs.get("MATLAB_class") == b"char":
            return None
        if isinstance(node, h5py.Group):
            return {key: plain(node[key], depth + 1) for key in node if not key.startswith("#")}
        if node.nbytes > MAX_BYTES:
            raise InputError(f"it holds more than the limit of {MAX_BYTES >> 20} MiB")
        if node.dtype == object:
            return [plain(node.file[reference], depth + 1) for reference in node[()].ravel()]
        return node[()].item() if node.size == 1 else node[()].T

    with h5py.File(path) as file:
        return list(columns_in(plain(file)))


def _numpy(path: Path) -> list[Column]:
    with np.load(path, allow_pickle=False) as archive:
        return list(columns_in(archive))


_READERS: dict[str, Callable[[Path], list[Column]]] = {
    ".xlsx": _workbook,
    ".xlsm": _workbook,
    ".mat": _matlab,
    ".npz": _numpy,
}
