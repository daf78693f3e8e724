"""Parquet files and in-memory tables as batches of cells."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bigloco.errors import InputError
from bigloco.runtime.location import Location
from bigloco.tables.cells import TEXT, Cells, as_arrow, is_text
from bigloco.tables.schema import Schema
from bigloco.tables.source import Source
from bigloco.tables.streams import unreadable

_BATCH_ROWS = 1 << 17
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def _in_order(columns: pa.Schema) -> list[str]:
    """pandas shows its index first, but stores it last."""
    index = (columns.pandas_metadata or {}).get("index_columns", [])
    return sorted(columns.names, key=lambda name: name not in index)


def _named_ranges(parquet: pq.ParquetFile) -> dict[str, range]:
    """pandas stores an index of evenly spaced ids as no column, but as its ends and step."""
    index = (parquet.schema_arrow.pandas_metadata or {}).get("index_columns", [])
    ranges = {
        str(one["name"]): range(one["start"], one["stop"], one["step"])
        for one in index
        if isinstance(one, dict) and one["name"] is not None
    }
    return {name: ids for name, ids in ranges.items() if len(ids) == parquet.metadata.num_rows}


def _choose(
    names: list[str], schema: Schema, source: Source, label: str, summary: dict[str, Any]
) -> dict[str, str]:
    positions = schema.find_columns(source, label, names, len(names))
    chosen = {role: names[position] for role, position in positions.items()}
    summary.update(header=names, columns=chosen)
    return chosen


def _cells(
    batches: Iterator[pa.RecordBatch], chosen: dict[str, str], unstored: dict[str, Any], label: str
) -> Iterator[Cells]:
    done = 0
    for batch in batches:
        columns = {}
        for role, name in chosen.items():
            if name in batch.schema.names:
                column = batch[name]
            elif isinstance(unstored[name], range):
                part = unstored[name][done : done + len(batch)]
                column = as_arrow(np.arange(part.start, part.stop, part.step))
            else:
                value = None if unstored[name] == _HIVE_NULL else unstored[name]
                column = pa.repeat(pa.scalar(value, TEXT), len(batch))
            if pa.types.is_dictionary(column.type):
                words = column.dictionary
                column = (words.cast(TEXT) if is_text(words) else words).take(column.indices)
            elif is_text(column):
                column = column.cast(TEXT)
            columns[role] = column
        yield Cells(label, columns, dict.fromkeys(chosen), done + 1 + np.arange(len(batch)))
        done += len(batch)


def read_parquet(
    file: Location,
    constants: dict[str, str],
    schema: Schema,
    source: Source,
    label: str,
    summary: dict[str, Any],
) -> Iterator[Cells]:
    """`constants` are the columns that a partitioned folder keeps in its names."""
    try:
        with file.open() as stream:
            parquet = pq.ParquetFile(
                stream, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
            )
            stored = _in_order(parquet.schema_arrow)
            ranges = _named_ranges(parquet)
            names = list(dict.fromkeys([*ranges, *stored, *constants]))
            chosen = _choose(names, schema, source, label, summary)
            wanted = [name for name in stored if name in chosen.values()] or stored[:1]
            # Rows that hold lists are long, so fewer of them make a batch.
            groups = map(parquet.metadata.row_group, range(parquet.metadata.num_row_groups))
            values = sum(max(g.column(c).num_values for c in range(g.num_columns)) for g in groups)
            rows = max(_BATCH_ROWS * parquet.metadata.num_rows // max(values, 1), 1)
            batches = parquet.iter_batches(rows, columns=wanted, use_threads=False)
            yield from _cells(batches, chosen, {**constants, **ranges}, label)
    except (OSError, pa.ArrowException) as error:
        raise unreadable(label, error) from None


def read_frame(schema: Schema, source: Source, summary: dict[str, Any]) -> Iterator[Cells]:
    """A pandas, polars or Arrow table, or a dict of columns."""
    try:
        named_index = getattr(getattr(source.data, "index", None), "name", None)
        frame = source.data
        if named_index:
            frame = frame.reset_index(drop=named_index in getattr(frame, "columns", ()))
        table = pa.table(frame)
    except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
        raise InputError(
            f"Cannot read {source.label} as a table ({error}). Pass a path, a matrix, or a table "
            "whose id columns are all text or all integers."
        ) from None
    chosen = _choose(_in_order(table.schema), schema, source, source.label, summary)
    yield from _cells(iter(table.to_batches(_BATCH_ROWS)), chosen, {}, source.label)
