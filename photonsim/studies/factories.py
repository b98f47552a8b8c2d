"""The user's own code, named as `MODULE:FUNCTION`."""

import functools
import importlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from torch import nn

from photonsim.errors import InputError


def load_function(reference: str) -> Callable[..., Any]:
    """`package.module:name` or `path/file.py:name`. Modules are found in the working folder too."""
    module, _, name = reference.rpartition(":")
    if not (module and name):
        raise InputError(f"{reference}: write MODULE:FUNCTION, such as photonsim.models:cnn4 or net.py:build")
    file = Path(module).resolve() if module.endswith(".py") else None
    if file and not file.is_file():
        raise InputError(f"{module}: no such file")
    if sys.path[0] != (folder := str(file.parent if file else Path.cwd())):
        sys.path.insert(0, folder)
    try:
        imported = importlib.import_module(file.stem if file else module)
        found: Any = functools.reduce(getattr, name.split("."), imported)
    except (Exception, SystemExit) as error:
        raise InputError(f"{reference}: cannot be imported: {type(error).__name__}: {error}") from None
    if file and Path(imported.__file__ or "").resolve() != file:
        raise InputError(f"{module}: another module is named {file.stem} already; rename the file")
    if isinstance(found, nn.Module) or not callable(found):
        raise InputError(f"{reference} must be a function or a class, not a {type(found).__name__}")
    return found  # type: ignore[no-any-return]


def build_model(reference: str) -> nn.Module:
    factory = load_function(reference)
    try:
        model = factory()
    except Exception as error:
        raise InputError(f"{reference}, called with no arguments: {type(error).__name__}: {error}") from None
    if not isinstance(model, nn.Module):
        raise InputError(f"{reference} must return a torch.nn.Module, not a {type(model).__name__}")
    return model
