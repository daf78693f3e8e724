"""Writing a store or model: a new generation of arrays, then the manifest, in one step."""

import json
import re
import secrets
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from bigloco.errors import StorageError
from bigloco.runtime.executor import Runtime
from bigloco.runtime.location import Location
from bigloco.store import snapshot as layout
from bigloco.store.arrays import Array, write_array
from bigloco.store.ids import Ids
from bigloco.store.snapshot import MANIFEST, Snapshot

_GENERATION = re.compile(r"g-(\d{10})-[0-9a-f]{12}")
#: With no locks to ask, a generation this old in object storage is taken to be abandoned.
_ABANDONED_SECONDS = 7 * 86400


class Transaction:
    """Collects the arrays of a new generation. Nothing is visible before `commit`."""

    def __init__(self, target: Location, root: Location, kind: str) -> None:
        self._target, self._root, self._kind = target, root, kind
        self._seen = (root / MANIFEST).read() if (root / MANIFEST).exists() else None
        #: What this transaction will replace.
        self.previous = (
            None if self._seen is None else layout.parse_manifest(root, self._seen, kind)
        )
        self.folder = root / f"g-{int(time.time()):010}-{secrets.token_hex(6)}"
        self.arrays: dict[str, Array] = {}
        #: Attributes of zarr groups, for other programs to read.
        self.groups: dict[str, dict[str, Any]] = {}

    def add(self, *arrays: Array) -> None:
        """Take in arrays that were written under `folder`."""
        for array in arrays:
            self.arrays[array.location.url.removeprefix(self.folder.url + "/")] = array

    def describe_matrix(self, location: Location, shape: tuple[int, int]) -> None:
        """Let anndata read a CSR matrix whose arrays have been added."""
        name = location.url.removeprefix(self.folder.url + "/")
        self.groups[name] = {
            "encoding-type": "csr_matrix",
            "encoding-version": "0.1.0",
            "shape": list(shape),
        }
        if f"{name}/data" not in self.arrays:
            ones = replace(self.arrays[f"{name}/indices"], dtype="float32")
            (location / "data" / MANIFEST).write(ones.zarr_metadata(fill_value=1))

    def write_ids(self, name: str, ids: Ids) -> None:
        self.add(*ids.save(self.folder / name).arrays(name).values())

    def write(self, name: str, values: np.ndarray) -> None:
        self.add(write_array(self.folder / name, values))

    def copy(self, arrays: dict[str, Array], runtime: Runtime) -> None:
        """Take in arrays from another store or model, checking each chunk on the way."""
        tasks = []
        for name, source in arrays.items():
            target = replace(source, location=self.folder / name)
            self.add(target)
            count = min(len(source.checksums), runtime.slots)
            tasks += [partial(_copy_chunks, source, target, n, count) for n in range(count)]
        runtime.run(tasks, "Copying")

    def carry_over(self, names: list[str]) -> None:
        """Keep arrays of the previous generation as they are."""
        assert self.previous
        for name in names:
            source = self.previous.array(name)
            target = replace(source, location=self.folder / name)
            self.add(target)
            for number in range(len(source.checksums)):
                source.chunk_location(number).copy_unchanging(target.chunk_location(number))

    def commit(self, facts: dict[str, Any], *, purge: bool = False) -> Snapshot:
        """Publish. With `purge`, older generations go even while other jobs are reading them."""
        self._write_zarr_metadata()
        self._check_complete()
        if not self.folder.remote:
            with ThreadPoolExecutor(8) as pool:
                paths = [Path(self.folder), *Path(self.folder).rglob("*")]
                list(pool.map(lambda path: Location(str(path)).sync(), paths))
        entries = {name: asdict(array) for name, array in self.arrays.items()}
        for entry in entries.values():
            del entry["location"]
        content = {"kind": self._kind, "generation": self.folder.name, "facts": facts}
        manifest = json.loads(json.dumps({**content, "arrays": entries}))
        attributes = {
            "format_version": layout.FORMAT_VERSION,
            "checksum": layout.manifest_checksum(manifest),
            "bigloco": manifest,
        }
        if not (self._root / MANIFEST).replace(layout.group_metadata(attributes), self._seen):
            raise StorageError(
                f"Another process changed {self._target} while this one was writing. "
                "Its version stands; run the command again."
            )
        if self._root != self._target:
            Path(self._root).rename(self._target)
            self._target.parent.sync()
        self.sweep(self._target, self.folder.name, purge)
        return Snapshot(self._target, manifest)

    def purge(self) -> None:
        """Publish nothing, but remove every generation except the current one, or raise."""
        self.sweep(self._target, self.previous.generation if self.previous else None, purge=True)

    def _check_complete(self) -> None:
        """Where locks do not reach, as between hosts, another writer may have swept our files."""
        present = set(self.folder.files())
        for array in self.arrays.values():
            if not present.issuperset(map(array.chunk_location, range(len(array.checksums)))):
                raise StorageError(
                    f"Another process removed files from {array.location} while this one was "
                    "writing, so nothing was published. Run the command again."
                )

    def _write_zarr_metadata(self) -> None:
        for name, array in self.arrays.items():
            (array.location / MANIFEST).write(array.zarr_metadata())
            for parent in PurePosixPath(name).parents:
                self.groups.setdefault(str(parent), {})
        for name, attributes in self.groups.items():
            group = self.folder if name == "." else self.folder / name
            (group / MANIFEST).write(layout.group_metadata(attributes))

    def sweep(self, root: Location, keep: str | None, purge: bool = False) -> None:
        """Remove the generations that nobody is reading or writing."""
        replaced = self.previous and self.previous.generation
        for name in root.names():
            if not (match := _GENERATION.fullmatch(name)) or name == keep:
                continue
            abandoned = time.time() - int(match[1]) > _ABANDONED_SECONDS
            if purge or (root.remote and (name == replaced or abandoned)):
                (root / name).remove()
            elif not root.remote:
                (root / name).remove_unless_locked()

    def abandon(self) -> None:
        """Remove our generation, unless the manifest already names it."""
        manifest = self._root / MANIFEST
        if self._root != self._target:
            self._root.remove()
        elif not (manifest.exists() and self.folder.name.encode() in manifest.read()):
            self.folder.remove()


def _copy_chunks(source: Array, target: Array, first: int, step: int) -> None:
    for number in range(first, len(source.checksums), step):
        target.chunk_location(number).write(source.encoded_chunk(number))


@contextmanager
def transaction(target: Location, kind: str) -> Iterator[Transaction]:
    """Be the one writer of `target`, which must be absent, empty, or a `kind` of ours."""
    root = target
    if target.exists():
        _refuse_foreign(target, kind)
    elif not target.remote:
        # A first version grows beside its place, so that the path is whole or absent.
        root = target.parent / f".{target.name}.unfinished"
    with root.claim():
        if root != target:
            (root / MANIFEST).remove()
        writing = Transaction(target, root, kind)
        try:
            if not root.remote:
                writing.sweep(root, writing.previous.generation if writing.previous else None)
            yield writing
        finally:
            with suppress(OSError, StorageError):
                writing.abandon()


def _refuse_foreign(target: Location, kind: str) -> None:
    names = target.names()
    ours = all(_GENERATION.fullmatch(name) or name.startswith(f".{MANIFEST}") for name in names)
    if not target.is_folder() or not (MANIFEST in names or ours):
        raise StorageError(
            f"{target} exists and is not a bigloco {kind}, so it is left alone. Use another path."
        )
