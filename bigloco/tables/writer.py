"""Writes tables as CSV, TSV, Parquet or JSON Lines, by the name's ending."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from bigloco.errors import InputError
from bigloco.kernels.text import Text
from bigloco.runtime.location import Location
from bigloco.store.ids import Ids
from bigloco.tables.cells import is_text, mask_of

SUFFIXES = (".csv", ".tsv", ".parquet", ".jsonl", ".ndjson")
_FORMULA = r"(\s*[=+\-@＝＋－＠]|[\t\r\n])"
_PLAIN_NUMBER = r"^-\d+(\.\d+)?$"


@dataclass
class TableWriter:
    write: Callable[[pa.Table], None]
    #: The ids and names that got a leading apostrophe, to stay text in a spreadsheet.
    guarded: int = 0


def check_format(target: Location) -> str:
    """The ending of an output file's name, after checking that it can be written."""
    suffix = "." + target.name.lower().rpartition(".")[2]
    if suffix not in SUFFIXES:
        raise InputError(
            f"Cannot tell the format of {target}. End its name in {', '.join(SUFFIXES)}."
        )
    if target.is_folder():
        raise InputError(f"{target} is a folder. Name a file.")
    return suffix


@contextmanager
def open_writer(
    target: Location, schema: pa.Schema, raw_ids: bool = False
) -> Iterator[TableWriter]:
    """Write a file that appears only once it is complete."""
    suffix = check_format(target)
    with target.publish() as file:
        if suffix == ".parquet":
            with parquet_writer(file, schema) as parquet:
                yield TableWriter(parquet.write_table)
        elif suffix in (".csv", ".tsv"):
            yield _delimited_writer(file, schema, "," if suffix == ".csv" else "\t", raw_ids)
        else:
            yield TableWriter(lambda table: _write_json_lines(table, file))


def parquet_writer(file: IO[bytes], schema: pa.Schema) -> pq.ParquetWriter:
    texts = [column.name for column in schema if is_text(column)]
    return pq.ParquetWriter(file, schema, use_dictionary=texts, write_statistics=texts[:1])


def _delimited_writer(
    file: IO[bytes], schema: pa.Schema, delimiter: str, raw_ids: bool
) -> TableWriter:
    file.write(delimiter.join(schema.names).encode() + b"\n")
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter=delimiter)
    # Some ids are guarded on many rows; remember the usual ones, not the countless users.
    seen = {name: pa.array([], pa.string()) for name in schema.names}

    def write(table: pa.Table) -> None:
        for index, name in enumerate(table.column_names):
            if not raw_ids and is_text(table[name]):
                column, risky = _guard(table[name].combine_chunks())
                fresh = risky.filter(pc.invert(pc.is_in(risky, seen[name])))
                seen[name] = risky if name == "user" else pa.concat_arrays([seen[name], fresh])
                writer.guarded += len(fresh)
                table = table.set_column(index, name, column)
        pyarrow.csv.write_csv(table, file, options)

    writer = TableWriter(write)
    return writer


def _guard(column: pa.Array) -> tuple[pa.Array, pa.Array]:
    """The column with would-be formulas kept as text, and the distinct ones among them."""
    risky = pc.match_substring_regex(column, f"^{_FORMULA}")
    if not mask_of(risky).any():
        return column, column[:0]
    risky = pc.and_not(risky, pc.match_substring_regex(column, _PLAIN_NUMBER))
    guarded = pc.binary_replace_slice(column, 0, 0, "'")
    return pc.if_else(risky, guarded, column), column.filter(risky).unique()


def may_be_guarded(ids: Text) -> np.ndarray:
    """Which ids `unguarded` could confuse with another: would-be formulas, with a guard or not."""
    return mask_of(pc.match_substring_regex(ids.to_arrow(), f"^'?{_FORMULA}"))


def unguarded(listed: Text, known: Ids) -> Text:
    """Ids that may come from our own CSV: one loses its guard if it is known only without it."""
    if ord("'") not in listed.data:
        return listed
    column = listed.to_arrow()
    bare = Text.from_arrow(pc.replace_substring_regex(column, f"^'{_FORMULA}", r"\1"))
    lost = (known.find(listed) < 0) & (known.find(bare) >= 0)
    both = Text.from_arrow(pa.concat_arrays([column, bare.to_arrow()]))
    return both.take(np.arange(listed.size) + listed.size * lost)


def _write_json_lines(table: pa.Table, file: IO[bytes]) -> None:
    encode = json.JSONEncoder().encode
    for batch in table.to_batches(2000):
        file.write("".join(encode(row) + "\n" for row in batch.to_pylist()).encode())
