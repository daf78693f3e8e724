"""Which columns of a table of profiles make pages."""

from collections.abc import Iterable
from dataclasses import replace
from typing import get_args

from msgspec import structs

from bigloco.errors import InputError
from bigloco.store.readings import Attribute, AttributeKind, Layout
from bigloco.tables.cells import spelled
from bigloco.tables.looks import columns_of
from bigloco.tables.parts import File
from bigloco.tables.roles import require_column
from bigloco.tables.schema import plain, untyped
from bigloco.tables.table import Table

_KINDS = (*get_args(AttributeKind), "skip")


def attribute_names(file: File) -> list[str]:
    """What each column is called in its pages."""
    names = file.names or [""] * file.width
    return [untyped(name) or f"column{at + 1}" for at, name in enumerate(names)]


def choices(table: Table, file: File) -> tuple[set[int], dict[int, str]]:
    """The columns that the user listed, and those to which they gave a kind."""
    listed, kinds = set(), {}
    for entry in table.source.chosen_attributes():
        column, _, kind = entry.rpartition(":")
        if kind in _KINDS and column and entry not in (file.names or []):
            kinds[require_column(column, file)] = kind
        else:
            listed.add(require_column(entry, file))
    return listed, kinds


def usable_columns(table: Table, file: File, owner: int) -> tuple[dict[str, int], dict[str, str]]:
    """The position of each column that may make pages, and why the others do not."""
    listed, kinds = choices(table, file)
    wanted, left_out = {}, {}
    for column, name in zip(columns_of(file), attribute_names(file), strict=True):
        at, is_named = column.at, column.at in listed or column.at in kinds
        if at == owner:
            continue
        if kinds.get(at) == "skip" or (listed and not is_named):
            left_out[name] = "not chosen"
        elif column.is_index and not is_named and not column.has_words:
            left_out[name] = "row numbers"
        elif name in wanted:
            raise InputError(f"{file.label} has two columns named {name!r}. Rename one.")
        else:
            wanted[name] = at
    return wanted, left_out


def aim(table: Table, names: Iterable[str] | None) -> None:
    """Make the table's batches hold these attributes, or all that it has."""
    owner, plans = table.schema.required[0], []
    for file, plan in zip(table.files, table.plans, strict=True):
        own = usable_columns(table, file, plan.positions[owner])[0]
        loose = {plain(name): at for name, at in own.items()}
        found = {
            name: own.get(name, loose.get(plain(name)))
            for name in (own if names is None else names)
        }
        positions = {f"={name}": at for name, at in found.items() if at is not None}
        plans.append(replace(plan, positions={owner: plan.positions[owner], **positions}))
    table.plans = plans


def apply_layout(table: Table, layout: Layout) -> Layout:
    """The layout as this table is read by it. Its summary says what becomes of each column."""
    names = [attribute.name for attribute in layout.attributes]
    aim(table, names)
    left_out = {plain(name): why for name, why in layout.left_out.items()}
    for file, plan in zip(table.files, table.plans, strict=True):
        others = [
            name
            for at, name in enumerate(attribute_names(file))
            if at not in plan.positions.values()
        ]
        own, skipped = usable_columns(table, file, plan.positions[table.schema.required[0]])
        unknown = [name for name in others if name in own and plain(name) not in left_out]
        missing = [
            name for name in names if f"={name}" not in plan.positions and name not in skipped
        ]
        shifted = not file.names and missing
        if (
            missing == names
            or shifted
            or (missing and unknown and not table.source.chosen_attributes())
        ):
            raise InputError(
                f"{file.label} lacks the columns {', '.join(missing)}, which earlier profiles had"
                + f", and has {', '.join(unknown)} instead" * bool(unknown)
                + f". Rename them, or list those to read with {table.schema.option}-columns."
            )
        table.summary.setdefault("left_out", {}).update(
            {
                name: left_out.get(plain(name)) or skipped.get(name) or "not in the first profiles"
                for name in others
            }
        )
        table.summary.setdefault("attributes", {}).update(
            {one.name: one.kind for one in layout.attributes if f"={one.name}" in plan.positions}
        )
        if missing:
            table.summary["missing_columns"] = missing
    return structs.replace(layout, attributes=[_as_given(one, table) for one in layout.attributes])


def _as_given(attribute: Attribute, table: Table) -> Attribute:
    """What the user says of a table outranks what the first one showed."""
    separator, form = table.source.list_separator, table.source.time_format
    if attribute.kind == "list" and separator:
        return structs.replace(attribute, separators=[spelled(separator)] * (separator != "none"))
    return structs.replace(attribute, form=form) if attribute.kind == "date" and form else attribute
