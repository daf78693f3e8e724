"""What to read, and how."""

import os
from dataclasses import dataclass
from typing import Any

from bigloco.errors import InputError

MAX_LINE_BYTES = 16 << 20
MAX_ID_BYTES = 10_000


@dataclass(frozen=True)
class Source:
    """A table, with the settings that it needs. A bare path or table works wherever this does.

    Settings left at None are worked out from the file; if it is ambiguous, the error names one.
    """

    #: A path, URL, glob or "-"; a pandas, polars or Arrow table; or a matrix.
    data: Any
    #: For pages, the name of this source's id space.
    name: str | None = None
    #: Roles and their columns, by name or by position from 1: "user=uid,page=3,value=plays".
    columns: str | dict[str, str | int] | None = None
    encoding: str = "utf-8"
    #: One character, "::", "tab", or "space" for runs of spaces.
    delimiter: str | None = None
    header: bool | None = None
    quotes: bool = True
    #: "." or ",".
    decimal: str | None = None
    #: What separates several ids in one cell, or "none".
    list_separator: str | None = None

    @property
    def is_path(self) -> bool:
        return isinstance(self.data, str | os.PathLike)

    @property
    def label(self) -> str:
        return os.fspath(self.data) if self.is_path else f"the {type(self.data).__name__}"

    def chosen_columns(self) -> dict[str, str]:
        if not isinstance(self.columns, str):
            return {role: str(column) for role, column in (self.columns or {}).items()}
        pairs = [part.partition("=") for part in self.columns.split(",") if part.strip()]
        if not all(equals for _, equals, _ in pairs):
            raise InputError(
                f"Cannot read the columns {self.columns!r}. Write them as ROLE=COLUMN, "
                "for example user=uid,page=tag."
            )
        return {role.strip(): column.strip() for role, _, column in pairs}


def sources_of(data: Any) -> list[Source]:
    """None, one table or a list of tables, as a list of sources."""
    if data is None:
        return []
    tables = data if isinstance(data, list | tuple) else [data]
    return [one if isinstance(one, Source) else Source(one) for one in tables]
