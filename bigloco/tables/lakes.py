"""Delta Lake and Iceberg tables, whose files also hold rows that were deleted or rewritten."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import product
from typing import Any

import pyarrow as pa

from bigloco.errors import BiglocoError, InputError, StorageError
from bigloco.runtime.location import Location
from bigloco.tables.columnar import file_of
from bigloco.tables.parts import File

_EXTRAS = {"Delta Lake": "delta", "Iceberg": "iceberg"}
_SIGNS = {
    "Delta Lake": "/_delta_log/",
    "Hudi": r"/\.hoodie/",
    "Iceberg": r"/metadata/[^/]*\.metadata\.json$",
}
_METADATA = ".metadata.json"


def _kind_of(folder: Location, names: list[str]) -> str | None:
    """The kind of table whose top is this folder, which holds these names."""
    inside = (folder / "metadata").names() if "metadata" in names else []
    paths = [f"/{name}/" for name in names] + [f"/metadata/{name}" for name in inside]
    return next(
        (kind for kind, sign in _SIGNS.items() for path in paths if re.match(sign, path)), None
    )


def _refusal(path: str, kind: str, top: str) -> InputError:
    return InputError(
        f"{path} takes in files of the {kind} table {top}, which also hold deleted rows. Give the "
        "table's own folder, with a filter such as --items-where for some of its rows."
    )


def refuse_lake_below(path: str, files: Iterable[Location]) -> None:
    for file, (kind, sign) in product(files, _SIGNS.items()):
        if found := re.search(sign, file.url):
            raise _refusal(path, kind, file.url[: found.start()])


def refuse_lake_above(path: str, folders: set[Location]) -> None:
    """Only partitions and `data` lie between a table's top and its files."""
    while folders:
        for folder in folders:
            # A folder that may not be listed is not the top of a table that may be read.
            with suppress(OSError, StorageError):
                if kind := _kind_of(folder, folder.names()):
                    raise _refusal(path, kind, folder.url)
        folders = {one.parent for one in folders if "=" in one.name or one.name == "data"} - folders


@contextmanager
def _reading(kind: str, label: str) -> Iterator[None]:
    try:
        yield
    except ImportError:
        raise InputError(
            f"{label} is {'an' if kind == 'Iceberg' else 'a'} {kind} table. To read it: "
            f"pip install 'bigloco[{_EXTRAS[kind]}]'"
        ) from None
    except BiglocoError:
        raise
    except Exception as error:  # Each library has its own family of errors.
        raise InputError(f"Cannot read the {kind} table {label}: {error}") from error


def open_lake(top: Location, names: list[str], label: str) -> File | None:
    """The table's latest version, or None if `top` is no such table."""
    kind = "Iceberg" if top.name.endswith(_METADATA) else _kind_of(top, names)
    if kind is None:
        return None
    if kind not in _EXTRAS:
        raise InputError(f"{label} is a {kind} table, which cannot be read. Export it as Parquet.")
    with _reading(kind, label):
        return _open_delta(top, label) if kind == "Delta Lake" else _open_iceberg(top, label)


def _open_delta(top: Location, label: str) -> File:
    from deltalake import DeltaTable

    table = DeltaTable(top.url)
    scan = partial(_delta_batches, top.url, table.version(), label)
    columns = pa.schema(table.schema().to_arrow())
    return file_of(label, columns, scan(columns.names), [scan], portable=True)


def _delta_batches(
    url: str, version: int, label: str, names: list[str]
) -> Iterator[pa.RecordBatch]:
    from deltalake import DeltaTable

    with _reading("Delta Lake", label):
        # One thread keeps the rows in the same order each time.
        scan = DeltaTable(url, version).scan(
            names, session_config={"datafusion.execution.target_partitions": "1"}
        )
        yield from pa.RecordBatchReader.from_stream(scan)


def _current_metadata(top: Location, label: str) -> str:
    names = (top / "metadata").names()
    if top.name.endswith(_METADATA) or "version-hint.text" in names:
        return top.url
    numbered = (re.match(r"v?(\d+)\b.*\.metadata\.json$", name) for name in names)
    versions = sorted((int(found[1]), found[0]) for found in numbered if found)
    if not versions or [number for number, _ in versions].count(versions[-1][0]) > 1:
        raise InputError(
            f"Only its catalog knows the current state of the Iceberg table {label}. Give the "
            f"path of its current {_METADATA} file."
        )
    return (top / "metadata" / versions[-1][1]).url


def _open_iceberg(top: Location, label: str) -> File:
    from pyiceberg.table import StaticTable

    table = StaticTable.from_metadata(_current_metadata(top, label))
    # One part for each data file, since a scan of several reads them all into memory at once.
    tasks = list(table.scan().plan_files())[::-1]
    scans = [partial(_iceberg_batches, table.metadata, task, label) for task in tasks]
    columns = table.schema().as_arrow()
    return file_of(label, columns, scans[0](columns.names) if scans else [], scans, True)


def _iceberg_batches(
    metadata: Any, task: Any, label: str, names: list[str]
) -> Iterator[pa.RecordBatch]:
    from pyiceberg.expressions import AlwaysTrue
    from pyiceberg.io import load_file_io
    from pyiceberg.io.pyarrow import ArrowScan

    with _reading("Iceberg", label):
        files = load_file_io(metadata.properties, metadata.location)
        scan = ArrowScan(metadata, files, metadata.schema().select(*names), AlwaysTrue())
        yield from scan.to_record_batches([task])
