"""Which column plays which role.

A role goes to the column that the user chose, else to the one that the source was first read
from, else to one with a usual name, and only then by position.
"""

from collections.abc import Collection, Mapping

from bigloco.errors import InputError
from bigloco.store.readings import Reading
from bigloco.tables.looks import Column, columns_of
from bigloco.tables.parts import File
from bigloco.tables.positions import Assignment, assign_by_position
from bigloco.tables.schema import FOUND_BY_NAME, MEASURES, Schema, plain


def position_of(column: str, file: File) -> int | None:
    """The column with this name, or this number from 1."""
    for spelling in (str, plain):
        if file.names and spelling(column) in map(spelling, file.names):
            return list(map(spelling, file.names)).index(spelling(column))
    return int(column) - 1 if column.isdecimal() and 1 <= int(column) <= file.width else None


def require_column(column: str, file: File) -> int:
    if (position := position_of(column, file)) is None:
        has = (
            f"Its columns are {', '.join(file.names)}"
            if file.names
            else f"Use a number from 1 to {file.width}"
        )
        raise InputError(f"{file.label} has no column {column!r}. {has}.")
    return position


def find_roles(
    file: File, schema: Schema, chosen: Mapping[str, str], earlier: Reading, tested: Collection[int]
) -> dict[str, int]:
    """Each role's position. The columns in `tested` serve a filter."""
    roles = (*schema.required, *schema.optional)
    if unknown := [role for role in chosen if role not in roles]:
        raise InputError(
            f"{schema.option} has no role {unknown[0]!r}. Its roles are {', '.join(roles)}."
        )
    state = Assignment(file, schema, columns_of(file, tested))
    for role in filter(chosen.get, chosen):
        _choose(state, role, state.columns[require_column(chosen[role], file)])
    remembered = {r: c for r, c in earlier.columns.items() if r in roles and r not in chosen and c}
    for role, column in remembered.items():
        _recall(state, role, column, earlier)
    off = [r for r, c in {**earlier.columns, **chosen}.items() if not c and r in schema.optional]
    settled = {*state.found, *off}
    for role in roles:
        if role not in settled and (role in schema.required or role in FOUND_BY_NAME):
            _find_by_name(state, role)
    assign_by_position(state)
    for role in (role for role in remembered if role not in settled):
        _replace_lost(state, role, earlier)
    # Ratings often come as user, item, rating, time.
    has_fourth = "rating" in state.found and not file.names and state.free == state.columns[3:4]
    if has_fourth and state.free and state.free[0].may_be_times and "time" not in settled:
        state.found["time"] = state.free[0]
    if "answer" in schema.optional and file.names and not settled & {schema.listed, "answer"}:
        _refuse_answers(state, schema.required[1])
    return {role: state.found[role].at for role in roles if role in state.found}


def _choose(state: Assignment, role: str, column: Column) -> None:
    if column not in state.free:
        raise InputError(
            f"{state.schema.option}-columns gives {column} of {state.file.label} two roles. "
            "Name another column for one of them."
        )
    state.found[role] = column


def _recall(state: Assignment, role: str, column: str | int, earlier: Reading) -> None:
    """Take the column that the source was first read from, if this table has it."""
    file, required = state.file, state.schema.required
    at = None
    if file.names and isinstance(column, str):
        at = position_of(column, file) if plain(column) in map(plain, file.names) else None
    elif not file.names and file.width == earlier.width:
        at = _place(column, earlier)
        is_bare = earlier.header and file.width == len(required)
        if is_bare and role in required and at != required.index(role):
            raise InputError(
                f"{file.label} has no header, and the table before it has its columns in another "
                f"order. {state.schema.advice}"
            )
    if at is not None and state.columns[at] in state.free:
        state.found[role] = state.columns[at]


def _find_by_name(state: Assignment, role: str) -> None:
    schema = state.schema
    ranks = {one: rank for one in state.free if (rank := schema.rank(one.name, role)) is not None}
    least = min(ranks.values(), default=None)
    best = [column for column, rank in ranks.items() if rank == least]
    if schema.required == (role,) and least not in (0, 1):
        # Beside `id`, a column such as `artist` or `username` may only describe the row.
        best = [column for column in state.free if plain(column.name) == "id"] + best
    if len(best) > 1 and role in schema.required:
        raise state.ask(role, best, more=state.profile_advice if role == schema.listed else "")
    if best:
        state.found[role] = best[0]


def _replace_lost(state: Assignment, role: str, earlier: Reading) -> None:
    """This table lacks a role's remembered column. Unless it is plain what stands for it, ask."""
    file, before = state.file, earlier.columns[role]
    why = f"the source's {role} came from column {before!r}, which this table lacks. Here "
    # A column that the first table had, and did not use, holds something else.
    passed_over = {plain(name) for name in earlier.header or []} - {""}
    if column := state.found.get(role):
        is_other = plain(column.name) in passed_over and state.schema.rank(
            column.name, role
        ) not in (0, 1)
        has_spare = not file.names and file.width > len(earlier.columns)
        has_moved = has_spare and _place(before, earlier) != column.at
        if is_other or has_moved:
            raise state.ask(role, [column, *state.free], why)
        return
    spare = [one for one in state.free if not one.is_index and plain(one.name) not in passed_over]
    if role == "time":
        spare = [one for one in spare if one.may_be_times]
    elif role == "value":
        spare = [
            one for one in spare if one.role == role or (one.is_numeric and not one.may_be_times)
        ]
    named = [one for one in spare if one.role == role]
    is_next = not file.names and len(spare) == 1 and spare[0].at == len(state.found)
    if len(named) == 1 or is_next:
        state.found[role] = (named or spare)[0]
    elif spare:
        raise state.ask(role, spare, why, f"; or {role}= for none.")


def _place(column: str | int, reading: Reading) -> int | None:
    """Where a remembered column was in its own table."""
    if isinstance(column, int):
        return column - 1
    return reading.header.index(column) if reading.header and column in reading.header else None


def _refuse_answers(state: Assignment, role: str) -> None:
    """Ask if the pages have a usual heading, but the table seems to be a profile."""
    page, owner = state.found[role], state.found[state.schema.required[0]]
    spare = [column for column in state.free if not (column.is_incidental or column.is_index)]
    for column in spare:
        if plain(column.name) in ("value", "answer") and column.has_words:
            raise InputError(
                f"In {state.file.label}, {column} holds words, which may belong to the {role}. "
                f"For {role}s made of both, as in sex=F, pass {state.schema.option}-columns "
                f"answer={column.name}; to leave the words out, pass answer="
            )
    others = [one for one in spare if not one.names_an_id and one.role not in (*MEASURES, "name")]
    is_plain = page.names_an_id or plain(page.name).removesuffix("s") == role
    if len(others) > 1 and owner.is_unique and not is_plain:
        why = f"each row has another {state.schema.required[0]}, and "
        raise state.ask(role, [page, *others], why, state.profile_advice)
