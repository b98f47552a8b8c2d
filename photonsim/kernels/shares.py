"""Kernels whose work is shared out among numba's threads."""

import functools
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from photonsim.kernels import jit

_WORD = ir.IntType(64)
_CALLBACK = ir.FunctionType(_WORD, [_WORD] * 3)


def _compiled(dispatcher: Any, *kinds: Any) -> Any:
    dispatcher.compile(kinds)
    return dispatcher.overloads[kinds]


@intrinsic
def _call(_: Any, address: Any, a: Any, b: Any, c: Any) -> Any:
    """Call the C function of three integers that lies at this address."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.call(builder.inttoptr(args[0], _CALLBACK.as_pointer()), args[1:])

    return types.int64(*[types.int64] * 4), emit


@intrinsic
def _task(_: Any, function: Any, arguments: Any) -> Any:
    """The addresses of a C function `(share, shares, copy)`, and of that copy of `arguments` on the stack.

    The C function calls `function(share, shares, *arguments)`, and returns 1 if that raises.
    """
    compiled = _compiled(function.dispatcher, *[types.int64] * 2, *arguments)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        copy = cgutils.alloca_once_value(builder, args[1])
        task = ir.Function(builder.module, _CALLBACK, "task")
        task.linkage, inside = "internal", ir.IRBuilder(task.append_basic_block())
        task.attributes.add("noinline")
        values = cgutils.unpack_tuple(inside, inside.load(inside.inttoptr(task.args[2], copy.type)))
        context.add_linking_libs([compiled.library])
        status, _ = context.call_internal_no_propagate(
            inside, compiled.fndesc, compiled.signature, [*task.args[:2], *values]
        )
        inside.ret(inside.zext(status.is_error, _WORD))
        return cgutils.pack_array(builder, [builder.ptrtoint(each, _WORD) for each in (task, copy)])

    return types.UniTuple(types.int64, 2)(function, arguments), emit


@functools.partial(jit.kernel, parallel=True, no_cfunc_wrapper=False)
def _on_threads(task: int, shares: int, arguments: int) -> int:
    failed = 0
    for share in numba.prange(shares):
        failed += _call(task, np.int64(share), shares, arguments)
    return failed


@functools.cache
def _address_of_threads() -> int:
    compiled = _compiled(_on_threads, *[types.int64] * 3)
    return int(compiled.library.get_pointer_to_function(compiled.fndesc.llvm_cfunc_wrapper_name))


def shared_kernel(function: Callable[..., None], **options: Any) -> Any:
    """A kernel `(share, shares, *args)`, whose `in_parallel(shares, *args)` gives each share a thread.

    All such kernels start their threads through one small function. A `prange` around each would have
    numba compile the whole kernel four more times.
    """
    body = jit.draft(function)

    def entry(share: int, shares: int, *args: Any) -> None:
        task, arguments = _task(body, args)
        # A negative share is the address of the function that starts the threads.
        if _call(task, share, shares, arguments) if share >= 0 else _call(-share, task, shares, arguments):
            raise MemoryError

    entry.__module__, entry.__qualname__ = function.__module__, f"{function.__qualname__}.entry"
    compiled = jit.kernel(entry, function, _nrt=False, **options)  # Python keeps the arrays alive
    compiled.in_parallel = lambda shares, *args: compiled(-_address_of_threads(), shares, *args)
    return compiled


def kernel_as_written(function: Callable[..., None]) -> Any:
    """The same for one that is written in `simd`'s vectors, and unrolled by hand where that pays."""
    return shared_kernel(function, **jit.AS_WRITTEN)
