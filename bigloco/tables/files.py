"""Opens a table: finds its files, and looks at the top of each in its own format."""

import os
import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa

from bigloco.errors import InputError
from bigloco.runtime.location import Location, locate
from bigloco.tables.cells import texts
from bigloco.tables.columnar import open_frame, open_parquet
from bigloco.tables.delimited import open_delimited
from bigloco.tables.dialect import Hints
from bigloco.tables.lakes import open_lake
from bigloco.tables.listing import Entry, expand
from bigloco.tables.matrices import is_matrix, open_matrix
from bigloco.tables.matrix_files import MATRIX_SUFFIXES, load_matrix
from bigloco.tables.parts import File, RowError
from bigloco.tables.records import open_records
from bigloco.tables.schema import Schema, plain, usual_role
from bigloco.tables.source import Source
from bigloco.tables.streams import Stream, suffix_of, unreadable

#: Told the bytes and name of a job that cannot stream. It may refuse by raising an error.
Reserve = Callable[[int, str], None]

_OTHER_FORMATS = (
    ".tar", ".tgz", ".7z", ".feather", ".arrow", ".orc", ".avro", ".pkl", ".pickle", ".npy",
    ".rds", ".db", ".sqlite", ".h5", ".h5ad",
)  # fmt: skip
_ZARR_FILES = ("zarr.json", ".zarray", ".zgroup")
#: Looking at a file mostly waits for storage.
_FILES_AT_ONCE = 4


def open_files(source: Source, schema: Schema, hints: Hints, reserve: Reserve) -> list[File]:
    """The files of a table, less those with nothing in them."""
    if not source.is_path:
        if is_matrix(source.data):
            return [open_matrix(partial(nullcontext, source.data), source.label)]
        return [open_frame(source.data, source.label)]
    path, variable = str(os.fspath(source.data)), None
    if named := re.fullmatch(r"(.+\.(?:mat|npz)):(\w+)", path):
        path, variable = named.groups()
    if path == "-" or path.startswith(("/dev/stdin", "/dev/fd/")):
        pipe, label = (None, "standard input") if path == "-" else (Location(path), path)
        return list(filter(None, [_open_text(pipe, label, 0, schema, source, hints)]))
    top = locate(path)
    names = top.names()
    if set(names).intersection(_ZARR_FILES):
        return [open_matrix(partial(_zarr_matrix, top), path, portable=True)]
    if lake := open_lake(top, names, path):
        return [lake]

    def open_one(hints: Hints, entry: Entry) -> File | None:
        location, size, constants = entry
        label = path if location == top else location.url
        if suffix_of(label) in MATRIX_SUFFIXES:
            return open_matrix(partial(_matrix_file, location, label, variable, reserve), label)
        file = _open_file(location, size, label, schema, source, hints)
        return file and _with_constants(file, constants, schema, source)

    rest = iter(expand(path))
    first = next(filter(None, (open_one(hints, entry) for entry in rest)), None)
    if not first:
        return []
    headings = {*hints.headings, *map(plain, first.names or [])} - {""}
    hints = replace(hints, headings=headings, had_header=bool(first.names))
    with ThreadPoolExecutor(_FILES_AT_ONCE) as pool:
        others = filter(None, pool.map(partial(open_one, hints), rest))
        # A file with the first one's columns is read like it, and needs no sample of its own.
        return [
            first,
            *(replace(one, sample=first.sample) if is_like(one, first) else one for one in others),
        ]


def is_like(one: File, other: File) -> bool:
    return (one.names, one.width, one.is_matrix) == (other.names, other.width, other.is_matrix)


@contextmanager
def _zarr_matrix(location: Location) -> Iterator[Any]:
    yield location.open_zarr()


@contextmanager
def _matrix_file(
    file: Location, label: str, variable: str | None, reserve: Reserve
) -> Iterator[Any]:
    yield load_matrix(file, label, variable, reserve)
    reserve(0, f"Reading {label}")


def _open_file(
    file: Location, size: int, label: str, schema: Schema, source: Source, hints: Hints
) -> File | None:
    suffix = suffix_of(label)
    try:
        # A named pipe has no size, and can be read only once.
        is_parquet = size > 8 and _is_parquet(file, size)
    except OSError as error:
        raise unreadable(label, error) from None
    if is_parquet or suffix in (".parquet", ".pq", ".parq"):
        return open_parquet(file, label)
    if suffix in (".xlsx", ".xls", ".ods"):
        raise InputError(f"{label} is a spreadsheet. Save it as CSV UTF-8 first.")
    if suffix in _OTHER_FORMATS:
        raise InputError(f"Cannot read {suffix} files such as {label}. Use CSV or Parquet.")
    return _open_text(file, label, size, schema, source, hints)


def _is_parquet(file: Location, size: int) -> bool:
    # Text may start with PAR1 too. One that was cut short is still Parquet, by its next byte.
    start = file.read_range(0, 5)
    return start == b"PAR1\x15" or start[:4] == b"PAR1" == file.read_range(size - 4, size)


def _open_text(
    file: Location | None, label: str, size: int, schema: Schema, source: Source, hints: Hints
) -> File | None:
    stream = Stream.of(file, label, source.encoding, size, again=schema.is_profile)
    try:
        found = open_records(stream, schema.is_profile) or open_delimited(
            stream, schema, source, hints
        )
    except RowError as error:
        raise InputError(f"{label}, line {error.place}: {error.reason}") from None
    return found if found and found.width else None


def _with_constants(
    file: File, constants: dict[str, str | None], schema: Schema, source: Source
) -> File:
    """The file with the columns that its `key=value` folders give."""
    if file.names is None:
        for role in filter(schema.required.__contains__, map(usual_role, constants)):
            if not source.columns:
                raise InputError(
                    f"{file.label} seems to have its {role} in the folder's name, which counts as "
                    f"a column only in files with a header. {schema.advice}"
                )
        return file
    constants = {name: value for name, value in constants.items() if name not in file.names}
    sample = [pa.repeat(texts([value])[0], len(file.sample[0])) for value in constants.values()]
    names = [*file.names, *constants]
    return replace(file, names=names, sample=[*file.sample, *sample], constants=constants)
