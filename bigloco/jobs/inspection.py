"""Describing and checking a store or model."""

import json
from contextlib import suppress
from functools import partial, reduce
from operator import truediv
from pathlib import PurePosixPath
from typing import Literal, TypedDict, Unpack, cast

import msgspec

from bigloco.errors import DamageError
from bigloco.jobs.results import ModelSummary
from bigloco.model.stored import StoredModel
from bigloco.runtime.executor import Resources, open_runtime
from bigloco.runtime.location import Location, PathLike
from bigloco.store.arrays import Array
from bigloco.store.snapshot import MANIFEST, pinned
from bigloco.store.store import Store

_CHUNKS_PER_TASK = 64
_MOST_NAMED = 20


class _Stored(TypedDict):
    path: str
    format_version: int
    #: The size of the current generation's files.
    bytes: int


class StoreInfo(_Stored):
    """The main facts of a store. `docs/stores.md` lists the others, which are also present."""

    kind: Literal["store"]
    users: int
    pages: int
    items: int
    likes: int
    purchases: int
    ratings: int
    warm_users: int
    cold_users: int
    sources: list[str]
    revision: int


class ModelInfo(_Stored, ModelSummary):
    """What `fit` said of a model."""

    kind: Literal["model"]


class Verification(TypedDict):
    """A store or model in which all is well."""

    kind: str
    path: str
    ok: bool
    #: How many chunks were read.
    chunks: int


def info(path: PathLike) -> StoreInfo | ModelInfo:
    """What the store or model at `path` holds, from its manifest. No chunk is read."""
    with pinned(path) as snapshot:
        found = {
            "kind": snapshot.kind,
            "path": snapshot.root.url,
            "format_version": snapshot.format_version,
            **(
                {"model": snapshot.root.url, **StoredModel(snapshot).facts.described()}
                if snapshot.kind == "model"
                else msgspec.to_builtins(Store(snapshot).facts)
            ),
            "bytes": sum(snapshot.folder.sizes().values()),
        }
    return cast(StoreInfo | ModelInfo, found)


def verify(path: PathLike, **resources: Unpack[Resources]) -> Verification:
    """Read every chunk of a store or model. Raises `DamageError`, naming those that are bad."""
    with pinned(path) as snapshot, open_runtime(reads=[snapshot.folder], **resources) as runtime:
        runtime = runtime.narrowed(0, 0, "Verifying")
        arrays = snapshot.arrays().values()
        tasks = [partial(_check_metadata, array.location, array) for array in arrays]
        groups = {group for name in snapshot.arrays() for group in PurePosixPath(name).parents}
        folders = [reduce(truediv, group.parts, snapshot.folder) for group in sorted(groups)]
        tasks += [partial(_check_metadata, folder, None) for folder in folders]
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


def _check_metadata(folder: Location, array: Array | None) -> list[str]:
    """That of an array, or else of a group. Only other programs read it, but they need it."""
    file = folder / MANIFEST
    with suppress(FileNotFoundError, ValueError, LookupError, TypeError, AttributeError):
        found = json.loads(file.read())
        if array.is_described_by(found) if array is not None else found["node_type"] == "group":
            return []
    return [f"The metadata {file} is lost or altered. Restore a copy, or ingest or fit again."]


def _check_chunks(array: Array, first: int) -> list[str]:
    faults = []
    for number in range(first, min(first + _CHUNKS_PER_TASK, len(array.checksums))):
        try:
            array.encoded_chunk(number)
        except DamageError as error:
            faults.append(str(error))
    return faults
