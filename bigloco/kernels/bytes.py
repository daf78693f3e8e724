"""memcpy and memcmp for kernels. On ids they are several times as fast as a loop over bytes."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


def _addresses(context: Any, builder: Any, signature: Any, args: Any) -> list[Any]:
    """Where the two stretches start, given (array, start, array, start, ...)."""
    arrays = (context.make_array(signature.args[n])(context, builder, args[n]) for n in (0, 2))
    return [builder.gep(one.data, [args[n]]) for one, n in zip(arrays, (1, 3), strict=True)]


@intrinsic
def copy_bytes(_: Any, target: Any, at: Any, source: Any, start: Any, length: Any) -> Any:
    """target[at : at + length] = source[start : start + length], for contiguous uint8 arrays."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        cgutils.raw_memcpy(builder, *_addresses(context, builder, signature, args), args[4], 1)

    return types.void(target, types.intp, source, types.intp, types.intp), emit


@intrinsic
def same_bytes(_: Any, left: Any, at: Any, right: Any, start: Any, length: Any) -> Any:
    """Whether left[at : at + length] equals right[start : start + length]."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = [*_addresses(context, builder, signature, args), args[4]]
        kind = ir.FunctionType(ir.IntType(32), [value.type for value in values])
        order = builder.call(cgutils.get_or_insert_function(builder.module, kind, "memcmp"), values)
        return cgutils.is_null(builder, order)

    return types.boolean(left, types.intp, right, types.intp, types.intp), emit
