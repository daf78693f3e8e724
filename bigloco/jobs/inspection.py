"""Describing and checking a store or model."""

import json
from contextlib import suppress
from functools import partial
from pathlib import PurePosixPath
from typing import Any, Unpack

import msgspec

from bigloco.errors import DamageError
from bigloco.model.stored import StoredModel
from bigloco.runtime.executor import Resources, open_runtime
from bigloco.runtime.location import Location, PathLike
from bigloco.store.arrays import Array
from bigloco.store.snapshot import MANIFEST, pinned
from bigloco.store.store import Store

_CHUNKS_PER_TASK = 64
_MOST_NAMED = 20
_BAD_METADATA = "The metadata {} is lost or altered. Restore a copy, or ingest or fit again."


def info(path: PathLike) -> dict[str, Any]:
    """What a store or model holds, from its manifest."""
    with pinned(path) as snapshot:
        return {
            "kind": snapshot.kind,
            "path": snapshot.root.url,
            "format_version": snapshot.format_version,
            **(
                StoredModel(snapshot).facts.described()
                if snapshot.kind == "model"
                else msgspec.to_builtins(Store(snapshot).facts)
            ),
            "bytes": sum(file.size() for file in snapshot.folder.files()),
        }


def verify(path: PathLike, **resources: Unpack[Resources]) -> dict[str, Any]:
    """Read every chunk of a store or model. Raises `DamageError`, naming those that are bad."""
    with pinned(path) as snapshot, open_runtime(reads=[snapshot.folder], **resources) as runtime:
        arrays = snapshot.arrays().values()
        tasks = [partial(_check_metadata, array) for array in arrays]
        groups = {group for name in snapshot.arrays() for group in PurePosixPath(name).parents}
        tasks += [partial(_check_group, snapshot.folder, str(group)) for group in sorted(groups)]
        tasks += [
            partial(_check_chunks, array, first)
            for array in arrays
            for first in range(0, len(array.checksums), _CHUNKS_PER_TASK)
        ]
        faults = [fault for found in runtime.run(tasks, "Verifying") for fault in found]
    if faults:
        if len(faults) > _MOST_NAMED:
            faults[_MOST_NAMED:] = [f"... and {len(faults) - _MOST_NAMED} more."]
        raise DamageError("\n".join(faults))
    chunks = sum(len(array.checksums) for array in arrays)
    return {"kind": snapshot.kind, "path": snapshot.root.url, "ok": True, "chunks": chunks}


def _check_metadata(array: Array) -> list[str]:
    metadata = array.location / MANIFEST
    if metadata.exists() and metadata.read() == array.zarr_metadata():
        return []
    return [_BAD_METADATA.format(metadata)]


def _check_group(folder: Location, name: str) -> list[str]:
    """Only other programs read these, but they need them."""
    metadata = (folder if name == "." else folder / name) / MANIFEST
    with suppress(FileNotFoundError, ValueError, LookupError, TypeError):
        if json.loads(metadata.read())["node_type"] == "group":
            return []
    return [_BAD_METADATA.format(metadata)]


def _check_chunks(array: Array, first: int) -> list[str]:
    faults = []
    for number in range(first, min(first + _CHUNKS_PER_TASK, len(array.checksums))):
        try:
            array.encoded_chunk(number)
        except DamageError as error:
            faults.append(str(error))
    return faults
