"""The one rule for columns that nothing names.

A column takes a role by position only if its cells look right for it, and no other column has a
better claim. Otherwise the user is asked.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from bigloco.errors import InputError
from bigloco.tables.header import shape
from bigloco.tables.looks import MANY_ROWS, Column
from bigloco.tables.parts import File
from bigloco.tables.schema import ID_ROLES, MEASURES, Schema, plain


@dataclass
class Assignment:
    """The columns of one file, and the roles that they have so far."""

    file: File
    schema: Schema
    columns: list[Column]
    found: dict[str, Column] = field(default_factory=dict)

    @property
    def free(self) -> list[Column]:
        return [column for column in self.columns if column not in self.found.values()]

    @property
    def profile_advice(self) -> str:
        option = {"page": "--profiles", "feature": "--item-profiles"}.get(self.schema.listed or "")
        return f"; or, to use every column, give the table as {option}." if option else ""

    def ask(self, role: str, candidates: list[Column], why: str = "", more: str = "") -> InputError:
        *others, last = map(str, candidates[:12])
        either = f"either {', '.join(others)} or {last}" if others else last
        example = min(candidates, key=lambda one: (not one.names_an_id, one.is_unique))
        return InputError(
            f"In {self.file.label}, {why}{either} could be the {role}. Say which, as in "
            f"{self.schema.option}-columns {role}={example.name or example.at + 1}{more}"
        )


def assign_by_position(state: Assignment) -> None:
    """Give a column to each required role that has none."""
    file, schema = state.file, state.schema
    missing = [role for role in schema.required if role not in state.found]
    if len(state.free) < len(missing):
        advice = " If the columns were split wrongly, pass --delimiter." if file.delimiter else ""
        raise InputError(
            f"{file.label} has {file.width} column{'s' * (file.width != 1)}, and none is left for "
            f"the {missing[len(state.free)]}: {schema.option} needs "
            f"{', '.join(schema.required)}.{advice}"
        )
    if schema.listed in missing and file.names:
        _refuse_wide(state, schema.listed, missing.index(schema.listed))
    for done, role in enumerate(missing):
        needed = sum(one in ID_ROLES for one in missing[done:]) or 1
        fit, first = _candidates(state, role, needed), state.free[0]
        # Without a header, passing over a column would be a guess.
        if (objection := _objection(state, first, role)) and not (fit and file.names):
            why = f"{first} {objection}, " + ("but " if fit else "yet ")
            raise state.ask(role, fit or state.free, why, state.profile_advice)
        spare = fit[needed:]
        if role in ID_ROLES and "rating" in missing:
            rating = next((one for one in spare if not _objection(state, one, "rating")), None)
            spare = [one for one in spare if one is not rating]
        find_rivals = _rivals_by_heading if file.names else _rivals_by_cells
        if spare and (rivals := find_rivals(state, role, fit[:needed], spare)):
            whole = schema.is_list and file.delimiter
            more = "; for whole lines, pass --delimiter tab." if whole else state.profile_advice
            raise state.ask(role, [*fit[:needed], *rivals], more=more)
        state.found[role] = fit[0]


def _objection(state: Assignment, column: Column, role: str) -> str | None:
    """Why a column cannot take a role by position alone."""
    if state.file.width == 1 or role == "group":
        return None
    if role == "name":
        is_figure = column.is_numeric or column.may_be_times
        return "holds numbers or times" if is_figure and len(state.free) > 1 else None
    if role == "rating":
        wrong = column.has_words or column.may_be_times or column.role in ("time", "user", "item")
        return "does not seem to hold ratings" if wrong else None
    held = column.other_than_ids
    if held and not (held == "lists" and role == state.schema.listed):
        return f"holds {held}"
    if column.role in MEASURES or (role == "user" and column.role in ("page", "item")):
        return f"is named like a column of {column.role}s"
    return None


def _candidates(state: Assignment, role: str, needed: int) -> list[Column]:
    """The columns that could take a role, less the unlikely ones while enough others could."""
    fit = [column for column in state.free if not _objection(state, column, role)]
    tests: list[Callable[[Column], bool]] = [
        lambda column: column.is_index and not (state.schema.is_profile or column.has_words),
        lambda column: column.is_incidental or column.is_blank,
        lambda column: plain(column.name) == "id" and column.is_unique and role != "user",
    ]
    for is_unlikely in tests:
        likely = [column for column in fit if not is_unlikely(column)]
        fit = likely if len(likely) >= needed else fit
    return fit


def _rivals_by_heading(
    state: Assignment, role: str, firsts: list[Column], spare: list[Column]
) -> list[Column]:
    """Under a header any column may be the one, so the first must have the stronger claim."""
    first, schema = firsts[0], state.schema
    if schema.is_profile or role == "id":  # Each row has an id of its own.
        if (first.is_index and first.counts_rows) or first.distinct <= len(first.cells) / 2:
            return spare
        return [one for one in spare if one.names_an_id and one.distinct >= first.distinct]
    order = [state.found.get(one, first).at for one in schema.required[:2]]
    if order != sorted(order) or any(column.names_an_id for column in spare):
        return spare
    if all(column.names_an_id for column in firsts):
        return []
    # In `user,band,listens` the numbers have less claim, unless each row describes a user.
    are_counts = not firsts[-1].is_numeric and all(column.is_numeric for column in spare)
    return [] if are_counts and not (schema.is_list or state.columns[order[0]].is_unique) else spare


def _rivals_by_cells(
    state: Assignment, role: str, firsts: list[Column], spare: list[Column]
) -> list[Column]:
    """Without a header the order is the documented one, unless the cells speak against it."""
    first, schema = firsts[0], state.schema
    if schema.is_list:
        return spare
    if schema.is_profile or role not in ID_ROLES or role == "id":
        return []
    spare = [column for column in spare if not column.may_be_times]
    worded = [column for column in spare if not column.is_numeric]
    many = len(first.cells) >= MANY_ROWS
    if role != schema.listed:
        return [] if not first.counts_rows else spare if many else worded
    if first.may_be_times and len(first.cells[0]) > 8:
        return worded
    # A few values, such as stars or a sex, come before a column that has many.
    is_coded = first.is_ticks or state.found[schema.required[0]].is_unique
    if many and is_coded and first.distinct <= 10 and first.cells != sorted(first.cells):
        return [column for column in spare if column.distinct > 3 * first.distinct]
    return []


def _refuse_wide(state: Assignment, role: str, before: int) -> None:
    """Columns that go on as `tag1, tag2`, or that are ticks under the names of pages."""
    named = [column for column in state.free if not (column.is_index or column.is_incidental)]
    spare = [column for column in named[before:] if column.role not in MEASURES]
    if len(spare) < 2 or any(column.names_an_id for column in spare):
        return
    owner = state.found.get(state.schema.required[0], named[0])
    numbered = shape(spare[0].name) == shape(spare[1].name) != shape(owner.name)
    ticks = all(column.is_ticks for column in spare) and owner.distinct == len(owner.cells) > 0
    if numbered or ticks:
        raise InputError(
            f"{state.file.label} seems to have a column for each {role}, not a row for each "
            f"pair. {state.schema.advice}{state.profile_advice}"
        )
