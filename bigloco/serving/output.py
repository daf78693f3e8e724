"""Where rows of results go, a bounded number of bytes at a time."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from bigloco.errors import InputError
from bigloco.kernels.text import Text
from bigloco.runtime.location import Location, PathLike, locate
from bigloco.tables.cells import as_arrow
from bigloco.tables.outputs import check_place
from bigloco.tables.writer import TableWriter, check_format, open_writer

_TEXT_AT_ONCE = 8 << 20
#: What a row of results takes in an Arrow table, beside its text.
BYTES_PER_ROW = 48


class Picked(NamedTuple):
    """A column of text, as places among distinct strings."""

    text: Text
    places: np.ndarray


Column = np.ndarray | Picked


def as_tables(schema: pa.Schema, columns: Sequence[Column]) -> Iterator[pa.Table]:
    """The rows as tables with a few megabytes of text each, however long their ids and names."""
    picked = [column for column in columns if isinstance(column, Picked)]
    ends = np.cumsum(sum(text.offsets[1:][at] - text.offsets[at] for text, at in picked))
    cuts = np.searchsorted(ends, np.arange(_TEXT_AT_ONCE, ends.max(initial=0), _TEXT_AT_ONCE))
    for rows in (slice(*bounds) for bounds in pairwise(sorted({0, *cuts.tolist(), len(ends)}))):
        arrays = [
            one.text.take(one.places[rows]).to_arrow()
            if isinstance(one, Picked)
            else as_arrow(one[rows])
            for one in columns
        ]
        yield pa.Table.from_arrays(arrays, schema.names).cast(schema)


def list_rows(found: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, ...]:
    """Lists padded with -1, as the columns: which list, the rank from 1, the entry, its score."""
    rows, places = np.nonzero(found >= 0)
    ranks = (places + 1).astype(np.int32)
    return rows.astype(np.int32), ranks, found[rows, places], scores[rows, places]


@dataclass
class Output:
    """A file, a folder of parts or, without a target, a table in memory."""

    target: Location | None
    is_folder: bool = False
    raw_ids: bool = False
    guarded_ids: int = 0
    _tables: list[pa.Table] = field(default_factory=list)

    @property
    def url(self) -> str | None:
        return self.target.url if self.target else None

    @property
    def table(self) -> pa.Table:
        return pa.concat_tables(self._tables)

    def held_bytes(self, rows: int, text_bytes: float) -> float:
        """The memory that this many rows will take, with this much text in each."""
        return 0 if self.target else rows * (BYTES_PER_ROW + text_bytes)

    def job_name(self, name: str) -> str:
        return name if self.target else f"{name} without --out"

    @contextmanager
    def open(self, schema: pa.Schema) -> Iterator[TableWriter]:
        if self.target is None:
            self._tables = [schema.empty_table()]
            yield TableWriter(self._tables.append)
            return
        with open_writer(self.target, schema, self.raw_ids) as writer:
            yield writer
        self.guarded_ids = writer.guarded


def choose_output(
    out: PathLike | None,
    skip_bad_rows: PathLike | None,
    inputs: Sequence[Any],
    *,
    raw_ids: bool,
    may_be_folder: bool = False,
) -> Output:
    """Check a command's two outputs against each other and its inputs, before any work."""
    if out == "-":
        raise InputError("To print the rows, leave out --out; --json gives them as JSON.")
    check_place("--skip-bad-rows", skip_bad_rows, *inputs)
    check_place("--out", out, *inputs, skip_bad_rows)
    if out is None:
        return Output(None)
    target = locate(out)
    is_folder = "." not in target.name or os.fspath(out).endswith("/") or target.is_folder()
    if not (may_be_folder and is_folder):
        check_format(target)
    return Output(target, may_be_folder and is_folder, raw_ids)


def tables_only(*options: Any) -> list[Any]:
    """Those of these options that are not plain lists of ids, whose strings are no paths."""
    return [
        one for one in options if not (isinstance(one, list | tuple) and all(map(np.isscalar, one)))
    ]
