"""Hashes of all that decides a run, so that a stored result is reused only if none of it has changed."""

import ast
import json
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from importlib.metadata import version
from importlib.util import resolve_name
from pathlib import Path
from types import ModuleType

import xxhash
from torch import Tensor, nn

from photonsim.kernels import streams

PACKAGE = Path(__file__).resolve().parents[1]
_LIBRARIES = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
_INSTALLED = [PACKAGE, *(Path(folder).resolve() for folder in _LIBRARIES)]
_sources: dict[int, tuple[object, bytes]] = {}


def digest(*values: object) -> str:
    """Of plain values, tensors and bytes, by their content."""
    return xxhash.xxh3_128_hexdigest(json.dumps(values, sort_keys=True, default=_content).encode())


def _content(value: object) -> object:
    if isinstance(value, Tensor):
        return [str(value.dtype), value.shape, streams.fingerprint(value.to_dense())]
    return xxhash.xxh3_128_hexdigest(value) if isinstance(value, bytes) else repr(value)


def _software() -> str:
    """A checkout's code changes while its version stays, so the code that computes is hashed too."""
    files = sorted(path.relative_to(PACKAGE).as_posix() for path in PACKAGE.rglob("*.py"))
    code = [(PACKAGE / file).read_text("utf-8") for file in files if not file.startswith(("cli/", "report/"))]
    torch = version("torch").partition("+")[0]
    return f"photonsim {version('photonsim')} (code {digest(code)[:12]}) with torch {torch}"


SOFTWARE = _software()


def model_digest(model: nn.Module, origin: str) -> str:
    """Of a user's model as it was built: its tensors, its settings, and the code in and around `origin`."""
    settings = [
        {name: value for name, value in vars(module).items() if _is_data(value)} for module in model.modules()
    ]
    tensors = [(n, t, t.requires_grad) for n, t in (*model.named_parameters(), *model.named_buffers())]
    classes = [type(module) for module in model.modules()]
    homes = {origin, *(base.__module__ for kind in classes for base in kind.__mro__)}
    return digest(settings, tensors, [kind.__qualname__ for kind in classes], _code(homes))


def _is_data(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_data, value))
    if isinstance(value, dict):
        return all(isinstance(key, str) and _is_data(entry) for key, entry in value.items())
    return isinstance(value, bool | int | float | str | Tensor | None)


def is_installed(module: object) -> bool:
    """Whether another machine with the same packages has it. Only Python source can be sent."""
    file = vars(module).get("__file__") if type(module) is ModuleType else None
    if not (isinstance(file, str) and file.endswith(".py") and Path(file).is_absolute()):
        return True
    return any(map(Path(file).resolve().is_relative_to, _INSTALLED))


def _code(homes: Iterable[str]) -> dict[str, bytes]:
    """Of these modules, and of all the user's own that they import, directly or not."""
    found, waiting = {}, [name for name in homes if name.partition(".")[0] not in ("torch", "photonsim")]
    while waiting:
        module = sys.modules.get(name := waiting.pop())
        if name in found or module is None or not str(getattr(module, "__file__", "")).endswith(".py"):
            continue
        found[name] = _source(module)
        imported = _imports(found[name], module.__package__ or "")
        waiting += [other for other in imported if not is_installed(sys.modules.get(other))]
    return found


def _source(module: ModuleType) -> bytes:
    """As it was when first seen: Python goes on running that, whatever becomes of the file."""
    loading = module.__spec__ or module  # a reload makes a new spec
    return _sources.setdefault(id(loading), (loading, Path(str(module.__file__)).read_bytes()))[1]


def _imports(source: bytes, package: str) -> Iterator[str]:
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield from (alias.name, alias.name.partition(".")[0])
        elif isinstance(node, ast.ImportFrom) and node.level <= (package.count(".") + 1 if package else 0):
            base = resolve_name("." * node.level + (node.module or ""), package)
            yield from (base, *(f"{base}.{alias.name}" for alias in node.names))
