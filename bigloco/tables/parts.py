"""What every format gives the rest of the reader: a file's head, and parts that yield cells."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa

#: How many rows at the top of a file are looked at to judge it.
SAMPLE_ROWS = 200
#: Roughly how much of a file makes one part.
PART_BYTES = 32 << 20

#: A mask of bad rows, and a function that says why a row is bad.
Fault = tuple[np.ndarray, Callable[[int], str]]


class RowError(Exception):
    """A row at which reading must stop. Only the caller knows how many lines came before it."""

    def __init__(self, place: int, reason: str) -> None:
        super().__init__(place, reason)
        self.place, self.reason = place, reason


class BadRow(NamedTuple):
    place: int
    reason: str
    content: str | dict[str, str]


@dataclass
class Report:
    """What came of reading one part. Lines are counted from the start of the part."""

    counts: Counter[str] = field(default_factory=Counter)
    bad_rows: list[BadRow] = field(default_factory=list)
    #: How many lines of text have been read.
    lines: int = 0
    failure: RowError | None = None

    @property
    def rows(self) -> int:
        return self.counts["rows"]


@dataclass
class Cells:
    """Some rows of one part, not yet checked."""

    #: The wanted columns, by position.
    columns: dict[int, pa.Array]
    size: int
    #: A row's line or number, and its text where the format has one.
    locate: Callable[[int], tuple[int, str | None]]
    #: The rows that the format itself found bad.
    faults: list[Fault] = field(default_factory=list)
    #: The delimited text that the rows came from, which shows whether a cell was quoted.
    text: bytes = b""


class Part(Protocol):
    """Rows that can be read without the rest of their file."""

    @property
    def size(self) -> int:
        """Roughly its bytes as stored, or 0 if unknown."""

    @property
    def portable(self) -> bool:
        """Whether another process can read it."""

    def cells(self, wanted: Mapping[int, str], report: Report) -> Iterator[Cells]:
        """The columns at the positions in `wanted`, which also gives each one's role."""


@dataclass(frozen=True)
class File:
    """One file or frame, as its first rows show it."""

    label: str
    names: list[str] | None
    #: Each column's first cells.
    sample: list[pa.Array]
    parts: Sequence[Part]
    #: What its places are called.
    unit: str = "row"
    #: The columns that a partitioned folder keeps in its names. They follow the stored ones.
    constants: dict[str, str | None] = field(default_factory=dict)
    #: Whether the parts can be read only once, as from a pipe.
    once: bool = False
    #: For a matrix, whose columns are always its row, its column and its entry.
    is_matrix: bool = False
    delimiter: str | None = None
    lines_above: list[str] = field(default_factory=list)
    #: The text columns that were written as 7.0, 8.0 and so on, each with an example.
    floats: dict[int, str] = field(default_factory=dict)

    @property
    def width(self) -> int:
        return len(self.sample)

    def heading(self, position: int) -> str | int:
        return self.names[position] if self.names else position + 1
