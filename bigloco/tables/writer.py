"""Writes tables as CSV, TSV, Parquet or JSON Lines, by the name's ending."""

import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from bigloco.errors import InputError
from bigloco.kernels.text import Text
from bigloco.runtime.location import Location, locate
from bigloco.store.ids import Ids
from bigloco.tables.cells import is_text, mask_of
from bigloco.tables.source import sources_of

SUFFIXES = (".csv", ".tsv", ".parquet", ".jsonl", ".ndjson")
_FORMULA = r"(\s*[=+\-@＝＋－＠]|[\t\r\n])"
_PLAIN_NUMBER = r"^-\d+(\.\d+)?$"


@dataclass
class TableWriter:
    write: Callable[[pa.Table], None]
    #: The ids and names that got a leading apostrophe, to stay text in a spreadsheet.
    guarded: int = 0


def check_output(target: Location, *inputs: Any) -> str:
    """The ending of an output file's name, after checking that writing it would lose nothing."""
    for source in (one for data in inputs for one in sources_of(data)):
        if source.is_path and locate(source.data) == target:
            raise InputError(
                f"{target} is also an input, or the file for bad rows. Name another output file."
            )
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
    suffix = check_output(target)
    with ExitStack() as stack:
        file = stack.enter_context(target.publish())
        if suffix == ".parquet":
            texts = [column.name for column in schema if is_text(column)]
            parquet = pq.ParquetWriter(
                file, schema, use_dictionary=texts, write_statistics=texts[:1]
            )
            yield TableWriter(stack.enter_context(parquet).write_table)
        elif suffix in (".csv", ".tsv"):
            delimiter = "," if suffix == ".csv" else "\t"
            file.write(delimiter.join(schema.names).encode() + b"\n")
            # Some ids are guarded on many rows; remember the usual ones, not the countless users.
            seen = {name: pa.array([], pa.string()) for name in schema.names}

            def write(table: pa.Table) -> None:
                for index, name in enumerate(table.column_names):
                    if not raw_ids and is_text(table[name]):
                        column, risky = _guard(table[name].combine_chunks())
                        fresh = risky.filter(pc.invert(pc.is_in(risky, seen[name])))
                        seen[name] = (
                            risky if name == "user" else pa.concat_arrays([seen[name], fresh])
                        )
                        writer.guarded += len(fresh)
                        table = table.set_column(index, name, column)
                options = pyarrow.csv.WriteOptions(include_header=False, delimiter=delimiter)
                pyarrow.csv.write_csv(table, file, options)

            writer = TableWriter(write)
            yield writer
        else:
            yield TableWriter(lambda table: _write_json_lines(table, file))


def _guard(column: pa.Array) -> tuple[pa.Array, pa.Array]:
    """The column with would-be formulas kept as text, and the distinct ones among them."""
    risky = pc.match_substring_regex(column, f"^{_FORMULA}")
    if not mask_of(risky).any():
        return column, column[:0]
    risky = pc.and_not(risky, pc.match_substring_regex(column, _PLAIN_NUMBER))
    guarded = pc.binary_replace_slice(column, 0, 0, "'")
    return pc.if_else(risky, guarded, column), column.filter(risky).unique()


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
    for batch in table.to_batches(10_000):
        file.write("".join(encode(row) + "\n" for row in batch.to_pylist()).encode())
