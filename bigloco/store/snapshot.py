"""Reading a store or model: its manifest names one generation of arrays that never change."""

import json
import secrets
import weakref
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any

import zarr
from zarr.api.asynchronous import create_hierarchy
from zarr.core.group import GroupMetadata
from zarr.storage import MemoryStore

from bigloco.errors import DamageError, StorageError
from bigloco.runtime.location import Location, PathLike, locate
from bigloco.store.arrays import Array
from bigloco.store.chunks import CheckedStore, checksum, complete

#: What we write. Every earlier version is still read.
FORMAT_VERSION = 2
MANIFEST = "zarr.json"
_MADE_BY = {"store": "bigloco ingest", "model": "bigloco fit"}


def metadata_files(
    groups: Mapping[str, dict[str, Any]], arrays: Mapping[str, Any] | None = None
) -> dict[str, bytes]:
    """The zarr.json files of groups with these attributes, these arrays, and the groups above."""
    files: dict[str, Any] = {}
    nodes = {name: GroupMetadata(attributes, 3) for name, attributes in groups.items()}

    async def create() -> None:
        async for _ in create_hierarchy(
            store=MemoryStore(files), nodes={**nodes, **(arrays or {})}
        ):
            pass

    complete(create())
    return {name: content.to_bytes() for name, content in files.items()}


def manifest_checksum(manifest: dict[str, Any]) -> int:
    return checksum(json.dumps(manifest, sort_keys=True).encode())


@dataclass(frozen=True)
class Snapshot:
    """A store or model as it stood at one moment."""

    root: Location
    manifest: dict[str, Any]
    format_version: int = FORMAT_VERSION

    @property
    def kind(self) -> str:
        return str(self.manifest["kind"])

    @property
    def generation(self) -> str:
        return str(self.manifest["generation"])

    @property
    def folder(self) -> Location:
        return self.root / self.generation

    @property
    def facts(self) -> dict[str, Any]:
        """What the store or model says about itself."""
        facts: dict[str, Any] = self.manifest["facts"]
        return facts

    def __contains__(self, name: str) -> bool:
        return name in self.manifest["arrays"]

    def array(self, name: str) -> Array:
        entry = self.manifest["arrays"][name]
        shape, checksums = tuple(entry["shape"]), tuple(entry["checksums"])
        return Array(self.folder / name, shape, entry["dtype"], entry["chunk_rows"], checksums)

    def encoded(self) -> bytes:
        """The manifest as it is stored. No two writes are alike, so a conditional one sees each."""
        attributes = {
            "format_version": self.format_version,
            "checksum": manifest_checksum(self.manifest),
            "write": secrets.token_hex(8),
            "bigloco": self.manifest,
        }
        return metadata_files({"": attributes})[MANIFEST]

    def to_zarr(self) -> zarr.Group:
        """The generation, read-only. It keeps any pin, and raises for a chunk that is not right."""
        checksums = {name: entry["checksums"] for name, entry in self.manifest["arrays"].items()}
        store = CheckedStore(self.folder, checksums, keeps=self)
        return zarr.open_group(store, path=store.path, mode="r", zarr_format=3)

    def arrays(self, prefix: str = "") -> dict[str, Array]:
        return {
            name: self.array(name) for name in self.manifest["arrays"] if name.startswith(prefix)
        }


def _foreign(root: Location, kind: str | None) -> StorageError:
    advice = (
        "To use its arrays, make a store from them at another path: "
        f"bigloco ingest --store data.zarr --pages {root}/X --items {root}/R, "
        "where X is its users × pages matrix and R its users × items one"
    )
    return StorageError(
        f"{root} holds zarr data that bigloco did not write. "
        f"{'Use another path' if kind == 'model' else advice}."
    )


def parse_manifest(root: Location, stored: bytes, kind: str | None) -> Snapshot:
    """Check a manifest. `kind` is "store", "model", or None for either."""
    damaged = DamageError(
        f"The manifest {root / MANIFEST} is cut or altered. Restore a copy, or remove the folder "
        "and ingest or fit again."
    )
    try:
        attributes = json.loads(stored).get("attributes", {})
    except (ValueError, AttributeError):
        raise damaged from None
    if "bigloco" not in attributes:
        raise _foreign(root, kind)
    version, manifest = attributes.get("format_version"), attributes["bigloco"]
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise StorageError(
            f"{root} has format version {version}, and this bigloco reads up to version "
            f"{FORMAT_VERSION}. Upgrade bigloco."
        )
    known = version in range(1, FORMAT_VERSION + 1)
    if not known or attributes.get("checksum") != manifest_checksum(manifest):
        raise damaged
    if kind and manifest["kind"] != kind:
        raise StorageError(
            f"{root} is a {manifest['kind']}, not a {kind}. A {kind} comes from `{_MADE_BY[kind]}`."
        )
    return Snapshot(root, manifest, version)


def read_snapshot(path: PathLike, kind: str | None = None) -> Snapshot:
    root = locate(path)
    try:
        return parse_manifest(root, (root / MANIFEST).read(), kind)
    except (FileNotFoundError, NotADirectoryError):
        if {".zgroup", ".zarray"} & set(root.names()):
            raise _foreign(root, kind) from None
        what = kind or "store or model"
        found = f"it has no {MANIFEST}" if root.exists() else "the path does not exist"
        advice = f"Check the path, or run `{_MADE_BY[kind]}`." if kind else "Check the path."
        raise StorageError(f"There is no bigloco {what} at {root}: {found}. {advice}") from None


@contextmanager
def pinned(path: PathLike, kind: str | None = None) -> Iterator[Snapshot]:
    """The current snapshot, which a writer on the same disk leaves in place until we are done."""
    with ExitStack() as stack:
        snapshot = read_snapshot(path, kind)
        while True:
            try:
                stack.enter_context(snapshot.folder.lock(shared=True))
                break
            except (FileNotFoundError, BlockingIOError):
                stale, snapshot = snapshot, read_snapshot(path, kind)
                if stale.generation == snapshot.generation:
                    raise DamageError(
                        f"The folder {snapshot.folder} is lost. Restore a copy, or ingest or "
                        "fit again."
                    ) from None
        yield snapshot


def pinned_for_life(path: PathLike, kind: str | None = None) -> Snapshot:
    """As `pinned`, until nothing refers to the snapshot any more."""
    stack = ExitStack()
    # The open context refers to its own snapshot, which would therefore never be collected.
    snapshot = replace(stack.enter_context(pinned(path, kind)))
    weakref.finalize(snapshot, stack.close)
    return snapshot
