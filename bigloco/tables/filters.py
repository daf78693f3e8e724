"""The filter that picks rows out of a table, such as the purchases in a log of events."""

import operator
import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bigloco.errors import InputError
from bigloco.store.matrix import NO_TIME
from bigloco.tables.cells import filled, holds, mask_of, texts, to_floats, to_numbers, to_text
from bigloco.tables.parts import RowError
from bigloco.tables.times import read_times

_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def _comparable(text: pa.Array) -> pa.Array:
    """Formats differ in how they write True, 1.0 and an empty cell."""
    lower = pc.utf8_lower(filled(text, ""))
    return (
        pc.replace_substring_regex(lower, r"^(-?\d+)\.0+$", r"\1") if holds(lower, b".0") else lower
    )


@dataclass(frozen=True)
class Condition:
    column: str
    sign: str
    values: list[str]

    @property
    def compares_times(self) -> bool:
        return self.sign in _ORDERS and bool(np.isnan(to_floats(texts(self.values))[0]))

    def passes(self, column: pa.Array, time_form: str | None, decimal: str | None) -> np.ndarray:
        """A mask of the cells that pass. An empty cell is neither more nor less than anything."""
        values, text = texts(self.values), to_text(column)
        if self.sign not in _ORDERS:
            found = mask_of(pc.is_in(_comparable(text), _comparable(values)))
            return found if self.sign == "=" else ~found
        if self.compares_times:
            cells, bound = read_times(column, time_form), read_times(values, None)[0]
            unread = cells == NO_TIME
        else:
            cells, bound = to_numbers(column, self.column, decimal, False), to_floats(values)[0]
            unread = np.isnan(cells)
        if (odd := unread & mask_of(pc.match_substring_regex(text, "."))).any():
            row = int(odd.argmax())
            raise RowError(
                row,
                f"the {self.column} {str(text[row])[:60]!r} cannot be compared with "
                f"{self.values[0]}.",
            )
        return np.asarray(_ORDERS[self.sign](cells, bound) & ~unread)


def conditions_of(where: str | None, option: str) -> list[Condition]:
    """`event=purchase|order,price>0` as conditions, all of which a row must meet."""
    if not where or where == "none":
        return []
    return [_condition(text, option) for text in where.split(",")]


def _condition(text: str, option: str) -> Condition:
    if found := re.fullmatch(r"\s*(.+?)\s*(==?|!=|<=|>=|<|>)(.*)", text):
        values = [value.strip().strip("'\"") for value in found[3].split("|")]
        if found[2] not in _ORDERS or (
            not values[1:] and read_times(texts(values), None) != NO_TIME
        ):
            return Condition(found[1], found[2].replace("==", "="), values)
    raise InputError(
        f"Cannot read {option}-where {text!r}. Write conditions such as event=purchase|order, "
        "status!=refunded, price>0 or date>=2024-01-31, with commas between them."
    )
