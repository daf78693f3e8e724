"""The only intrinsics: a row of a float32 slab as one LLVM vector, and prefetch.

LLVM splits a vector into whatever registers the processor has, so this is portable. The row's
width is part of a kernel's type: `lanes` is a tuple with one entry for every 16 columns.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

LANE = 16
_CACHE_LINE = 64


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


def _prefetch(builder: Any, address: Any, lines: int) -> None:
    byte, word = cgutils.voidptr_t, cgutils.int32_t
    kind = ir.FunctionType(ir.VoidType(), [byte, word, word, word])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    for line in range(lines):
        start = builder.gep(builder.bitcast(address, byte), [word(line * _CACHE_LINE)])
        builder.call(function, [start, word(0), word(3), word(1)])


@intrinsic
def zero(_: Any, lanes: Any) -> Any:
    vector = _Vector(len(lanes) * LANE)
    return vector(lanes), lambda *_: ir.Constant(vector.llvm, None)


@intrinsic
def load(_: Any, slab: Any, row: Any, lanes: Any) -> Any:
    vector = _Vector(len(lanes) * LANE)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, signature, args, vector.width)
        return builder.load(builder.bitcast(address, vector.llvm.as_pointer()), align=4)

    return vector(slab, row, lanes), emit


@intrinsic
def store(_: Any, slab: Any, row: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, signature, args, vector.width)
        builder.store(args[2], builder.bitcast(address, vector.llvm.as_pointer()), align=4)

    return types.void(slab, row, vector), emit


@intrinsic
def add_scaled(_: Any, total: Any, scale: Any, vector: Any) -> Any:
    """`total + scale * vector`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        blank = ir.Constant(vector.llvm, None)
        first = builder.insert_element(blank, args[1], cgutils.int32_t(0))
        everywhere = ir.Constant(ir.VectorType(cgutils.int32_t, vector.width), None)
        spread = builder.shuffle_vector(first, blank, everywhere)
        product = builder.fmul(spread, args[2], flags=["contract"])
        return builder.fadd(args[0], product, flags=["contract"])

    return vector(total, types.float32, vector), emit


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
