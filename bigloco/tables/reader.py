"""Reads any table as batches of checked ids, values and times."""

import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bigloco.errors import InputError
from bigloco.kernels.text import Text
from bigloco.runtime import progress
from bigloco.runtime.executor import one_ahead
from bigloco.runtime.location import Location, PathLike, locate
from bigloco.store.matrix import NO_TIME
from bigloco.tables.cells import (
    TEXT,
    Cells,
    as_arrow,
    as_numpy,
    is_text,
    mask_of,
    to_ids,
    to_numbers,
)
from bigloco.tables.columnar import read_frame, read_parquet
from bigloco.tables.delimited import read_delimited
from bigloco.tables.matrices import MATRIX_SUFFIXES, is_matrix, load_matrix, read_matrix
from bigloco.tables.records import read_records
from bigloco.tables.schema import ID_ROLES, Schema, plain, usual_role
from bigloco.tables.source import MAX_ID_BYTES, Source, sources_of
from bigloco.tables.streams import expand, read_text, suffix_of
from bigloco.tables.times import form_of, read_times

#: Ids and names are `Text`; a value or rating is float32, and a time is int64 milliseconds.
Batch = dict[str, Any]
Fault = tuple[np.ndarray, Callable[[int], str]]

_LARGEST_VALUE = 1e9
_OTHER_FORMATS = (
    ".tar", ".tgz", ".7z", ".feather", ".arrow", ".orc", ".avro", ".pkl", ".pickle", ".npy",
    ".rds", ".db", ".sqlite",
)  # fmt: skip
_PRINTED_LIST = r"""\[('.*'|".*"|\d+(, ?\d+)+)\]"""


@dataclass
class Reader:
    """Reads the tables of one command, and keeps the record of what it took from each."""

    #: Where bad rows go; without it, the first one is an error.
    bad_rows: IO[bytes] | None = None
    #: Told the bytes and name of a job that cannot stream. It may refuse by raising an error.
    reserve: Callable[[int, str], None] = lambda size, job: None
    summaries: list[dict[str, Any]] = field(default_factory=list)

    def read(self, data: Any, schema: Schema) -> Iterator[Batch]:
        """The batches of a table, of each of a list of tables, or of none for None."""
        if len(schema.required) == 1 and _is_list_of_ids(data):
            data = {schema.required[0]: list(map(str, data))}
        for source in sources_of(data):
            yield from self._read(source, schema)

    def _read(self, source: Source, schema: Schema) -> Iterator[Batch]:
        summary = {"option": schema.option, "input": source.label, "rows": 0, "bad_rows": 0}
        self.summaries.append(summary)
        batches = (
            self._check(cells, schema, source, summary)
            for cells in _cells_of(source, schema, summary, self.reserve)
            if len(cells.places)
        )
        with progress.stage(f"Reading {source.label}") as advance:
            for batch in one_ahead(batches):
                advance(batch[schema.required[0]].size)
                yield batch
        if not summary["rows"]:
            progress.log.warning(f"{schema.option} {source.label} has no rows.")
        if missing := summary.get("rows_without_time"):
            progress.log.warning(
                f"{missing:,} rows of {source.label} have no time that can be read. If times "
                "matter, write them as 2024-01-31."
            )
        if summary["bad_rows"]:
            progress.log.warning(f"Skipped {summary['bad_rows']:,} bad rows of {source.label}.")

    def _check(
        self, cells: Cells, schema: Schema, source: Source, summary: dict[str, Any]
    ) -> Batch:
        summary["rows"] += len(cells.places)
        cells = _expand_lists(cells, schema, source)
        batch: Batch = {}
        faults = list(cells.faults)
        # One form holds for the whole table, or its batches would not be in order.
        if "time" in cells.columns and not summary.get("times"):
            summary["times"] = form_of(cells.columns["time"])
        for role in cells.columns:
            batch[role], found = _convert(cells, role, schema, source, summary.get("times"))
            faults += found
        bad = np.logical_or.reduce([mask for mask, _ in faults])
        for row in np.flatnonzero(bad).tolist():
            self._reject(cells, row, next(why(row) for mask, why in faults if mask[row]))
            summary["bad_rows"] += 1
        if bad.any():
            batch = {role: column.take(np.flatnonzero(~bad)) for role, column in batch.items()}
        if "time" in batch and (missing := int((batch["time"] == NO_TIME).sum())):
            summary["rows_without_time"] = summary.get("rows_without_time", 0) + missing
        return batch

    def _reject(self, cells: Cells, row: int, reason: str) -> None:
        if not self.bad_rows:
            raise InputError(
                f"{cells.place(row)}: {reason}. Mend the row, or pass --skip-bad-rows FILE to set "
                "such rows aside."
            )
        shown = {role: str(column[row]) for role, column in cells.columns.items()}
        record = {
            "input": cells.label,
            cells.unit: int(cells.places[row]),
            "reason": reason,
            "content": cells.original(row) if cells.original else shown,
        }
        self.bad_rows.write(json.dumps(record).encode() + b"\n")


def _is_list_of_ids(data: Any) -> bool:
    listed = (
        isinstance(data, list | tuple | set | frozenset) or len(getattr(data, "shape", ())) == 1
    )
    return listed and all(isinstance(one, str | int | np.integer) for one in data)


@contextmanager
def open_reader(skip_bad_rows: PathLike | None = None) -> Iterator[Reader]:
    """A reader that stops at a bad row or, given a path, saves such rows there as JSON Lines."""
    if skip_bad_rows is None:
        yield Reader()
        return
    target = locate(skip_bad_rows)
    if target.exists() and target.size():
        with target.open() as old:
            if old.read(9) != b'{"input":':
                raise InputError(f"--skip-bad-rows would overwrite {target}. Name a new file.")
    with target.publish() as file:
        yield Reader(file)


def _cells_of(
    source: Source, schema: Schema, summary: dict[str, Any], reserve: Callable[[int, str], None]
) -> Iterator[Cells]:
    if not source.is_path:
        if is_matrix(source.data):
            yield from read_matrix(source.data, schema, source.label, summary)
        else:
            yield from read_frame(schema, source, summary)
        return
    path, variable = os.fspath(source.data), None
    if named := re.fullmatch(r"(.+\.(?:mat|npz)):(\w+)", path):
        path, variable = named.groups()
    if path == "-" or path.startswith(("/dev/stdin", "/dev/fd/")):
        pipe = None if path == "-" else Location(path)
        yield from _text_cells(
            pipe, "standard input" if path == "-" else path, schema, source, summary
        )
        return
    files = expand(path)
    for file, constants in files:
        label = path if file == locate(path) else file.url
        suffix = suffix_of(label)
        if suffix in MATRIX_SUFFIXES:
            yield from read_matrix(
                load_matrix(file, label, variable, reserve), schema, label, summary
            )
            reserve(0, f"Reading {label}")
        elif suffix in (".parquet", ".pq", ".parq") or (not suffix and _starts_as_parquet(file)):
            yield from read_parquet(file, constants, schema, source, label, summary)
        elif suffix in (".xlsx", ".xls", ".ods"):
            raise InputError(f"{label} is a spreadsheet. Save it as CSV UTF-8 first.")
        elif suffix in _OTHER_FORMATS:
            raise InputError(f"Cannot read {suffix} files such as {label}. Use CSV or Parquet.")
        else:
            for cells in _text_cells(file, label, schema, source, summary):
                _refuse_roles_in_folders(constants, schema, source, label, summary["columns"])
                yield cells


def _refuse_roles_in_folders(
    constants: dict[str, str], schema: Schema, source: Source, label: str, taken: dict[str, Any]
) -> None:
    """A text file in `page=jazz/` has lost that column, and another must not take its place."""
    for name in constants:
        role = usual_role(name)
        if role in schema.required and not source.columns and usual_role(str(taken[role])) != role:
            raise InputError(
                f"{label} seems to have its {role} in the folder's name, which counts as a column "
                f"only for Parquet. {schema.advice}"
            )


def _starts_as_parquet(file: Location) -> bool:
    if not file.size():  # A named pipe can be read only once.
        return False
    with file.open() as stream:
        return stream.read(4) == b"PAR1"


def _text_cells(
    file: Location | None, label: str, schema: Schema, source: Source, summary: dict[str, Any]
) -> Iterator[Cells]:
    pieces = read_text(file, label, source.encoding)
    first = next(pieces, b"")
    pieces, suffix = chain([first], pieces), suffix_of(label)
    document = suffix == ".json" or bool(re.match(rb'\s*\[\s*\{\s*"', first))
    if (
        document
        or suffix in (".jsonl", ".ndjson")
        or re.match(rb'\s*(\{\s*"|\["[^\n]*\]\s)', first)
    ):
        return read_records(pieces, schema, source, label, summary, document)
    return read_delimited(pieces, schema, source, label, summary)


def _expand_lists(cells: Cells, schema: Schema, source: Source) -> Cells:
    """Turn a row that holds a list of pages or items into one row for each."""
    role = schema.required[1] if len(schema.required) > 1 else None
    if role not in ID_ROLES:
        return cells
    column, separator = cells.columns[role], source.list_separator
    if is_text(column) and separator not in (None, "none"):
        column = _split_cells(column.cast(TEXT), separator)
    elif is_text(column) and separator is None:
        _refuse_hidden_lists(cells, role)
    if not pa.types.is_nested(column.type) or not hasattr(column.type, "value_type"):
        return cells
    # An empty list holds no pair, but a row that is bad anyway must still be reported.
    broken = np.logical_or.reduce(
        [np.zeros(len(column), bool), *(mask for mask, _ in cells.faults)]
    )
    column = column.cast(pa.large_list(column.type.value_type))
    if (unusable := broken | mask_of(column.is_null())).any():
        column = pc.if_else(unusable, pa.scalar([None], column.type), column)
    parents = as_numpy(pc.list_parent_indices(column))
    columns = {
        name: column.flatten() if name == role else other.take(as_arrow(parents))
        for name, other in cells.columns.items()
    }

    def of_parent(describe: Callable[[int], str]) -> Callable[[int], str]:
        return lambda row: describe(parents[row])

    faults = [(mask[parents], of_parent(why)) for mask, why in cells.faults]
    original = cells.original and of_parent(cells.original)
    places = cells.places[parents]
    return Cells(
        cells.label,
        columns,
        cells.headings,
        places,
        cells.unit,
        original,
        faults,
        cells.continental,
    )


def _split_cells(column: pa.Array, separator: str) -> pa.Array:
    bare = pc.replace_substring_regex(column, r"^\[(.*)\]$", r"\1")
    lists = pc.split_pattern(bare, " " if separator == "space" else separator)
    ids = pc.replace_substring_regex(
        pc.utf8_trim(lists.values, " "), r"""^'(.*)'$|^"(.*)"$""", r"\1\2"
    )
    filled = as_numpy(pc.binary_length(ids)) > 0
    offsets = np.append(0, np.cumsum(filled))[as_numpy(lists.offsets)]
    return pa.LargeListArray.from_arrays(offsets, ids.filter(filled))


def _refuse_hidden_lists(cells: Cells, role: str) -> None:
    """`['a', 'b']`, or `a|b` under a plural heading, could be one id or two."""
    printed = re.fullmatch(_PRINTED_LIST, str(cells.columns[role][0]))
    if printed or plain(cells.headings[role] or "").endswith("s"):
        listed = mask_of(pc.match_substring_regex(cells.columns[role], r"[|;,]|^\[.*\]$"))
        if listed.any():
            row = int(listed.argmax())
            raise InputError(
                f"{cells.place(row)}: {cells.columns[role][row].as_py()[:60]!r} could be one "
                f"{role} or a list. "
                "Pass --list-separator with the character between ids, or with `none`."
            )


def _convert(
    cells: Cells, role: str, schema: Schema, source: Source, time_form: str | None
) -> tuple[Any, list[Fault]]:
    def shown(row: int) -> str:
        return repr(str(cells.columns[role][row])[:60])

    if role in (*ID_ROLES, "name"):
        ids = to_ids(cells, role)
        text = Text.from_arrow(ids.fill_null("") if ids.null_count else ids)
        lengths = np.diff(text.offsets)
        if role == "name":
            return text, []
        return text, [
            (lengths == 0, lambda row: f"the {role} id is empty, or is not text or a whole number"),
            (
                lengths > MAX_ID_BYTES,
                lambda row: f"the {role} id is over the limit of {MAX_ID_BYTES:,} bytes",
            ),
        ]
    if role == "time":
        times = read_times(cells.columns[role], time_form)
        # A time column that nobody asked for and that decides nothing cannot make a row bad.
        matters = "rating" in schema.required or "time" in source.chosen_columns()
        advice = f"(to ignore times, pass {schema.option}-columns time=)"
        return times, [
            (
                (times == NO_TIME) & matters,
                lambda row: (
                    f"the time {shown(row)} is not a date whose order is clear, such as the ISO "
                    f"2024-01-31, or an epoch number {advice}"
                ),
            )
        ]
    numbers = to_numbers(cells, role, source.decimal)
    bad = ~(np.abs(numbers) <= _LARGEST_VALUE)
    why = f"is not a number between -{_LARGEST_VALUE:g} and {_LARGEST_VALUE:g}"
    return np.where(bad, 0, numbers).astype(np.float32), [
        (bad, lambda row: f"the {role} {shown(row)} {why}")
    ]
