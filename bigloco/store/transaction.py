"""Writing a store or model: a new generation of arrays, then the manifest, in one step."""

import json
import re
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bigloco.errors import BusyError, StorageError
from bigloco.runtime.executor import Runtime
from bigloco.runtime.leases import Lease
from bigloco.runtime.location import Location
from bigloco.runtime.owners import new_mark
from bigloco.runtime.progress import log
from bigloco.runtime.requests import concurrently
from bigloco.runtime.scratch import SCRATCH_PREFIX
from bigloco.store import snapshot as layout
from bigloco.store.arrays import Array, write_array
from bigloco.store.ids import Ids
from bigloco.store.snapshot import MANIFEST, Snapshot

_GENERATION = re.compile(r"g-\d{10}-[0-9a-f]{12}")
_COPIES_AT_ONCE = 8


class Transaction:
    """Collects the arrays of a new generation. Nothing is visible before `commit`.

    On a disk, a lease keeps other writers out. In a bucket, writers work side by side, and the
    first to replace the manifest wins.
    """

    def __init__(self, target: Location, root: Location, kind: str, lease: Lease | None) -> None:
        self._target, self._root, self._kind, self._lease = target, root, kind, lease
        self._seen = _stored_manifest(root)
        #: What this transaction will replace.
        self.previous = (
            None if self._seen is None else layout.parse_manifest(root, self._seen, kind)
        )
        self.folder = root / f"g-{int(time.time()):010}-{secrets.token_hex(6)}"
        self.arrays: dict[str, Array] = {}
        #: Attributes of zarr groups, for other programs to read.
        self.groups: dict[str, dict[str, Any]] = {}
        #: Arrays without chunks, which other programs read as their fill value of 1.
        self._all_ones: dict[str, Array] = {}
        self._published = False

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
            self._all_ones[f"{name}/data"] = ones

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
        pairs: list[tuple[Location, Location]] = []
        for name in names:
            source = self.previous.array(name)
            target = replace(source, location=self.folder / name)
            self.add(target)
            pairs += zip(source.chunk_locations(), target.chunk_locations(), strict=True)
        concurrently(lambda pair: pair[0].copy_unchanging(pair[1]), pairs)

    def commit(self, facts: dict[str, Any], *, purge: bool = False) -> Snapshot:
        """Publish. With `purge`, older generations go even while other jobs are reading them."""
        self._write_zarr_metadata()
        files = set(self.folder.files())
        for unfinished in [file for file in files if file.name.startswith(".")]:  # A dead worker's.
            files.remove(unfinished)
            unfinished.discard()
        self._check_complete(files)
        if not self.folder.remote:
            folders = {self._root, *(file.parent for file in files)}
            concurrently(Location.sync, [*files, *folders])
        entries = {name: asdict(array) for name, array in self.arrays.items()}
        for entry in entries.values():
            del entry["location"]
        content = {"kind": self._kind, "generation": self.folder.name, "facts": facts}
        snapshot = Snapshot(self._target, json.loads(json.dumps({**content, "arrays": entries})))
        self._publish(snapshot, purge)
        return snapshot

    def purge(self) -> None:
        """Publish nothing new, but remove every generation except the current one, or raise."""
        if self.previous and _generations(self._root) - {self.previous.generation}:
            self._publish(self.previous, purge=True)

    def _publish(self, snapshot: Snapshot, purge: bool) -> None:
        # Whoever is writing one of these saw an older manifest, so if we succeed they cannot.
        # A generation that appears later may be built on ours, and must stay.
        older = _generations(self._root) - {snapshot.generation}
        if self._lease:
            self._lease.check()
        if not (self._root / MANIFEST).replace(snapshot.encoded(), self._seen):
            raise self.overtaken()
        if self._lease and self._root != self._target:
            Path(self._root).rename(self._target)
            self._root = self._lease.folder = self._target
            self._target.parent.sync()
        self._published = True
        for name in sorted(older):
            (_purge if purge else _remove_unless_read)(self._target / name)

    def overtaken(self) -> BusyError:
        return BusyError(
            f"Another process changed {self._target} while this one was writing. "
            "Its version stands; run the command again."
        )

    def is_overtaken(self) -> bool:
        """Whether another writer has published since this one began."""
        found = _stored_manifest(self._root)
        ours = self._published or self.folder.name.encode() in (found or b"")
        return found != self._seen and not ours

    def _check_complete(self, present: set[Location]) -> None:
        for array in self.arrays.values():
            if not present.issuperset(array.chunk_locations()):
                raise StorageError(
                    f"Another process removed files from {array.location} while this one was "
                    "writing, so nothing was published. Run the command again."
                )

    def _write_zarr_metadata(self) -> None:
        arrays = {name: array.metadata(fill_value=1) for name, array in self._all_ones.items()}
        arrays |= {name: array.metadata() for name, array in self.arrays.items()}
        files = layout.metadata_files({"": {}, **self.groups}, arrays)
        concurrently(lambda name: (self.folder / name).write(files[name]), files)

    def abandon(self) -> None:
        """Remove our generation, unless the manifest already names it."""
        if self._root != self._target:
            self._root.remove()
        elif self.folder.name.encode() not in (_stored_manifest(self._root) or b""):
            self.folder.remove()


def _stored_manifest(root: Location) -> bytes | None:
    with suppress(FileNotFoundError):
        return (root / MANIFEST).read()
    return None


def _generations(root: Location) -> set[str]:
    return set(filter(_GENERATION.fullmatch, root.names()))


def _remove_unless_read(generation: Location) -> None:
    try:
        with suppress(BlockingIOError, FileNotFoundError), generation.lock():
            generation.remove()
    except (OSError, StorageError) as error:
        log.warning(f"An older version could not be removed, and still takes space. {error}")


def _purge(generation: Location) -> None:
    try:
        generation.remove()
        cause = "Files are still listed there." if generation.files() else None
    except (OSError, StorageError) as error:
        cause = str(error)
    if cause:
        raise StorageError(
            f"The new version is published, but {generation} still holds the old data. "
            f"{cause} Once it can be deleted, run the same command again."
        )


def _copy_chunks(source: Array, target: Array, first: int, step: int) -> None:
    def copy(number: int) -> None:
        target.chunk_location(number).write(source.encoded_chunk(number))

    numbers = range(first, len(source.checksums), step)
    for at in range(0, len(numbers), _COPIES_AT_ONCE):
        concurrently(copy, numbers[at : at + _COPIES_AT_ONCE])


@contextmanager
def transaction(target: Location, kind: str) -> Iterator[Transaction]:
    """Be the one writer of `target`, which must be absent, empty, or a `kind` of ours."""
    root = target
    if target.exists():
        _refuse_foreign(target, kind)
    elif not target.remote and _renames_folders(target.parent):
        # A first version grows beside its place, so that the path is whole or absent.
        root = target.parent / f".{target.name}.unfinished"
    with nullcontext() if root.remote else root.claim() as lease:
        if root != target:
            (root / MANIFEST).remove()
        writing = Transaction(target, root, kind, lease)
        try:
            if root != target and target.exists():
                raise writing.overtaken()
            writing.folder.check_conditional_writes()
            if lease:
                current = {writing.previous.generation} if writing.previous else set()
                for name in _generations(root) - current:
                    _remove_unless_read(root / name)
            yield writing
        except StorageError:
            # The winner removes what the loser was reading and writing.
            if writing.is_overtaken():
                raise writing.overtaken() from None
            raise
        finally:
            with suppress(OSError, StorageError):
                writing.abandon()


def _renames_folders(parent: Location) -> bool:
    """A mounted bucket may rename a file, but not a folder that holds one."""
    probe = parent / f"{SCRATCH_PREFIX}{new_mark()}"
    try:
        (probe / "before" / "file").write(b"")
        with suppress(OSError):
            return bool(Path(probe / "before").rename(probe / "after"))
        return False
    finally:
        probe.discard()


def _refuse_foreign(target: Location, kind: str) -> None:
    names = target.names()
    ours = all(_GENERATION.fullmatch(name) or name.startswith(f".{MANIFEST}") for name in names)
    if not (MANIFEST in names or (ours and target.is_folder())):
        raise StorageError(
            f"{target} exists and is not a bigloco {kind}, so it is left alone. Use another path."
        )
