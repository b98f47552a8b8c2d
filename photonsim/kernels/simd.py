"""Vectors of 32-bit lanes for numba, which LLVM maps onto the registers of whatever CPU it runs on.

numba's own vectorizer cannot keep a block of partial sums in registers. With these types a kernel says
so itself. Operators work lane by lane and broadcast a scalar operand; integers are unsigned and wrap.
Nothing here checks bounds.
"""

import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, config
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.typing import NDArray

from photonsim.kernels import jit

# Of the CPU that numba compiles for: under NUMBA_CPU_NAME=generic, unlike machines share cached kernels.
_FEATURES = set((get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES).split(","))
LANES = (
    32 if "+avx512f" in _FEATURES else 16
)  # two registers, so that one's latency hides behind the other's work
_LINE = 16  # floats in a cache line

Vec = Any
Span = tuple[int, int]  # the first of some things, and one past the last
Floats = NDArray[np.float32]
Ints = NDArray[np.int64]
Words = NDArray[np.uint32]
# A helper cannot allocate. In return, handing it an array costs no atomic counting of references.
inlined = jit.helper(forceinline=True, _nrt=False)
apart = jit.helper(forceinline=False, _nrt=False)  # the same, compiled once and with registers of its own


class Vector(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Vector({dtype}x{LANES})")


FLOATS, WORDS = Vector(types.float32), Vector(types.uint32)
_I16, _I32 = ir.IntType(16), ir.IntType(32)
_FLOATS, _WORDS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(_I32, LANES)


@register_model(Vector)
class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, _FLOATS if vector == FLOATS else _WORDS)


def _spread(context: Any, builder: Any, value: Any, given: Any, wanted: Vector) -> Any:
    if isinstance(given, Vector):
        return value
    empty = ir.Constant(context.get_value_type(wanted), ir.Undefined)
    first = builder.insert_element(empty, context.cast(builder, value, given, wanted.dtype), _I32(0))
    return builder.shuffle_vector(first, empty, _WORDS(None))


def _lanewise(takes: Vector, emit: Callable[..., Any]) -> Callable[..., Any]:
    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pairs = zip(args, signature.args, strict=True)
        return emit(builder, *(_spread(context, builder, value, given, takes) for value, given in pairs))

    return codegen


def _operator(function: Any, **instructions: str) -> None:
    def vector_of(a: Any, b: Any) -> Any:
        vector = a if isinstance(a, Vector) else b
        fits = isinstance(vector, Vector) and all(x == vector or isinstance(x, types.Number) for x in (a, b))
        return vector if fits and vector.dtype.name in instructions else None

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = signature.return_type
        emit = getattr(ir.IRBuilder, instructions[vector.dtype.name])
        return _lanewise(vector, emit)(context, builder, signature, args)

    type_callable(function)(lambda _: vector_of)
    for operands in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
        lower_builtin(function, *operands)(lower)


_operator(operator.add, float32="fadd", uint32="add")
_operator(operator.sub, float32="fsub", uint32="sub")
_operator(operator.mul, float32="fmul", uint32="mul")
_operator(operator.truediv, float32="fdiv")
_operator(operator.and_, uint32="and_")
_operator(operator.or_, uint32="or_")
_operator(operator.xor, uint32="xor")
_operator(operator.lshift, uint32="shl")
_operator(operator.rshift, uint32="lshr")


def _unary(takes: Vector, gives: Vector, emit: Callable[..., Any]) -> Any:
    return intrinsic(lambda _, a: (gives(a), _lanewise(takes, emit)))


def _binary(emit: Callable[..., Any]) -> Any:
    return intrinsic(lambda _, a, b: (FLOATS(a, b), _lanewise(FLOATS, emit)))


def _llvm(name: str, gives: Any = _FLOATS) -> Callable[..., Any]:
    kind = "f32" if gives is _FLOATS else "i32"
    return lambda builder, *args: _call(builder, f"llvm.{name}.v{LANES}{kind}", gives, *args)


def _chosen(comparison: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(comparison, a, b), a, b)


lane_numbers = intrinsic(lambda _: (WORDS(), lambda *_: _WORDS(list(range(LANES)))))
floats = _unary(FLOATS, FLOATS, lambda _, a: a)  # a scalar in every lane
sqrt = _unary(FLOATS, FLOATS, _llvm("sqrt"))
absolute = _unary(FLOATS, FLOATS, _llvm("fabs"))
rint = _unary(FLOATS, FLOATS, _llvm("rint"))
to_floats = _unary(WORDS, FLOATS, lambda builder, a: builder.sitofp(a, _FLOATS))  # reads words as signed
as_floats = _unary(WORDS, FLOATS, lambda builder, a: builder.bitcast(a, _FLOATS))
as_words = _unary(FLOATS, WORDS, lambda builder, a: builder.bitcast(a, _WORDS))
fma = intrinsic(lambda _, a, b, c: (FLOATS(a, b, c), _lanewise(FLOATS, _llvm("fmuladd"))))  # a·b + c

# Where either operand is NaN, these two give the second.
minimum, maximum = _binary(_chosen("<")), _binary(_chosen(">"))
# The lesser of two words.
at_most = intrinsic(lambda _, a, b: (WORDS(a, b), _lanewise(WORDS, _llvm("umin", _WORDS))))
# The nearest whole number, which is any word for NaN or beyond their range.
to_words = _unary(
    FLOATS, WORDS, lambda builder, a: _call(builder, f"llvm.lrint.v{LANES}i32.v{LANES}f32", _WORDS, a)
)
# The first, or the second where that is NaN.
number = _binary(lambda builder, a, b: builder.select(builder.fcmp_ordered("==", a, a), a, b))
# 1.0 in the lanes where the comparison holds, and 0.0 in the others.
greater = _binary(
    lambda builder, a, b: builder.select(
        builder.fcmp_ordered(">", a, b), _FLOATS([1.0] * LANES), _FLOATS(None)
    )
)


@intrinsic
def any_beyond(_: Any, vectors: Any, limit: Any) -> Any:
    """Whether any lane in a tuple of vectors is above `limit` in magnitude, as is rare. NaN may count."""

    def larger(builder: Any, a: Any, b: Any) -> Any:
        """Of the magnitudes. They are in the order of their bits."""
        if "+avx512dq" not in _FEATURES:
            words = (builder.bitcast(_llvm("fabs")(builder, x), _WORDS) for x in (a, b))
            return builder.bitcast(_llvm("smax", _WORDS)(builder, *words), _FLOATS)
        low, high = (
            _call(builder, "llvm.x86.avx512.mask.range.ps.512", x.type, x, y, _I32(11), x, _I16(-1), _I32(4))
            for x, y in zip(_halves(builder, a), _halves(builder, b), strict=True)
        )
        return _picked(builder, low, high, range(LANES))

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        peaks = cgutils.unpack_tuple(builder, args[0])
        while len(peaks) > 1:
            peaks = [*peaks[2:], larger(builder, peaks[0], peaks[1])]
        peak = peaks[0] if len(vectors) > 1 else _llvm("fabs")(builder, peaks[0])
        most = builder.bitcast(_spread(context, builder, args[1], limit, FLOATS), _WORDS)
        above = builder.icmp_signed(">", builder.bitcast(peak, _WORDS), most)
        found = _call(builder, f"llvm.vector.reduce.or.v{LANES}i1", ir.IntType(1), above)
        return _call(builder, "llvm.expect.i1", found.type, found, cgutils.false_bit)

    return types.boolean(vectors, limit), codegen


def _picked(builder: Any, a: Any, b: Any, lanes: Iterable[int]) -> Any:
    """These lanes of `a` followed by `b`."""
    chosen = list(lanes)
    return builder.shuffle_vector(a, b, ir.VectorType(_I32, len(chosen))(chosen))


def _halves(builder: Any, vector: Any) -> list[Any]:
    size = vector.type.count // 2
    return [_picked(builder, vector, vector, range(at, at + size)) for at in (0, size)]


def _reduction(combine: Callable[..., Any]) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        (vector,) = args
        while vector.type.count > 1:
            vector = combine(builder, *_halves(builder, vector))
        return builder.extract_element(vector, _I32(0))

    return intrinsic(lambda _, a: (types.float32(a), codegen))


# Of all lanes, as a scalar.
total, least, greatest = map(_reduction, (ir.IRBuilder.fadd, _chosen("<"), _chosen(">")))


def _rough_root(builder: Any, a: Any) -> Any:
    if LANES < 32:
        return _llvm("sqrt")(builder, a)
    name = "llvm.x86.avx512.rsqrt14.ps.512"
    low, high = (_call(builder, name, x.type, x, x, _I16(-1)) for x in _halves(builder, a))
    inverse = _picked(builder, low, high, range(LANES))
    return builder.fmul(a, _chosen("<")(builder, inverse, _FLOATS([1e30] * LANES)))


# `sqrt` to within 2^-14. With AVX-512 it leaves the divider free for another root.
rough_root = _unary(FLOATS, FLOATS, _rough_root)


def _interleaved(first: int) -> Any:
    lanes = [first + lane // 2 + lane % 2 * LANES for lane in range(LANES)]
    return _binary(lambda builder, a, b: _picked(builder, a, b, lanes))


# a0 b0 a1 b1 …, from the first halves and from the second.
zip_low, zip_high = _interleaved(0), _interleaved(LANES // 2)
# a0 a2 … b0 b2 …, and a1 a3 … b1 b3 …
evens, odds = (_binary(functools.partial(_picked, lanes=range(i, 2 * LANES, 2))) for i in (0, 1))
# a0+a1 a2+a3 … b0+b1 b2+b3 …
fold = _binary(
    lambda builder, a, b: builder.fadd(*(_picked(builder, a, b, range(i, 2 * LANES, 2)) for i in (0, 1)))
)


def _fold_four(builder: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    def within_fours(x: Any, y: Any) -> Any:
        firsts = [lane // 4 * 4 + lane % 2 * 2 + lane // 2 % 2 * LANES for lane in range(LANES)]
        return builder.fadd(*(_picked(builder, x, y, (lane + i for lane in firsts)) for i in (0, 1)))

    sums = within_fours(within_fours(a, b), within_fours(c, d))
    return _picked(
        builder, sums, sums, (lane % (LANES // 4) * 4 + lane // (LANES // 4) for lane in range(LANES))
    )


# `fold(fold(a, b), fold(c, d))`, by the quicker shuffles that keep within runs of four lanes.
fold_four = intrinsic(lambda _, a, b, c, d: (FLOATS(a, b, c, d), _lanewise(FLOATS, _fold_four)))


@intrinsic
def repeated(_: Any, vector: Any, size: Any) -> Any:
    """Its first `size` lanes, again and again. `size` is a power of two."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = args[0]
        for period in (1 << power for power in range(LANES.bit_length() - 1)):
            again = _picked(builder, args[0], args[0], (lane % period for lane in range(LANES)))
            result = builder.select(builder.icmp_signed("==", args[1], args[1].type(period)), again, result)
        return result

    return FLOATS(vector, size), codegen


def swapped(distance: int) -> Any:
    """Lane i takes lane i xor `distance`."""
    lanes = [(lane ^ distance) % LANES for lane in range(LANES)]
    return _unary(FLOATS, FLOATS, lambda builder, a: _picked(builder, a, a, lanes))


def butterfly(distance: int) -> Any:
    """Each pair of lanes that `swapped` exchanges becomes its sum and its difference."""
    lanes = [(lane ^ distance) % LANES for lane in range(LANES)]
    signs = _FLOATS([-1.0 if lane & distance else 1.0 for lane in range(LANES)])
    return _unary(
        FLOATS, FLOATS, lambda builder, a: _llvm("fmuladd")(builder, a, signs, _picked(builder, a, a, lanes))
    )


def _vector_for(array: Any) -> Vector:
    return FLOATS if array.dtype == types.float32 else WORDS


def _address(context: Any, builder: Any, signature: Any, args: Any, at: int = 0) -> Any:
    """Where the array and index that are arguments `at` and `at + 1` point."""
    data = builder.extract_value(
        args[at], context.data_model_manager[signature.args[at]].get_field_position("data")
    )
    return builder.gep(data, [context.cast(builder, args[at + 1], signature.args[at + 1], types.intp)])


@intrinsic
def item(_: Any, array: Any, start: Any) -> Any:
    """`array[start]`, with no test for a negative index."""
    return array.dtype(array, start), lambda *call: call[1].load(_address(*call))


@intrinsic
def put(_: Any, array: Any, start: Any, value: Any) -> Any:
    """`array[start] = value`, likewise."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(
            context.cast(builder, args[2], value, array.dtype), _address(context, builder, signature, args)
        )

    return types.none(array, start, value), codegen


@intrinsic
def load(_: Any, array: Any, start: Any) -> Any:
    """`array[start : start + LANES]`."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = context.get_value_type(signature.return_type).as_pointer()
        return builder.load(builder.bitcast(_address(context, builder, signature, args), pointer), align=4)

    return _vector_for(array)(array, start), codegen


def _first_lanes(context: Any, builder: Any, count: Any, kind: Any) -> Any:
    return builder.icmp_signed("<", _WORDS(list(range(LANES))), _spread(context, builder, count, kind, WORDS))


def _call(builder: Any, name: str, result: Any, *operands: Any) -> Any:
    kind = ir.FunctionType(result, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), operands)


def _masked_load(builder: Any, address: Any, wanted: Any, others: Any) -> Any:
    address = builder.bitcast(address, _FLOATS.as_pointer())
    return _call(builder, f"llvm.masked.load.v{LANES}f32.p0", _FLOATS, address, _I32(4), wanted, others)


def _masked_store(builder: Any, address: Any, wanted: Any, vector: Any) -> None:
    address = builder.bitcast(address, _FLOATS.as_pointer())
    _call(builder, f"llvm.masked.store.v{LANES}f32.p0", ir.VoidType(), vector, address, _I32(4), wanted)


def _lanes_between(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """From the last argument but one, up to the last."""
    before, within = (_first_lanes(context, builder, args[i], signature.args[i]) for i in (-2, -1))
    return builder.and_(builder.not_(before), within)


@intrinsic
def load_some(_: Any, array: Any, start: Any, count: Any) -> Any:
    """The first `count` floats from `start`, and then zeros. No memory past them is touched."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        wanted = _first_lanes(context, builder, args[2], signature.args[2])
        return _masked_load(builder, _address(context, builder, signature, args), wanted, _FLOATS(None))

    return FLOATS(array, start, count), codegen


@intrinsic
def load_lanes(_: Any, array: Any, start: Any, others: Any, first: Any, stop: Any) -> Any:
    """The lanes from `first` up to `stop` of `load(array, start)`, and the rest from the vector `others`."""

    def codegen(*call: Any) -> Any:
        return _masked_load(call[1], _address(*call), _lanes_between(*call), call[3][2])

    return FLOATS(array, start, others, first, stop), codegen


@intrinsic
def store_lanes(_: Any, array: Any, start: Any, vector: Any, first: Any, stop: Any) -> Any:
    """`store`, for the lanes from `first` up to `stop` only."""

    def codegen(*call: Any) -> None:
        _masked_store(call[1], _address(*call), _lanes_between(*call), call[3][2])

    return types.none(array, start, vector, first, stop), codegen


@intrinsic
def store(_: Any, array: Any, start: Any, vector: Any) -> Any:
    """`array[start : start + LANES] = vector`."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = builder.bitcast(_address(context, builder, signature, args), args[2].type.as_pointer())
        builder.store(args[2], address, align=4)

    return types.none(array, start, vector), codegen


@intrinsic
def store_some(_: Any, array: Any, start: Any, vector: Any, count: Any) -> Any:
    """The first `count` floats of `vector` go to `start`. No memory past them is touched."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
        wanted = _first_lanes(context, builder, args[3], signature.args[3])
        _masked_store(builder, _address(context, builder, signature, args), wanted, args[2])

    return types.none(array, start, vector, count), codegen


@intrinsic
def store_four(_: Any, array: Any, start: Any, values: Any) -> Any:
    """`array[start : start + 4] = values`, a tuple of floats, in one store."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
        four = ir.VectorType(ir.FloatType(), 4)(ir.Undefined)
        for lane in range(4):
            four = builder.insert_element(four, builder.extract_value(args[2], lane), _I32(lane))
        address = builder.bitcast(_address(context, builder, signature, args), four.type.as_pointer())
        builder.store(four, address, align=4)

    return types.none(array, start, values), codegen


def _prefetch(builder: Any, address: Any, locality: int) -> None:
    address = builder.bitcast(address, cgutils.voidptr_t)
    _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _I32(0), _I32(locality), _I32(1))


@intrinsic
def prefetch(_: Any, array: Any, start: Any) -> Any:
    """Ask for the line of `array[start]` in the second-level cache. It may lie past the array's end."""
    return types.none(array, start), lambda *call: _prefetch(call[1], _address(*call), 2)


@intrinsic(prefer_literal=True)
def prefetch_near(_: Any, array: Any, start: Any, vectors: Any) -> Any:
    """The same in the first level, for a constant number of vectors from there."""

    def codegen(*call: Any) -> None:
        for at in range(0, vectors.literal_value * LANES, _LINE):
            _prefetch(call[1], call[1].gep(_address(*call), [_I32(at)]), 3)

    return types.none(array, start, vectors), codegen


@inlined
def prefetch_run(array: Floats, start: int, count: int) -> None:
    for at in range(start, start + count, _LINE):
        prefetch(array, at)


@intrinsic
def gather(_: Any, array: Any, start: Any, offsets: Any, first: Any) -> Any:
    """`array[start + offsets[first : first + LANES]]`, for floats. `offsets` holds words as their bits."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        base = _address(context, builder, signature, args)
        table = builder.bitcast(_address(context, builder, signature, args, 2), _I32.as_pointer())
        result = _FLOATS(ir.Undefined)
        for lane in map(_I32, range(LANES)):
            offset = builder.zext(builder.load(builder.gep(table, [lane])), ir.IntType(64))
            result = builder.insert_element(result, builder.load(builder.gep(base, [offset])), lane)
        return result

    return FLOATS(array, start, offsets, first), codegen


TABLE = 256 if {"+avx512f", "+avx512bw"} <= _FEATURES else 0  # the floats that `look_up` picks from
_SHORTS = ir.VectorType(_I16, 2 * LANES)
_Table = types.UniTuple(WORDS, 256 // LANES)


@intrinsic
def table(_: Any, array: Any, start: Any, count: Any) -> Any:
    """The low halves of `count` floats and then the high, for `look_up`: TABLE, or up to LANES fewer."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        base = _address(context, builder, signature, args)
        starts = [builder.gep(base, [_I32(part * LANES)]) for part in range(_Table.count)]
        parts = [builder.load(builder.bitcast(at, _FLOATS.as_pointer()), align=4) for at in starts[:-1]]
        rest = _first_lanes(context, builder, builder.sub(args[2], args[2].type(TABLE - LANES)), count)
        parts.append(_masked_load(builder, starts[-1], rest, _FLOATS(None)))
        shorts = [builder.bitcast(part, _SHORTS) for part in parts]
        planes = (
            _picked(builder, shorts[at], shorts[at + 1], range(half, 4 * LANES, 2))
            for half in (0, 1)
            for at in range(0, len(shorts), 2)
        )
        return cgutils.pack_array(builder, [builder.bitcast(plane, _WORDS) for plane in planes])

    return _Table(array, start, count), codegen


@intrinsic
def look_up(_: Any, parts: Any, offsets: Any) -> Any:
    """AVX-512 picks halves of floats for all lanes at once, from 64 in registers. Choices do the rest."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if not TABLE:
            return _FLOATS(None)
        shorts, found = builder.bitcast(args[1], _SHORTS), []
        index = _picked(builder, shorts, shorts, range(0, 2 * LANES, 2))
        for part in cgutils.unpack_tuple(builder, args[0]):
            low, high = _halves(builder, builder.bitcast(part, _SHORTS))
            found.append(_call(builder, "llvm.x86.avx512.vpermi2var.hi.512", index.type, low, index, high))
        for bit in 64, 128:
            clear = builder.icmp_unsigned(
                "==", builder.and_(index, index.type([bit] * LANES)), index.type(None)
            )
            found = [builder.select(clear, a, b) for a, b in zip(found[::2], found[1::2], strict=True)]
        lanes = (lane // 2 + lane % 2 * LANES for lane in range(2 * LANES))
        return builder.bitcast(_picked(builder, found[0], found[1], lanes), _FLOATS)

    return FLOATS(parts, offsets), codegen


@jit.helper()
def workspace(vectors: int) -> Floats:
    """Zeros for this many vectors, starting on a cache line."""
    space = np.zeros(vectors * LANES + _LINE, np.float32)
    return space[(-np.int64(space.ctypes.data) // 4) % _LINE :]


def aligned(values: Floats) -> Floats:
    """A flat copy that starts on a cache line. A vector that straddles two takes twice as long to load."""
    space: Floats = workspace(-(-values.size // LANES))[: values.size]
    space.reshape(values.shape)[...] = values
    return space


@intrinsic
def polynomial(_: Any, x: Any, coefficients: Any) -> Any:
    """Horner's rule, for a tuple with the highest power's coefficient first."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        terms = [
            _spread(context, builder, each, coefficients.dtype, FLOATS)
            for each in cgutils.unpack_tuple(builder, args[1])
        ]
        return functools.reduce(lambda total, term: _llvm("fmuladd")(builder, total, args[0], term), terms)

    return FLOATS(x, coefficients), codegen
