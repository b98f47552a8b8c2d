"""Files of tensors with a versioned header. They are safetensors, so opening one runs no code."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from photonsim.errors import InputError


def save(
    path: str | Path, kind: str, version: int, header: Mapping[str, Any], tensors: Mapping[str, Tensor]
) -> None:
    metadata = {"format": f"photonsim {kind}", "format_version": str(version), "header": json.dumps(header)}
    try:
        save_file(
            {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}, path, metadata
        )
    except SafetensorError as error:
        raise InputError(f"{path}: cannot be written: {error}") from None


def load(path: str | Path, kind: str, version: int) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The header and tensors of a file that `save` wrote."""
    try:
        with safe_open(path, "pt") as file:
            metadata, names = file.metadata() or {}, file.keys()
            tensors = {name: file.get_tensor(name).clone() for name in names}
        header = json.loads(metadata.get("header", "{}"))
    except (OSError, SafetensorError, ValueError) as error:
        raise InputError(f"{path}: cannot be read as a {kind} file: {error}") from None
    if metadata.get("format") != f"photonsim {kind}":
        raise InputError(f"{path}: not a {kind} file; its format is {metadata.get('format', 'not stated')}")
    if (found := metadata.get("format_version")) != str(version):
        raise InputError(
            f"{path}: has format version {found}, and this photonsim reads {version}; upgrade it"
        )
    return header, tensors
