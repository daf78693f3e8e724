"""A table that has been examined: its columns are settled, and it is a list of sections."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Any

from msgspec import structs

from bigloco.errors import InputError
from bigloco.store.matrix import NO_TIME
from bigloco.store.readings import Reading
from bigloco.tables.checking import Batch, Plan
from bigloco.tables.files import is_like
from bigloco.tables.filters import conditions_of
from bigloco.tables.parts import File, Part, Report, RowError
from bigloco.tables.roles import find_roles, position_of, require_column
from bigloco.tables.schema import ID_ROLES, Schema, plain, usual_role
from bigloco.tables.source import Source
from bigloco.tables.times import DATE_ORDERS, form_of, is_format, read_times


@dataclass(frozen=True)
class Section:
    """One part of a file, with the plan for reading it."""

    label: str
    unit: str
    #: Whether its lines follow those of the section before it.
    continues: bool
    part: Part
    plan: Plan

    def batches(self, report: Report) -> Iterator[Batch]:
        return self.plan.batches(self.part, report)


@dataclass
class Table:
    source: Source
    schema: Schema
    files: list[File]
    #: One for each file.
    plans: list[Plan]
    #: How it is read; None if it has no file with anything in it.
    reading: Reading | None
    summary: dict[str, Any]

    @property
    def sections(self) -> list[Section]:
        return [
            Section(file.label, file.unit, at > 0 and file.unit == "line", part, plan)
            for file, plan in zip(self.files, self.plans, strict=True)
            for at, part in enumerate(file.parts)
        ]


def file_name(source: Source) -> str | None:
    return PurePosixPath(source.label).name if source.is_path else None


def examine(
    source: Source, schema: Schema, files: list[File], earlier: Reading | None, skips_bad_rows: bool
) -> Table:
    """Settle how each file is read: as the user says, else as the `earlier` table was."""
    if source.chosen_attributes() and not schema.is_profile:
        raise InputError(
            f"Cannot read the columns {source.columns!r}. Write them as ROLE=COLUMN, "
            "for example user=uid,page=tag."
        )
    if source.time_format and not is_format(source.time_format):
        raise InputError(
            f"--time-format {source.time_format!r} is not a format such as '%d/%m/%y %H:%M'."
        )
    summary: dict[str, Any] = {
        "option": schema.option,
        "input": source.label,
        "rows": 0,
        "bad_rows": 0,
    }
    plans: list[Plan] = []
    reading = None
    for file in files:
        if plans and is_like(file, files[0]):
            plan = plans[0]
        else:
            plan, found = _plan(file, source, schema, reading or earlier, reading is not None)
            reading = reading or found
        _refuse_float_ids(file, plan)
        stored = file.width - len(file.constants)
        constants = dict(enumerate(file.constants.values(), stored))
        plans.append(
            replace(
                plan,
                constants=constants,
                continental=file.delimiter == ";",
                skips_bad_rows=skips_bad_rows,
            )
        )
    table = Table(source, schema, files, plans, reading, summary)
    if reading:
        summary |= {
            "header": reading.header,
            "columns": {r: c for r, c in reading.columns.items() if c != ""},
        }
        if files[0].is_matrix:
            summary["columns"] = dict(
                zip(schema.required, ("row", "column", "entry"), strict=False)
            )
        if files[0].delimiter:
            above = dict.fromkeys(line for file in files for line in file.lines_above)
            summary |= {"delimiter": files[0].delimiter, "lines_above": list(above)}
        summary |= {"where": reading.where} if reading.where else {}
        _settle_times(table, earlier)
    return table


def _plan(
    file: File, source: Source, schema: Schema, earlier: Reading | None, same_table: bool
) -> tuple[Plan, Reading]:
    chosen, before = source.chosen_columns(), earlier or Reading(columns={})
    if file.is_matrix:
        return _matrix_plan(source, schema), Reading(columns={}, file=file_name(source))
    where = source.where or before.where
    conditions = conditions_of(where, schema.option)
    # A table that was filtered before it came here has lost the column.
    lacking = [
        one
        for one in conditions
        if position_of(one.column, file) is None or (not file.names and file.width != before.width)
    ]
    if not source.where and lacking:
        conditions = [one for one in conditions if one not in lacking]
    tested = [require_column(one.column, file) for one in conditions]
    positions = find_roles(file, schema, chosen, before, tested)
    spare = [at for at in range(file.width) if at not in positions.values()]
    new = [at for at in spare if file.heading(at) not in (before.header or []) and at not in tested]
    if not source.where and lacking and (new or same_table):
        raise InputError(
            f"Earlier rows were picked by {where}, but {file.label} has no column "
            f"{lacking[0].column!r}. Pass {schema.option}-where with a filter, or with `none`."
        )
    columns: dict[str, str | int] = {
        role: "" for role in schema.optional if {**before.columns, **chosen}.get(role) == ""
    }
    columns |= {role: file.heading(at) for role, at in positions.items()}
    heading = str(columns.get(schema.listed or "", ""))
    separator = (
        source.list_separator
        or before.list_separator
        or ("space" if heading.endswith(":token_seq") else None)
    )
    float_ids = before.float_ids if source.float_ids is None else source.float_ids
    reading = Reading(
        columns=columns,
        header=file.names,
        width=file.width,
        file=file_name(source),
        list_separator=separator,
        where=where if conditions else None,
        float_ids=float_ids,
    )
    unasked = {
        at: file.names[at]
        for at in spare
        if file.names and "value" in schema.optional and "value" not in columns and at not in tested
        if usual_role(file.names[at]) in ("value", "rating")
    }
    plan = Plan(
        schema,
        positions,
        conditions=[(one, at, None) for one, at in zip(conditions, tested, strict=True)],
        list_separator=separator,
        plural=plain(heading).endswith("s") and not plain(heading).endswith(("ss", "us")),
        decimal=source.decimal,
        float_ids=float_ids,
        # A time column that nobody asked for and that decides nothing cannot make a row bad.
        time_matters="rating" in schema.required or "time" in chosen or bool(source.time_format),
        unasked=unasked,
    )
    return plan, reading


def _matrix_plan(source: Source, schema: Schema) -> Plan:
    if not schema.listed:
        raise InputError(f"{schema.option} takes a table, not a matrix.")
    chosen = source.chosen_columns()
    if any(chosen.values()) or conditions_of(source.where, schema.option):
        raise InputError(f"{source.label} is a matrix, so it has no columns to name or filter by.")
    roles = [*schema.required, *["value"] * ("value" in schema.optional and "value" not in chosen)]
    return Plan(schema, {role: at for at, role in enumerate(roles)}, list_separator="none")


def _refuse_float_ids(file: File, plan: Plan) -> None:
    for role, at in plan.positions.items():
        if role in ID_ROLES and at in file.floats and plan.float_ids is None:
            example = file.floats[at]
            raise InputError(
                f"In {file.label}, the {role} ids are written as floats, such as {example}, and "
                f"would not match {example[:-2]}. Pass --float-ids to read them as whole numbers, "
                "or --no-float-ids to keep them as they are."
            )


def _settle_times(table: Table, earlier: Reading | None) -> None:
    """One form holds for a whole table, or its sections' times would not be in order."""
    assert table.reading
    if "time" in table.plans[0].positions:
        columns = [plan.positions.get("time") for plan in table.plans]
        form = _time_form(table, columns, earlier.time_form if earlier else None)
        table.plans = [replace(plan, time_form=form) for plan in table.plans]
        table.summary["times"] = form
        if form and (form in DATE_ORDERS or "%" in form):
            table.reading = structs.replace(table.reading, time_form=form)
    for number, (condition, _, _) in enumerate(table.plans[0].conditions):
        if condition.compares_times:
            form = _time_form(table, [plan.conditions[number][1] for plan in table.plans], None)
            for plan in table.plans:
                plan.conditions[number] = (*plan.conditions[number][:2], form)


def _time_form(table: Table, columns: list[int | None], remembered: str | None) -> str | None:
    """The form of the times in each file's column, from the first rows that show it.

    A format that was given or remembered holds if it fits, since it may be meant for another table.
    """
    given = table.source.time_format
    remembered = given or remembered
    for file, plan, at in zip(table.files, table.plans, columns, strict=True):
        if at is None:
            continue
        rows = (
            c.columns[at] for part in file.parts for c in plan.cells(part, {at: "time"}, Report())
        )
        with suppress(RowError):  # Reading will come to it again, and know its line.
            for column in [file.sample[at]] if file.once else rows:
                fits = bool(remembered) and (read_times(column[:100], remembered) != NO_TIME).any()
                if fits and remembered not in DATE_ORDERS:
                    return remembered
                if form := form_of(column) or (remembered if fits else None):
                    return form
    return given
