"""Columns of cells as ids, text, numbers and lists."""

import numbers as number_types
from collections.abc import Iterable, Sequence
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bigloco.errors import InputError
from bigloco.kernels.text import Text
from bigloco.tables.parts import RowError

TEXT = pa.large_string()
#: A list as Python or JSON prints it.
PRINTED_LIST = r"""\[('.*'|".*"|\d+(, ?\d+)+)\]"""
_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_INEXACT = "is a floating-point number that is not whole or is too large to be exact"


# pyarrow imports pandas, which takes a third of a second, as soon as it is given a Python list or
# scalar or asked for a numpy array. The next functions are the ways around that.
def mask_of(flags: pa.Array) -> np.ndarray:
    """Arrow booleans as a numpy mask, null being false."""
    return as_numpy(pc.and_kleene(flags, pc.is_valid(flags)).cast(pa.uint8())).view(bool)


def as_numpy(array: pa.Array) -> np.ndarray:
    """Numbers without nulls."""
    return np.from_dlpack(array) if len(array) else np.empty(0, _dtype_of(array.type))


def _dtype_of(kind: pa.DataType) -> str:
    return f"{'f' if pa.types.is_floating(kind) else str(kind)[0]}{kind.byte_width}"


def as_arrow(values: np.ndarray) -> pa.Array:
    """Numbers or a mask as an Arrow array."""
    if values.dtype == bool:
        return as_arrow(values.view(np.uint8)).cast(pa.bool_())
    buffers = [None, pa.py_buffer(np.ascontiguousarray(values))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def texts(cells: Sequence[str | None]) -> pa.Array:
    column = Text.of([cell or "" for cell in cells]).to_arrow()
    if None in cells:
        return only(column, as_arrow(np.array([cell is not None for cell in cells])))
    return column


def only(column: pa.Array, kept: pa.Array) -> pa.Array:
    """The column with null wherever `kept` is not true."""
    return pc.if_else(kept, column, pa.nulls(len(column), column.type))


def filled(column: pa.Array, value: float | str) -> pa.Array:
    """The column with `value` in place of null."""
    one = texts([value]) if isinstance(value, str) else as_arrow(np.array([value]))
    return pc.coalesce(column, one.cast(column.type)[0]) if column.null_count else column


def matches(column: pa.Array, pattern: str) -> np.ndarray:
    return mask_of(pc.match_substring_regex(column, pattern))


def holds(text: pa.Array, mark: bytes) -> bool:
    """A quick test: if it is false, no cell of a text column holds `mark`."""
    return mark in (text.buffers()[2] or pa.py_buffer(b"")).to_pybytes()


def is_text(column: pa.Array) -> bool:
    return column.type in (pa.string(), TEXT, pa.string_view())


def is_list(column: pa.Array) -> bool:
    return pa.types.is_nested(column.type) and hasattr(column.type, "value_type")


def decoded(column: pa.Array) -> pa.Array:
    """A column without dictionary encoding, and with one type for text."""
    if pa.types.is_dictionary(column.type):
        return decoded(column.dictionary).take(column.indices)
    return column.cast(TEXT) if is_text(column) or pa.types.is_null(column.type) else column


def id_texts(values: Iterable[object], what: str) -> list[str]:
    """Python values as ids, by the rules for tables: 7, 7.0 and "7" are the same id."""
    ids = []
    for value in values:
        if isinstance(value, float | np.floating):
            exact = 2.0 ** (np.finfo(np.asarray(value).dtype).nmant + 1)
            if not (float(value).is_integer() and abs(float(value)) < exact):
                raise InputError(f"{value} in {what} {_INEXACT}. Pass ids as text or integers.")
            ids.append(str(int(value)))
        elif isinstance(value, str | number_types.Integral | UUID) and not isinstance(value, bool):
            ids.append(str(value))
        else:
            raise InputError(f"{value!r} in {what} is not an id. Pass ids as text or integers.")
    return ids


def to_ids(column: pa.Array, role: str) -> pa.Array:
    """Ids as text; a missing one is null. The integer or whole float 7 is the text "7"."""
    if pa.types.is_floating(column.type):
        numbers = to_floats(column)
        exact = 2.0 ** (np.finfo(_dtype_of(column.type)).nmant + 1)
        with np.errstate(invalid="ignore"):
            inexact = (np.abs(numbers) >= exact) | (numbers % 1 > 0)
        if inexact.any():
            row = int(inexact.argmax())
            raise RowError(
                row, f"the {role} id {numbers[row]} {_INEXACT}. Export the ids as text or integers."
            )
        column = only(as_arrow(numbers), as_arrow(~np.isnan(numbers))).cast(pa.int64())
    if isinstance(column.type, pa.UuidType):
        return texts([one and str(one) for one in column.to_pylist()])
    try:
        if pa.types.is_decimal(column.type):
            column = column.cast(pa.decimal256(76, 0))
        return column.cast(TEXT)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        raise RowError(
            0, f"the {role} column holds {column.type}. Ids must be text or integers."
        ) from None


def to_text(column: pa.Array) -> pa.Array:
    """Cells as a CSV would hold them. What it could not hold, such as NaN or a struct, is null."""
    if isinstance(column.type, pa.UuidType):
        return to_ids(column, "")
    if pa.types.is_floating(column.type):
        numbers = to_floats(column)
        whole = (np.abs(numbers) < 2**53) & (np.trunc(numbers) == numbers)
        integers = as_arrow(np.where(whole, numbers, 0).astype(np.int64)).cast(TEXT)
        text = pc.if_else(as_arrow(whole), integers, column.cast(TEXT))
        return only(text, as_arrow(~np.isnan(numbers)))
    try:
        return column.cast(TEXT)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return pa.nulls(len(column), TEXT)


def to_floats(column: pa.Array) -> np.ndarray:
    """Numbers as float64; whatever is not one gives NaN."""
    try:
        try:
            column = column.cast(pa.float64(), safe=False)
        except pa.ArrowInvalid:
            column = column.cast(TEXT)
            column = only(column, pc.match_substring_regex(column, _NUMBER)).cast(pa.float64())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return np.full(len(column), np.nan)
    return as_numpy(filled(column, np.nan))


def to_numbers(column: pa.Array, role: str, decimal: str | None, continental: bool) -> np.ndarray:
    """Numbers with a decimal point or comma. In a `continental` file, 1.234 is ambiguous too."""
    if not is_text(column):
        return to_floats(column)
    if decimal:
        group = "," if decimal == "." else "."
        grouped = pc.match_substring_regex(
            column, rf"^[+-]?\d{{1,3}}(\{group}\d{{3}})+(\{decimal}|$)"
        )
        column = pc.if_else(grouped, pc.replace_substring(column, group, ""), column)
        return to_floats(pc.replace_substring(column, decimal, "."))
    if not continental and not holds(column, b","):
        return to_floats(column)
    marks = "[.,]" if continental else ","
    unclear = matches(column, rf"^[+-]?[1-9]\d{{0,2}}({marks}\d{{3}})+(\D|$)")
    if unclear.any():
        row = int(unclear.argmax())
        raise RowError(
            row,
            f"the {role} {column[row]} may have a decimal mark or a thousands separator. "
            "Name the decimal mark: --decimal . or --decimal ,",
        )
    return to_floats(pc.replace_substring(column, ",", "."))


def spelled(mark: str) -> str:
    """A delimiter or separator, which may be given by its name."""
    return {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}.get(mark, mark)


def split_lists(column: pa.Array, separator: str) -> pa.Array:
    """Text such as `a|b` or `['a', 'b']` as lists, less any empty member."""
    bare = pc.replace_substring_regex(filled(column, ""), r"^\[(.*)\]$", r"\1")
    lists = pc.split_pattern(bare, spelled(separator))
    members = pc.utf8_trim(lists.values, " ")
    if holds(members, b"'") or holds(members, b'"'):
        members = pc.replace_substring_regex(members, r"""^'(.*)'$|^"(.*)"$""", r"\1\2")
    kept = as_numpy(pc.binary_length(members)) > 0
    offsets = np.append(0, np.cumsum(kept))[as_numpy(lists.offsets)]
    return pa.LargeListArray.from_arrays(as_arrow(offsets), members.filter(as_arrow(kept)))


def members_of(lists: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """The row of each member of some lists, and the members."""
    lengths = as_numpy(filled(pc.list_value_length(lists), 0))
    return np.repeat(np.arange(len(lists)), lengths), decoded(lists.flatten())
