"""What the first cells of a column look like, in the same words for every format."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from bigloco.tables.cells import is_list, to_text
from bigloco.tables.parts import File
from bigloco.tables.schema import names_an_id, plain, usual_role

#: Fewer rows than this can count up, or be ones and zeros, by chance.
MANY_ROWS = 20
#: What tools call the column that numbers the rows.
_INDEXES = ("", "index", "row", "unnamed0", "unnamed01", "indexlevel0", "nulldaskindex")
_NUMBER = r"[+-]?(\d+[.,]?\d*|\.\d+)([eE][+-]\d+)?"
_MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = (
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/]\d\d?[-/](\d\d){1,2}|\d\d?\.\d\d?\.\d{4}"
    rf"|\d\d?[ -]{_MONTH}[ ,-]+(\d\d){{1,2}}|{_MONTH} \d\d?,? \d{{4}})(,?[ T]\d\d?:.*)?"
    rf"|.*{_MONTH}.* \d\d:\d\d:\d\d.*"
)
#: Seconds or finer since 1970, from 1973 to 2036; a spreadsheet's days; or a date's digits.
_NUMBERED_TIME = (
    r"(1\d{9}|20\d{8}|[1-9]\d{8})(\d{3})*(\.\d+)?|4\d{4}([.,]\d+)?|(19|20)\d\d[01]\d[0-3]\d(\d{6})?"
)


@dataclass(frozen=True, eq=False)
class Column:
    column: pa.Array
    at: int = 0
    #: None where the file has no header.
    heading: str | None = None
    #: Whether it is only there for a filter, or comes from a folder's name.
    is_incidental: bool = False

    def __str__(self) -> str:
        return repr(self.name) if self.name else f"column {self.at + 1}"

    @property
    def name(self) -> str:
        return self.heading or ""

    @property
    def role(self) -> str | None:
        """The role for which its name is a usual one."""
        return usual_role(self.name)

    @property
    def names_an_id(self) -> bool:
        return names_an_id(self.name)

    @property
    def is_index(self) -> bool:
        return self.heading is not None and plain(self.heading) in _INDEXES

    @property
    def is_blank(self) -> bool:
        return not self.cells and not is_list(self.column)

    @cached_property
    def cells(self) -> list[str]:
        """Those that are not empty."""
        return [cell for cell in to_text(self.column).to_pylist() if cell]

    def _mostly(self, pattern: str, share: float = 0.9) -> bool:
        fitting = sum(bool(re.fullmatch(pattern, cell[:100])) for cell in self.cells)
        return bool(self.cells) and fitting >= share * len(self.cells)

    @property
    def distinct(self) -> int:
        return len(set(self.cells))

    @property
    def is_unique(self) -> bool:
        return self.distinct == len(self.cells) > 2

    @property
    def is_numeric(self) -> bool:
        return self._mostly(_NUMBER)

    @property
    def has_words(self) -> bool:
        """Whether more of it is not numbers than a few bad rows would explain."""
        words = sum(
            not re.fullmatch(rf"{_NUMBER}|[\d.,]+|(?i:n/?a|nan|null|true|false)", c)
            for c in self.cells
        )
        return words > max(len(self.cells) / 5, 1)

    @property
    def is_ticks(self) -> bool:
        """Whether it could be a column of a pivoted table: blanks, ticks or stars."""
        return not is_list(self.column) and (
            not self.cells or self._mostly(r"(\d|10)([.,][05])?|(?i:true|false|x|yes|no)", 1)
        )

    @property
    def may_be_times(self) -> bool:
        return self._mostly(f"{_DATE}|{_NUMBERED_TIME}")

    @property
    def counts_rows(self) -> bool:
        counts = [[str(n + first) for n in range(len(self.cells))] for first in (0, 1)]
        return len(self.cells) > 1 and self.cells in counts

    @cached_property
    def other_than_ids(self) -> str | None:
        """What it holds, if that is surely not ids."""
        if is_list(self.column):
            return "lists"
        if pa.types.is_temporal(self.column.type) or self._mostly(_DATE):
            return "times"
        if self.is_numeric and self._mostly(r".*[.,]\d*[1-9]\d*", 0.1):
            return "fractions"
        # The top of a sorted list of pairs may well hold just the users 0 and 1.
        mixed = len(self.cells) >= MANY_ROWS and self.cells != sorted(self.cells)
        if self._mostly("(?i:true|false)", 1) or (mixed and self._mostly(r"[01](\.0)?", 1)):
            return "flags"
        return None


def columns_of(file: File, tested: Collection[int] = ()) -> list[Column]:
    """The columns in `tested` serve a filter."""
    stored = file.width - len(file.constants)
    return [
        Column(cells, at, file.names[at] if file.names else None, at in tested or at >= stored)
        for at, cells in enumerate(file.sample)
    ]
