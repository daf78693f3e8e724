"""Parquet files and data frames as batches of cells."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bigloco.errors import InputError
from bigloco.runtime.location import Location
from bigloco.tables import parts
from bigloco.tables.cells import as_arrow, decoded, is_list
from bigloco.tables.parts import SAMPLE_ROWS, Cells, File, Report
from bigloco.tables.streams import unreadable

_BATCH_CELLS, _BATCH_BYTES = 1 << 18, 8 << 20
_PART_ROWS = 1 << 20


def _in_order(columns: pa.Schema) -> list[str]:
    """pandas shows its index first, but stores it last."""
    index = (columns.pandas_metadata or {}).get("index_columns", [])
    return sorted(columns.names, key=lambda name: name not in index)


def _sample(batch: pa.RecordBatch, names: list[str]) -> list[pa.Array]:
    # Taking rows, unlike slicing, lets go of the rest.
    top = as_arrow(np.arange(min(len(batch), SAMPLE_ROWS)))
    return [_plain(batch[name][:SAMPLE_ROWS]).take(top) for name in names]


def _plain(column: pa.Array) -> pa.Array:
    """Arrow has few functions for its view types, which polars and DataFusion give."""
    if is_list(column) and column.type.value_type == pa.string_view():
        return column.cast(pa.large_list(pa.large_string()))
    if pa.types.is_struct(column.type) and "_view" in str(column.type):
        return pa.nulls(len(column), pa.struct([]))
    return column.cast(pa.large_binary()) if column.type == pa.binary_view() else decoded(column)


def _cells(columns: dict[int, pa.Array], size: int, done: int) -> Cells:
    plain = {at: _plain(column) for at, column in columns.items()}
    return Cells(plain, size, lambda row: (done + row + 1, None))


@contextmanager
def _parquet(file: Location, label: str) -> Iterator[pq.ParquetFile]:
    try:
        with file.open() as stream:
            yield pq.ParquetFile(
                stream,
                buffer_size=1 << 20,
                pre_buffer=False,
                page_checksum_verification=True,
                # In nanoseconds, Spark's and Hive's dates before 1677 or after 2262 wrap around.
                coerce_int96_timestamp_unit="ms",
            )
    except (OSError, pa.ArrowException) as error:
        raise unreadable(label, error) from None


def open_parquet(file: Location, label: str) -> File:
    with _parquet(file, label) as parquet:
        columns, facts = parquet.schema_arrow, parquet.metadata
        stored = _in_order(columns)
        if len(set(stored)) < len(stored):
            raise InputError(f"{label} has two columns with the same name. Rename one.")
        top = parquet.iter_batches(SAMPLE_ROWS, use_threads=False)
        sample = _sample(next(top, None) or _no_rows(columns), stored)
    # pandas stores an index of evenly spaced ids as no column, but as its ends and step.
    ranges = {
        str(one["name"]): ids
        for one in (columns.pandas_metadata or {}).get("index_columns", [])
        if isinstance(one, dict) and one["name"] is not None and one["name"] not in stored
        if len(ids := range(one["start"], one["stop"], one["step"])) == facts.num_rows
    }
    names = [*ranges, *stored]
    widths = {name: one.nbytes / max(len(one), 1) for name, one in zip(stored, sample, strict=True)}
    pieces, groups, size, first, rows = [], [], 0, 0, 0
    for number in range(facts.num_row_groups):
        groups.append(number)
        size += facts.row_group(number).total_byte_size
        rows += facts.row_group(number).num_rows
        if (
            size >= parts.PART_BYTES
            or rows - first >= _PART_ROWS
            or number == facts.num_row_groups - 1
        ):
            pieces.append(_RowGroups(file, label, names, ranges, widths, groups, first, size))
            groups, size, first = [], 0, rows
    counted = [_counted(ids[:SAMPLE_ROWS]) for ids in ranges.values()]
    return File(label, names, [*counted, *sample], pieces)


def _no_rows(columns: pa.Schema) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays([pa.nulls(0, one.type) for one in columns], columns.names)


def _counted(ids: range) -> pa.Array:
    return as_arrow(np.arange(ids.start, ids.stop, ids.step))


@dataclass(frozen=True)
class _RowGroups:
    file: Location
    label: str
    names: list[str]
    ranges: dict[str, range]
    #: The bytes of each stored column in one of the first rows.
    widths: dict[str, float]
    groups: list[int]
    first_row: int
    size: int
    portable: bool = True

    def _batch_rows(self, facts: pq.FileMetaData, stored: list[str]) -> int:
        """Rows that hold lists, long ids or many columns are large, so fewer make a batch."""
        groups = [facts.row_group(number) for number in self.groups]
        every = (group.column(at) for group in groups for at in range(group.num_columns))
        prefixes = tuple(f"{name}." for name in stored)
        chunks = [one for one in every if f"{one.path_in_schema}.".startswith(prefixes)]
        rows = max(sum(group.num_rows for group in groups), 1)
        cells = sum(one.num_values for one in chunks) / rows
        # Dictionary pages hide the size of repeated ids, which only the first rows show.
        size = sum(one.total_uncompressed_size for one in chunks) / rows
        size = max(size, sum(self.widths[name] for name in stored))
        return max(int(min(_BATCH_CELLS / max(cells, 1), _BATCH_BYTES / max(size, 1))), 1)

    def cells(self, wanted: Mapping[int, str], report: Report) -> Iterator[Cells]:
        names = {at: self.names[at] for at in wanted}
        stored = [name for name in names.values() if name not in self.ranges] or self.names[-1:]
        with _parquet(self.file, self.label) as parquet:
            rows, done = self._batch_rows(parquet.metadata, stored), self.first_row
            for batch in parquet.iter_batches(rows, self.groups, stored, use_threads=False):
                columns = {
                    at: _counted(self.ranges[name][done : done + len(batch)])
                    if name in self.ranges
                    else batch[name]
                    for at, name in names.items()
                }
                yield _cells(columns, len(batch), done)
                done += len(batch)


@dataclass(frozen=True)
class Batches:
    """A part that some library reads: `scan` is given the names of the wanted columns."""

    scan: Callable[[list[str]], Iterable[pa.RecordBatch]]
    names: list[str]
    portable: bool = False
    size: int = 0

    def cells(self, wanted: Mapping[int, str], report: Report) -> Iterator[Cells]:
        done = 0
        for whole in self.scan([self.names[at] for at in wanted]):
            top = _sample(whole, [self.names[at] for at in wanted])
            fitting = _BATCH_BYTES * len(top[0]) // max(sum(one.nbytes for one in top), 1)
            step = max(min(_BATCH_CELLS // len(wanted), fitting), 1)
            for start in range(0, len(whole), step):
                batch = whole[start : start + step]
                yield _cells({at: batch[self.names[at]] for at in wanted}, len(batch), done)
                done += len(batch)


def file_of(
    label: str, columns: pa.Schema, top: Iterable[pa.RecordBatch], scans: list[Any], portable: bool
) -> File:
    """A table that has one part for each of `scans`, and whose first rows are in `top`."""
    names = _in_order(columns)
    if len(set(names)) < len(names):
        raise InputError(f"{label} has two columns with the same name. Rename one.")
    first = next((batch for batch in top if len(batch)), None) or _no_rows(columns)
    return File(
        label, names, _sample(first, names), [Batches(one, names, portable) for one in scans]
    )


def _as_table(frame: Any, label: str) -> pa.Table:
    try:
        if isinstance(frame, list | tuple):
            keys = dict.fromkeys(key for record in frame for key in record.keys())  # noqa: SIM118
            frame = {key: [record.get(key) for record in frame] for key in keys}
        if named_index := getattr(getattr(frame, "index", None), "name", None):
            frame = frame.reset_index(drop=named_index in getattr(frame, "columns", ()))
        return pa.table(frame)
    except (pa.ArrowException, TypeError, ValueError, OverflowError, AttributeError) as error:
        raise InputError(
            f"Cannot read {label} as a table ({error}). Pass a path, a matrix, or a table whose "
            "id columns are all text or all integers."
        ) from None


def open_frame(frame: Any, label: str) -> File:
    """A pandas, polars, dask or Arrow table, a dict of columns, or a list of records."""
    is_polars, is_dask = (hasattr(type(frame), name) for name in ("collect_batches", "partitions"))
    if not is_polars and not is_dask:
        table = _as_table(frame, label)
        return file_of(
            label, table.schema, table.to_batches(), [lambda _: table.to_batches()], False
        )

    def computed(frames: Callable[[], Iterable[Any]]) -> Iterator[pa.Table]:
        try:
            yield from (_as_table(one, label) for one in frames())
        except InputError:
            raise
        except Exception as error:  # The query is the user's, and may raise anything.
            raise InputError(f"Cannot compute {label}: {error}") from error

    def scan(names: list[str]) -> Iterator[pa.RecordBatch]:
        tables = computed(
            lambda: (
                frame.select(names).collect_batches()
                if is_polars
                else (part.compute() for part in frame.partitions)
            )
        )
        return (batch for table in tables for batch in table.to_batches())

    [top] = computed(
        lambda: [frame.head(SAMPLE_ROWS).collect() if is_polars else frame.partitions[0].compute()]
    )
    return file_of(label, top.schema, top.to_batches(), [scan], False)
