"""Turns the cells of one part of a table into batches of checked ids, values and times."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bigloco.kernels.text import Text
from bigloco.store.matrix import NO_TIME
from bigloco.tables import cells as convert
from bigloco.tables.cells import as_arrow, as_numpy, filled, holds, is_list, is_text, matches, texts
from bigloco.tables.filters import Condition
from bigloco.tables.parts import BadRow, Cells, Fault, Part, Report, RowError
from bigloco.tables.schema import ID_ROLES, Schema
from bigloco.tables.source import MAX_ID_BYTES
from bigloco.tables.times import form_of, read_times

#: By role: ids and names are `Text`, a time is int64 milliseconds, and other numbers are float32.
#: Where some rows hold an empty list, "unpaired" has their users. A profile's other columns are
#: left as Arrow arrays, under "=" and their names.
Batch = dict[str, Any]

_LARGEST_VALUE = 1e9
_ROUNDED = r"\d([.,]\d+)?[eE]\+\d\d"


@dataclass(frozen=True)
class Plan:
    """How the columns of one file become a batch."""

    schema: Schema
    positions: dict[str, int]
    #: The columns that come from the names of the file's folders.
    constants: dict[int, str | None] = field(default_factory=dict)
    #: Each condition on rows, with its column and the form of any times in that.
    conditions: list[tuple[Condition, int, str | None]] = field(default_factory=list)
    list_separator: str | None = None
    #: Whether the heading of the pages or items is a plural, so that a cell may hide a list.
    plural: bool = False
    decimal: str | None = None
    #: Whether the file's punctuation suggests a locale with decimal commas.
    continental: bool = False
    float_ids: bool | None = None
    time_form: str | None = None
    #: Whether an unreadable time makes a row bad.
    time_matters: bool = False
    #: The columns with a usual name for values that nobody asked for, and their headings.
    unasked: dict[int, str] = field(default_factory=dict)
    #: Whether a matrix gives its empty rows as "unpaired".
    empty_rows: bool = False
    skips_bad_rows: bool = False

    @property
    def decimal_comma(self) -> bool:
        return self.decimal == "," or (not self.decimal and self.continental)

    def cells(self, part: Part, wanted: dict[int, str], report: Report) -> Iterator[Cells]:
        stored = {at: role for at, role in wanted.items() if at not in self.constants}
        for cells in part.cells(stored or {0: ""}, report):
            for at in set(wanted).intersection(self.constants):
                cells.columns[at] = pa.repeat(texts([self.constants[at]])[0], cells.size)
            if cells.size:
                yield cells

    def batches(self, part: Part, report: Report) -> Iterator[Batch]:
        """Stops early, and says why in the report, at a row that it may not skip."""
        wanted = dict.fromkeys([*self.unasked, *(at for _, at, _ in self.conditions)], "")
        wanted |= {at: role for role, at in self.positions.items()}
        wanted |= {-1: "unpaired"} if self.empty_rows else {}
        form = self.time_form
        try:
            for cells in self.cells(part, wanted, report):
                if "time" in self.positions:
                    form = form or form_of(cells.columns[self.positions["time"]])
                yield _Rows(self, cells, report).batch(form)
        except RowError as error:
            report.failure = error


class _Rows:
    """Cells on their way to a batch. Rows are dropped and repeated, and remember their origin."""

    def __init__(self, plan: Plan, cells: Cells, report: Report) -> None:
        self.plan, self.cells, self.report = plan, cells, report
        self.origins = np.arange(cells.size)
        self.columns = {
            role: cells.columns[at] for role, at in plan.positions.items() if at in cells.columns
        }
        self.broken = np.zeros(cells.size, bool)
        for mask, _ in cells.faults:
            self.broken |= mask

    def batch(self, time_form: str | None) -> Batch:
        try:
            self._filter()
            self._check_unasked()
            unpaired = self._expand()
            if "answer" in self.columns:
                unpaired |= ~matches(convert.to_text(self.columns["answer"]), "(?s).")
            batch, faults = self._convert(time_form, unpaired)
        except RowError as error:
            row = int(self.origins[error.place]) if len(self.origins) else 0
            raise RowError(self.cells.locate(row)[0], error.reason) from None
        faults = [
            (mask[self.origins], self._of_origin(why)) for mask, why in self.cells.faults
        ] + faults
        bad = np.logical_or.reduce([mask for mask, _ in faults])
        for row in np.flatnonzero(bad).tolist():
            self._reject(row, next(why(row) for mask, why in faults if mask[row]))
        owners = batch[self.plan.schema.required[0]]
        if (dropped := bad | unpaired).any():
            rows = np.flatnonzero(~dropped)
            batch = {
                role: column.take(as_arrow(rows) if role[0] == "=" else rows)
                for role, column in batch.items()
            }
        if (unpaired := unpaired & ~bad).any():
            batch["unpaired"] = owners.take(np.flatnonzero(unpaired))
        if "time" in batch:
            self.report.counts["rows_without_time"] += int((batch["time"] == NO_TIME).sum())
        return batch

    def _of_origin(self, describe: Callable[[int], str]) -> Callable[[int], str]:
        return lambda row: describe(int(self.origins[row]))

    def _take(self, rows: np.ndarray, but: str | None = None) -> None:
        self.origins, which = self.origins[rows], as_arrow(rows)
        self.columns = {r: c if r == but else c.take(which) for r, c in self.columns.items()}

    def _reject(self, row: int, reason: str) -> None:
        place, text = self.cells.locate(int(self.origins[row]))
        if not self.plan.skips_bad_rows:
            advice = "Mend the row, or pass --skip-bad-rows FILE to set such rows aside."
            raise RowError(place, f"{reason}. {advice}")
        shown = text or {
            role.lstrip("="): str(column[row]) for role, column in self.columns.items()
        }
        self.report.bad_rows.append(BadRow(place, reason, shown))
        self.report.counts["bad_rows"] += 1

    def _filter(self) -> None:
        # A broken row's cells are out of place, so it is reported whatever they say.
        kept = np.ones(self.cells.size, bool)
        for condition, at, form in self.plan.conditions:
            column = convert.only(self.cells.columns[at], as_arrow(kept & ~self.broken))
            kept &= condition.passes(column, form, self.plan.decimal) | self.broken
        if not kept.all():
            self._take(np.flatnonzero(kept))
        self.report.counts.update(rows=len(self.origins), filtered_rows=int((~kept).sum()))

    def _check_unasked(self) -> None:
        for at, heading in self.plan.unasked.items():
            column = self.cells.columns[at]
            if is_text(column) and holds(column, b","):
                column = pc.replace_substring(column, ",", ".")
            unwanted = ((convert.to_floats(column) <= 0) & ~self.broken)[self.origins]
            if unwanted.any():
                row, option = int(unwanted.argmax()), self.plan.schema.option
                raise RowError(
                    row,
                    f"{heading!r} is {column[int(self.origins[row])]}, yet the row would "
                    f"count like any other. To read that column, pass {option}-columns "
                    f"value={heading}; to ignore it, pass {option}-columns value=",
                )

    def _expand(self) -> np.ndarray:
        """Make one row of each member of a list. Returns a mask of those for empty lists."""
        role, separator = self.plan.schema.listed, self.plan.list_separator
        if role and is_text(column := self.columns[role]) and len(column):
            if separator is None:
                self._refuse_hidden_lists(column, role)
            elif separator != "none":
                self.columns[role] = convert.split_lists(column, separator)
        if not role or not is_list(self.columns[role]):
            return np.zeros(len(self.origins), bool)
        parents, members = convert.members_of(self.columns[role])
        lengths = np.bincount(parents, minlength=len(self.origins))
        # An empty list keeps one row, for its user and for any fault. So does a broken row.
        lengths[broken := self.broken[self.origins]] = 0
        members = members.filter(as_arrow(~broken[parents]))
        rows = np.repeat(np.arange(len(lengths)), np.maximum(lengths, 1))
        self._take(rows, but=role)
        empty: np.ndarray = lengths[rows] == 0
        self.columns[role] = members.take(
            convert.only(as_arrow(np.cumsum(~empty) - 1), as_arrow(~empty))
        )
        return empty

    def _refuse_hidden_lists(self, column: pa.Array, role: str) -> None:
        """`['a', 'b']`, or `a|b` under a plural heading, could be one id or two."""
        if self.plan.plural or re.fullmatch(convert.PRINTED_LIST, str(column[0])):
            listed = matches(column, r"[|;,]|^\[.*\]$")
            if listed.any():
                row = int(listed.argmax())
                raise RowError(
                    row,
                    f"{str(column[row])[:60]!r} could be one {role} or a list. Pass "
                    "--list-separator with the character between ids, or with `none`.",
                )

    def _convert(self, time_form: str | None, unpaired: np.ndarray) -> tuple[Batch, list[Fault]]:
        batch: Batch = {}
        faults: list[Fault] = []
        for role, column in self.columns.items():
            if role in ID_ROLES:
                batch[role], found = self._ids(column, role)
            elif role == "name":
                batch[role], found = Text.from_arrow(filled(convert.to_text(column), "")), []
            elif role == "time":
                batch[role], found = self._times(column, time_form)
            elif role[0] == "=":
                batch[role], found = column, []
            elif role == "answer":
                continue
            else:
                batch[role], found = self._numbers(column, role)
            # Of a row with an empty list, only the user is needed.
            needed = ~unpaired | (role == self.plan.schema.required[0])
            faults += [(mask & needed, why) for mask, why in found]
        return batch, faults

    def _shown(self, role: str, row: int) -> str:
        return repr(str(self.columns[role][row])[:60])

    def _ids(self, column: pa.Array, role: str) -> tuple[Text, list[Fault]]:
        ids = filled(convert.to_ids(column, role), "")
        if self.plan.float_ids and holds(ids, b".0"):
            ids = pc.replace_substring_regex(ids, r"^(-?\d{1,15})\.0+$", r"\1")
        faults: list[Fault] = [
            (
                as_numpy(pc.binary_length(ids)) == 0,
                lambda _: f"the {role} id is empty, or is not text or a whole number",
            )
        ]
        # A spreadsheet or R turns a long number into one such as 1.23E+11, but not inside quotes.
        if (
            b"+" in self.cells.text
            and holds(ids, b"+")
            and (rounded := matches(ids, f"^{_ROUNDED}$")).any()
        ):
            rounded = rounded & (not re.search(f'"{_ROUNDED}"'.encode(), self.cells.text))
            why = (
                "an id has an exponent, as when a spreadsheet rounds a long number (export ids "
                "as text, or quote this one if it is right)"
            )
            faults.append((rounded, lambda _: why))
        if role == self.plan.schema.listed and "answer" in self.columns:
            answers = filled(convert.to_text(self.columns["answer"]), "")
            ids = pc.binary_join_element_wise(ids, answers, texts(["="])[0])
        text = Text.from_arrow(ids)
        long = np.diff(text.offsets) > MAX_ID_BYTES
        return text, [
            *faults,
            (long, lambda _: f"the {role} id is over the limit of {MAX_ID_BYTES:,} bytes"),
        ]

    def _times(self, column: pa.Array, form: str | None) -> tuple[np.ndarray, list[Fault]]:
        times = read_times(column, form)

        def why(row: int) -> str:
            return (
                f"the time {self._shown('time', row)} is not an epoch number or a date whose order "
                "is clear, such as the ISO 2024-01-31 (give its format, as in --time-format "
                f"%d/%m/%y, or ignore times with {self.plan.schema.option}-columns time=)"
            )

        return times, [(times == NO_TIME, why)] if self.plan.time_matters else []

    def _numbers(self, column: pa.Array, role: str) -> tuple[np.ndarray, list[Fault]]:
        numbers = convert.to_numbers(column, role, self.plan.decimal, self.plan.continental)
        most = float(np.finfo(np.float32).max) if role == "score" else _LARGEST_VALUE
        bad = ~(np.abs(numbers) <= most)
        why = f"is not a number between -{most:g} and {most:g}"
        return np.where(bad, 0, numbers).astype(np.float32), [
            (bad, lambda row: f"the {role} {self._shown(role, row)} {why}")
        ]
