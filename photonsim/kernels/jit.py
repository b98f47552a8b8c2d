"""The decorator of every numba kernel, and the cache on disk that later processes load them from.

numba's own cache lies beside the source, and notices a change only in the kernel's own file. This one
lies in the user's cache folder, under a digest of all the source that the kernel's file imports.
"""

import ast
import functools
import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm
import numba
import platformdirs
import xxhash
from numba import types
from numba.core import caching, cgutils, codegen, compiler
from numba.core.compiler_lock import global_compiler_lock
from numba.core.typing import templates
from numba.extending import intrinsic, lower_getattr_generic, models, register_jitable, register_model

_PACKAGE = Path(__file__).parents[1]


class _Draft(codegen.JITCodeLibrary):  # type: ignore[misc]
    """A helper's code, which is optimized and assembled only as a part of the kernels that call it.

    numba would do both for each helper, and again for each helper that calls it.
    """

    def add_ir_module(self, module: Any) -> None:
        """A helper that takes a tuple `by_address` is inlined only if it asks to be."""
        for function in module.functions:
            if "Address" in function.name and function.blocks and "alwaysinline" not in function.attributes:
                function.attributes.add("noinline")
        super().add_ir_module(module)

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        """numba writes to its globals in the engine, so they alone go there."""
        found = (value for value in self._final_module.global_variables if "NumbaEnv" in value.name)
        self._codegen._add_module(llvm.parse_assembly("\n".join(map(str, found))))
        self._finalized = True


class _AsWritten(codegen.JITCodeLibrary):  # type: ignore[misc]
    """A kernel whose loops LLVM does not unroll. Short ones then run faster, and all compile sooner."""

    def _optimize_final_module(self) -> None:
        options = llvm.create_pipeline_tuning_options(speed_level=3)
        options.loop_unrolling = False
        builder = llvm.create_pass_builder(self._codegen._tm, options)
        builder.getModulePassManager().run(self._final_module, builder)


def _compiler(library: type) -> type:
    class Compiler(compiler.Compiler):  # type: ignore[misc]
        def define_pipelines(self) -> Any:
            self.state.library = library(self.state.targetctx.codegen(), self.state.func_id.func_qualname)
            self.state.library.enable_object_caching()
            return super().define_pipelines()

    return Compiler


_Drafter, AS_WRITTEN = _compiler(_Draft), {"pipeline_class": _compiler(_AsWritten)}
helper = functools.partial(
    register_jitable, error_model="numpy", pipeline_class=_Drafter, no_cfunc_wrapper=True
)
"""Makes a decorator, from numba's options, for a function that kernels call. Python can call it too."""
draft = numba.njit(
    error_model="numpy", pipeline_class=_Drafter, no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=True
)
"""The same as one of numba's dispatchers, which Python must not call."""


class _Address(types.Type):  # type: ignore[misc]
    def __init__(self, named: Any) -> None:
        self.named = named
        super().__init__(f"Address({named})")


@register_model(_Address)
class _AddressModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, address: _Address) -> None:
        super().__init__(manager, address, manager.lookup(address.named).get_value_type().as_pointer())


@templates.infer_getattr
class _Fields(templates.AttributeTemplate):  # type: ignore[misc]
    key = _Address

    def generic_resolve(self, address: _Address, name: str) -> Any:
        return address.named[address.named.fields.index(name)]


@lower_getattr_generic(_Address)
def _field(context: Any, builder: Any, address: _Address, value: Any, name: str) -> Any:
    field = builder.load(cgutils.gep_inbounds(builder, value, 0, address.named.fields.index(name)))
    field.set_metadata("invariant.load", builder.module.add_metadata([]))
    return field


@intrinsic
def by_address(_: Any, named: Any) -> Any:
    """A named tuple that helpers take as one pointer, which compiles far sooner than a copy of each field.

    It counts no references, so it and its arrays must stay among helpers that cannot allocate. Its fields are
    read as constants, so the helper that it is first handed to must not be inlined.
    """
    return _Address(named)(named), lambda _, builder, __, args: cgutils.alloca_once_value(builder, args[0])


@contextmanager
def _no_full_collections() -> Iterator[None]:
    """A compilation would set off many, and each walks through all of torch's objects."""
    thresholds = gc.get_threshold()
    gc.set_threshold(*thresholds[:2], 1 << 30)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


def kernel(function: Callable[..., Any], source: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Compile `function` at its first call with each set of types, unless an earlier process has.

    It is cached under the name and the file of `source`, if that is given.
    """
    compiled = numba.njit(function, nogil=True, error_model="numpy", **{"no_cfunc_wrapper": True} | options)
    compiled.compile = global_compiler_lock(_no_full_collections()(compiled.compile))
    with suppress(RuntimeError):  # from platformdirs, for a user who has no home
        compiled._cache = _Cache(source or function)
    return compiled


@functools.cache
def _imports(file: Path) -> list[Path]:
    """The package's files that `file` names in its imports, which are all absolute."""
    names = []
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names += [f"{node.module}", *(f"{node.module}.{alias.name}" for alias in node.names)]
    stems = [_PACKAGE.parent.joinpath(*name.split(".")) for name in names if name.startswith("photonsim.")]
    return [
        path for stem in stems for path in (stem.with_suffix(".py"), stem / "__init__.py") if path.is_file()
    ]


@functools.cache
def _digest(file: Path) -> str:
    sources = [file, Path(__file__)]
    for source in sources:  # which grows as it is walked
        sources += [path for path in dict.fromkeys(_imports(source)) if path not in sources]
    return xxhash.xxh3_128_hexdigest(b"\0".join(source.read_bytes() for source in sources))


class _Locator(caching.UserProvidedCacheLocator):  # type: ignore[misc]
    @classmethod
    def from_function(cls, function: Callable[..., Any], file: str) -> "_Locator":
        return cls(function, file)

    def get_source_stamp(self) -> str:
        return _digest(Path(self._py_file))

    def get_cache_path(self) -> str:
        root = numba.config.CACHE_DIR or platformdirs.user_cache_dir("photonsim")
        return str(Path(root, "kernels", self.get_source_stamp()))


class _Entry(caching.CompileResultCacheImpl):  # type: ignore[misc]
    _locator_classes = (_Locator,)


class _Cache(caching.FunctionCache):  # type: ignore[misc]
    """Where the folder cannot be read or written, each process compiles its own kernels."""

    _impl_class = _Entry

    def load_overload(self, *entry: Any) -> Any:
        with suppress(OSError):
            return super().load_overload(*entry)

    def save_overload(self, *entry: Any) -> None:
        with suppress(OSError):
            super().save_overload(*entry)
