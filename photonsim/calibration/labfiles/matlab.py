"""The variables of a `.mat` file, of any version."""

import struct
import zlib
from pathlib import Path
from typing import Any

from photonsim.calibration.labfiles.column import MAX_BYTES, check_bytes, check_depth

_HEADER_BYTES, _COMPRESSED = 128, 15
_BYTES_A_NODE = 1024  # counted at least, so that a host of empty cells meets the limit too


def read_matlab(path: Path) -> Any:
    from scipy.io import matlab

    major, _ = matlab.matfile_version(str(path))
    if major == 2:
        return _read_hdf5(path)
    if major == 1:
        _check_unpacked(path.read_bytes())
    return matlab.loadmat(str(path), simplify_cells=True)


def _check_unpacked(content: bytes) -> None:
    """SciPy unpacks without limit. Each variable follows a tag of its type and its length."""
    tag = struct.Struct("<II" if content[_HEADER_BYTES - 2 : _HEADER_BYTES] == b"IM" else ">II")
    start, total = _HEADER_BYTES, 0
    while start + tag.size <= len(content):
        kind, length = tag.unpack_from(content, start)
        data = content[start + tag.size : (start := start + tag.size + length)]
        if kind == _COMPRESSED:
            data = zlib.decompressobj().decompress(data, MAX_BYTES + 1)
        check_bytes(total := total + max(len(data), _BYTES_A_NODE))


def _read_hdf5(path: Path) -> Any:
    """Version 7.3, in which a cell or a struct array holds references, and text is integers."""
    import h5py

    total = 0

    def plain(node: Any, depth: int) -> Any:
        nonlocal total
        check_depth(depth)
        check_bytes(total := total + max(getattr(node, "nbytes", 0), _BYTES_A_NODE))
        if node.attrs.get("MATLAB_class") == b"char":
            return None
        if isinstance(node, h5py.Group):
            return {key: plain(node[key], depth + 1) for key in node if not key.startswith("#")}
        if node.dtype == object:
            return [plain(node.file[reference], depth + 1) for reference in node[()].ravel()]
        return node[()].item() if node.size == 1 else node[()].T

    with h5py.File(path) as file:
        return plain(file, 0)
