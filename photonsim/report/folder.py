"""The folder that a result goes to. An earlier result is replaced only on request."""

import os
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from photonsim.errors import InputError, writing_to


def check_folder(folder: Path, names: Iterable[str], *, overwrite: bool) -> None:
    """Raise unless files of these names can be written. It leaves nothing behind, so call it early."""
    with writing_to(folder):
        for path in (folder / name for name in names):
            if path.is_dir():
                raise InputError(f"{path} is a folder, where a result's file belongs; choose another folder")
            if path.exists() and not overwrite:
                raise InputError(
                    f"{path} already exists; choose another folder, "
                    "or replace it with --overwrite (overwrite=True in Python)"
                )
            nearest = next(parent for parent in path.absolute().parents if os.path.lexists(parent))
            tempfile.TemporaryFile(dir=nearest).close()


def write_files(folder: Path, files: Mapping[str, str], *, overwrite: bool) -> None:
    """Write text files by relative name. None takes its place until all have been written in full."""
    check_folder(folder, files, overwrite=overwrite)
    with writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as staging:
            staged = {folder / name: Path(staging, str(index)) for index, name in enumerate(files)}
            for (target, source), text in zip(staged.items(), files.values(), strict=True):
                source.write_bytes(text.encode())
                target.parent.mkdir(parents=True, exist_ok=True)
            for target, source in staged.items():
                source.replace(target)
