"""The only intrinsics: a row of a float32 slab as one LLVM vector, and prefetch.

LLVM splits a vector into whatever registers the processor has, so this is portable, apart from
`add_pair_products`, which is for processors with `PAIR_LANES`. The row's
width is part of a kernel's type: `lanes` is a tuple with one entry for every 16 columns.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen, config
from numba.extending import intrinsic, models, register_model

LANE = 16
_CACHE_LINE = 64

_FEATURES = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
#: How many pairs of int16 one instruction multiplies, or 0.
PAIR_LANES = 16 if "+avx512bw" in _FEATURES else 8 if "+avx2" in _FEATURES else 0
_PAIR_PRODUCT = "llvm.x86.avx512.pmaddw.d.512" if PAIR_LANES == 16 else "llvm.x86.avx2.pmadd.wd"


def lanes_of(slab: np.ndarray) -> tuple[int, ...]:
    return (0,) * (slab.shape[1] // LANE)


def aligned_zeros(rows: int, columns: int) -> np.ndarray:
    """A float32 matrix that starts on a cache line, so that no vector straddles two."""
    raw = np.zeros(rows * columns + LANE, np.float32)
    skip = -raw.ctypes.data % _CACHE_LINE // 4
    return raw[skip : skip + rows * columns].reshape(rows, columns)


class _Vector(types.Type):
    def __init__(self, width: int) -> None:
        self.width = width
        self.llvm = ir.VectorType(ir.FloatType(), width)
        super().__init__(name=f"Vector({width})")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _Vector) -> None:
        super().__init__(manager, vector, vector.llvm)


def _address(context: Any, builder: Any, signature: Any, args: Any, stride: int) -> Any:
    """Where element `args[1] * stride` of the array `args[0]` is."""
    array = context.make_array(signature.args[0])(context, builder, args[0])
    row = context.cast(builder, args[1], signature.args[1], types.int64)
    return builder.gep(array.data, [builder.mul(row, ir.Constant(row.type, stride))])


def _checked_address(context: Any, builder: Any, signature: Any, args: Any, width: int) -> Any:
    """As `_address`, for a whole vector. NUMBA_BOUNDSCHECK=1 checks that it lies in the array."""
    if config.BOUNDSCHECK:
        array = context.make_array(signature.args[0])(context, builder, args[0])
        row = context.cast(builder, args[1], signature.args[1], types.int64)
        rows = builder.sdiv(array.nitems, ir.Constant(row.type, width))
        cgutils.do_boundscheck(context, builder, row, rows)
    return _address(context, builder, signature, args, width)


def _prefetch(builder: Any, address: Any, lines: int) -> None:
    byte, word = cgutils.voidptr_t, cgutils.int32_t
    kind = ir.FunctionType(ir.VoidType(), [byte, word, word, word])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    for line in range(lines):
        start = builder.gep(builder.bitcast(address, byte), [word(line * _CACHE_LINE)])
        builder.call(function, [start, word(0), word(3), word(1)])


def _integers(count: int, bits: int = 32) -> Any:
    return ir.VectorType(ir.IntType(bits), count)


def _pick(builder: Any, left: Any, right: Any, lanes: Any) -> Any:
    return builder.shuffle_vector(left, right, ir.Constant(_integers(len(lanes)), list(lanes)))


def _spread(builder: Any, value: Any, width: int) -> Any:
    blank = ir.Constant(ir.VectorType(value.type, width), None)
    first = builder.insert_element(blank, value, cgutils.int32_t(0))
    return _pick(builder, first, blank, [0] * width)


@intrinsic
def zero(_: Any, lanes: Any) -> Any:
    vector = _Vector(len(lanes) * LANE)
    return vector(lanes), lambda *_: ir.Constant(vector.llvm, None)


@intrinsic
def load(_: Any, slab: Any, row: Any, lanes: Any) -> Any:
    vector = _Vector(len(lanes) * LANE)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _checked_address(context, builder, signature, args, vector.width)
        return builder.load(builder.bitcast(address, vector.llvm.as_pointer()), align=4)

    return vector(slab, row, lanes), emit


@intrinsic
def store(_: Any, slab: Any, row: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _checked_address(context, builder, signature, args, vector.width)
        builder.store(args[2], builder.bitcast(address, vector.llvm.as_pointer()), align=4)

    return types.void(slab, row, vector), emit


@intrinsic
def add_scaled(_: Any, total: Any, scale: Any, vector: Any) -> Any:
    """`total + scale * vector`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        spread = _spread(builder, args[1], vector.width)
        product = builder.fmul(spread, args[2], flags=["contract"])
        return builder.fadd(args[0], product, flags=["contract"])

    return vector(total, types.float32, vector), emit


@intrinsic
def add_pair_products(_: Any, total: Any, pair: Any, vector: Any) -> Any:
    """Like `add_scaled`, for words whose bits are two int16, and totals whose bits are an int32."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        sums, pairs = _integers(PAIR_LANES), _integers(2 * PAIR_LANES, 16)
        kind = ir.FunctionType(sums, [pairs, pairs])
        multiply = cgutils.get_or_insert_function(builder.module, kind, _PAIR_PRODUCT)
        spread, parts = builder.bitcast(_spread(builder, args[1], PAIR_LANES), pairs), []
        for first in range(0, vector.width, PAIR_LANES):
            lanes = range(first, first + PAIR_LANES)
            before, words = (_pick(builder, one, one, lanes) for one in (args[0], args[2]))
            product = builder.call(multiply, [spread, builder.bitcast(words, pairs)])
            parts.append(builder.add(builder.bitcast(before, sums), product))
        while len(parts) > 1:
            both = range(2 * parts[0].type.count)
            halves = zip(parts[::2], parts[1::2], strict=True)
            parts = [_pick(builder, low, high, both) for low, high in halves]
        return builder.bitcast(parts[0], vector.llvm)

    return vector(total, types.float32, vector), emit


@intrinsic
def integers_as_floats(_: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.sitofp(builder.bitcast(args[0], _integers(vector.width)), vector.llvm)

    return vector(vector), emit


@intrinsic
def lanes_reaching(_: Any, vector: Any, floor: Any) -> Any:
    """A bit for each lane that is at least `floor`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        reached = builder.fcmp_ordered(">=", args[0], _spread(builder, args[1], vector.width))
        return builder.zext(builder.bitcast(reached, ir.IntType(vector.width)), ir.IntType(64))

    return types.uint64(vector, types.float32), emit


@intrinsic
def prefetch_row(_: Any, slab: Any, row: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, signature, args, len(lanes) * LANE)
        _prefetch(builder, address, len(lanes))

    return types.void(slab, row, lanes), emit


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Fetch the cache line of one element, counted as if the array were flat."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        _prefetch(builder, _address(context, builder, signature, args, 1), 1)

    return types.void(array, index), emit
