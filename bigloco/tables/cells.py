"""A batch of cells as a format gives them, and their conversion to ids and numbers."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bigloco.errors import InputError

TEXT = pa.large_string()
_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"


@dataclass
class Cells:
    """Some rows of one file: a column for each role, not yet checked."""

    label: str
    columns: dict[str, pa.Array]
    #: Each column's heading, or None where the file has none.
    headings: dict[str, str | None]
    #: Where each row is in the file, counted in `unit`s.
    places: np.ndarray
    unit: str = "row"
    #: A row as the file has it.
    original: Callable[[int], str] | None = None
    #: Masks of rows that the format itself found bad, each with a function that says why.
    faults: list[tuple[np.ndarray, Callable[[int], str]]] = field(default_factory=list)
    #: Whether the file's punctuation suggests a locale with decimal commas.
    continental: bool = False

    def place(self, row: int) -> str:
        return f"{self.label}, {self.unit} {self.places[row]}"


def mask_of(flags: pa.Array) -> np.ndarray:
    """Arrow booleans as a numpy mask, null being false."""
    return as_numpy(pc.and_kleene(flags, pc.is_valid(flags)).cast(pa.uint8())).view(bool)


def as_numpy(array: pa.Array) -> np.ndarray:
    """Numbers without nulls. Unlike `to_numpy`, this does not import pandas."""
    return np.from_dlpack(array) if len(array) else array.to_numpy()


def as_arrow(values: np.ndarray) -> pa.Array:
    """Numbers as an Arrow array. Unlike `pa.array`, this does not import pandas."""
    buffers = [None, pa.py_buffer(np.ascontiguousarray(values))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def is_text(column: pa.Array) -> bool:
    return column.type in (pa.string(), TEXT, pa.string_view())


def has_comma(text: pa.Array) -> bool:
    return b"," in (text.buffers()[2] or pa.py_buffer(b"")).to_pybytes()


def to_ids(cells: Cells, role: str) -> pa.Array:
    """Ids as text; a missing one is null. The integer or whole float 7 is the text "7"."""
    column = cells.columns[role]
    if pa.types.is_floating(column.type):
        numbers = to_floats(column)
        exact = 2.0 ** (np.finfo(column.type.to_pandas_dtype()).nmant + 1)
        with np.errstate(invalid="ignore"):
            inexact = (np.abs(numbers) >= exact) | (numbers % 1 > 0)
        if inexact.any():
            row = int(inexact.argmax())
            raise InputError(
                f"{cells.place(row)}: the {role} id {numbers[row]} is a floating-point number that "
                "is not whole or is too large to be exact. Export the ids as text or integers."
            )
        column = pa.array(numbers, from_pandas=True).cast(pa.int64())
    if isinstance(column.type, pa.UuidType):
        return pa.array([one and str(one) for one in column.to_pylist()], TEXT)
    try:
        if pa.types.is_decimal(column.type):
            column = column.cast(pa.decimal256(76, 0))
        return column.cast(TEXT)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        raise InputError(
            f"In {cells.label}, the {role} column holds {column.type}. Ids must be text or "
            "integers."
        ) from None


def to_floats(column: pa.Array) -> np.ndarray:
    """Numbers as float64; whatever is not one gives NaN."""
    if is_text(column):
        column = cast_matching(column.cast(TEXT), _NUMBER, pa.float64())
    try:
        column = column.cast(pa.float64(), safe=False)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return np.full(len(column), np.nan)
    return as_numpy(column.fill_null(np.nan) if column.null_count else column)


def to_numbers(cells: Cells, role: str, decimal: str | None) -> np.ndarray:
    """Values or ratings, with a decimal point or comma."""
    column = cells.columns[role]
    if not is_text(column):
        return to_floats(column)
    column = column.cast(TEXT)
    if decimal:
        group = "," if decimal == "." else "."
        grouped = pc.match_substring_regex(
            column, rf"^[+-]?\d{{1,3}}(\{group}\d{{3}})+(\{decimal}|$)"
        )
        column = pc.if_else(grouped, pc.replace_substring(column, group, ""), column)
        return to_floats(pc.replace_substring(column, decimal, "."))
    if not cells.continental and not has_comma(column):
        return to_floats(column)
    marks = "[.,]" if cells.continental else ","
    unclear = mask_of(
        pc.match_substring_regex(column, rf"^[+-]?[1-9]\d{{0,2}}({marks}\d{{3}})+(\D|$)")
    )
    if unclear.any():
        row = int(unclear.argmax())
        raise InputError(
            f"{cells.place(row)}: the {role} {column[row]} may have a decimal mark or a thousands "
            "separator. Name the decimal mark: --decimal . or --decimal ,"
        )
    return to_floats(pc.replace_substring(column, ",", "."))


def cast_matching(text: pa.Array, pattern: str, kind: pa.DataType) -> pa.Array:
    """Cast the cells that have the right form and a possible value; the others become null."""
    try:
        return text.cast(kind)
    except pa.ArrowInvalid:
        return _cast_or_null(pc.if_else(pc.match_substring_regex(text, pattern), text, None), kind)


def _cast_or_null(text: pa.Array, kind: pa.DataType) -> pa.Array:
    try:
        return text.cast(kind)
    except pa.ArrowInvalid:
        if len(text) == 1:
            return pa.nulls(1, kind)
        halves = (text[: len(text) // 2], text[len(text) // 2 :])
        return pa.concat_arrays([_cast_or_null(half, kind) for half in halves])
