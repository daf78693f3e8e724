"""What to read, and how."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from bigloco.errors import InputError

MAX_LINE_BYTES = 16 << 20
MAX_ID_BYTES = 10_000


@dataclass(frozen=True)
class Source:
    """A table, with the settings that it needs. A bare path or table works wherever this does.

    A setting left at None is what the store or model remembers, or is worked out from the file.
    If the file is ambiguous, the error names the setting.
    """

    #: A path, URL, glob or "-"; a pandas, polars, dask or Arrow table; or a matrix.
    data: Any
    #: For pages and profiles, the name of this source's id space.
    name: str | None = None
    #: Roles and their columns, by name or by position from 1: "user=uid,page=3,value=plays".
    #: For a profile, also the columns to keep and their kinds: "user=uid,age,zip:text".
    columns: str | Mapping[str, str | int] | Sequence[str] | None = None
    encoding: str = "utf-8"
    #: One character, "::", "tab", or "space" for runs of spaces.
    delimiter: str | None = None
    header: bool | None = None
    quotes: bool = True
    #: "." or ",".
    decimal: str | None = None
    #: What separates several ids in one cell, or "none".
    list_separator: str | None = None
    #: The rows to read, as "event=purchase|order,price>0", or "none" for all.
    where: str | None = None
    #: How times are written, in the codes of `datetime.strptime`: "%d/%m/%y".
    time_format: str | None = None
    #: Whether the text 17850.0 is the id 17850, or an id of its own.
    float_ids: bool | None = None
    #: Whether a quote inside quotes is written \", as Spark does, and not "".
    backslash_escapes: bool | None = None

    @property
    def is_path(self) -> bool:
        return isinstance(self.data, str | os.PathLike)

    @property
    def label(self) -> str:
        return str(os.fspath(self.data)) if self.is_path else f"the {type(self.data).__name__}"

    def _entries(self) -> list[str]:
        if isinstance(self.columns, Mapping):
            return [f"{role}={column}" for role, column in self.columns.items()]
        parts = self.columns.split(",") if isinstance(self.columns, str) else self.columns or []
        return [part.strip() for part in map(str, parts) if part.strip()]

    def chosen_columns(self) -> dict[str, str]:
        """Each role that was named, with its column."""
        chosen: dict[str, str] = {}
        for role, equals, column in (entry.partition("=") for entry in self._entries()):
            if equals and role.strip() in chosen:
                raise InputError(
                    f"The columns {self.columns!r} name the {role.strip()} twice. A table has one "
                    "column for each role; to read several for each user, use --profiles."
                )
            if equals:
                chosen[role.strip()] = column.strip()
        return chosen

    def chosen_attributes(self) -> list[str]:
        """The columns that were named without a role."""
        return [entry for entry in self._entries() if "=" not in entry]


def _is_table(data: Any) -> bool:
    return (
        isinstance(data, str | os.PathLike | Source | Mapping)
        or hasattr(type(data), "columns")
        or (hasattr(data, "attrs") and not hasattr(data, "ndim"))
        or getattr(data, "ndim", 0) == 2
    )


def _is_dict(data: Any) -> bool:
    """scipy's DOK matrices are dicts too."""
    return isinstance(data, Mapping) and not hasattr(data, "shape")


def _is_record(data: Any) -> bool:
    return _is_dict(data) and any(isinstance(cell, str | int | float) for cell in data.values())


def sources_of(data: Any) -> list[Source]:
    """None, one table, a list of tables or a dict of named tables, as a list of sources."""
    if data is None:
        return []
    if _is_dict(data) and data and all(map(_is_table, data.values())):
        return [
            replace(table if isinstance(table, Source) else Source(table), name=str(name))
            for name, table in data.items()
        ]
    many = isinstance(data, list | tuple) and not (data and all(map(_is_record, data)))
    return [one if isinstance(one, Source) else Source(one) for one in (data if many else [data])]
