"""The zarr library's view of our chunks, in which every one must be accounted for.

Left alone, zarr fills in a lost chunk and accepts one chunk in another's place. The manifest
lists each chunk's checksum, and this store holds zarr's reads to it.
"""

import asyncio
from collections.abc import Callable, Coroutine, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from typing import Any, Self, TypeVar

import google_crc32c
import numpy as np
from zarr.abc.buffer import Buffer, BufferPrototype
from zarr.abc.store import ByteRequest, Store
from zarr.storage import WrapperStore

from bigloco.errors import DamageError
from bigloco.runtime import requests
from bigloco.runtime.location import Location

T = TypeVar("T")


def checksum(data: Any) -> int:
    return int(google_crc32c.value(data))


def lost(chunk: Location) -> DamageError:
    return DamageError(
        f"The chunk {chunk} is lost. If a newer version was just published, open it or run the "
        "command again; otherwise restore a copy, or ingest or fit again."
    )


def check(chunk: Location, stored: np.ndarray, expected: int) -> None:
    """A stored chunk ends with the checksum of the rest."""
    if _ending(stored) != expected or len(stored) < 4 or checksum(stored[:-4]) != expected:
        raise DamageError(
            f"The chunk {chunk} is cut or altered: its checksum does not match. "
            "Restore a copy, or ingest or fit again."
        )


def _ending(stored: np.ndarray) -> int:
    return int.from_bytes(stored[-4:].tobytes(), "little")


class CheckedStore(WrapperStore[Store]):
    """What lies under `folder`. `checksums` has those of each array's chunks, by its path there."""

    def __init__(
        self, folder: Location, checksums: Mapping[str, Sequence[int]], keeps: object = None
    ) -> None:
        store, self.path = folder.zarr_store()
        super().__init__(store)
        self.folder, self.checksums = folder, checksums
        #: Whatever must live for as long as the store is read.
        self.keeps = keeps
        #: The checksum of the last chunk that was written.
        self.written = 0

    def with_read_only(self, read_only: bool = False) -> Self:
        return self

    def _relative(self, key: str) -> str:
        return key.removeprefix(self.path).lstrip("/")

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        place, stored = self.folder / self._relative(key), None
        with suppress(FileNotFoundError), place.explaining_errors():
            stored = await super().get(key, prototype, byte_range)
        array, _, name = self._relative(key).rpartition("/")
        if array in self.checksums and name.startswith("c."):
            if stored is None:
                raise lost(place)
            check(place, stored.as_numpy_array(), self.checksums[array][int(name.split(".")[1])])
        return stored

    async def set(self, key: str, value: Buffer) -> None:
        """The first copy of a chunk stands, so a task that is repeated late changes nothing."""
        place, stored = self.folder / self._relative(key), value.as_numpy_array()
        if not place.create(stored):
            stored = np.frombuffer(place.read(), np.uint8)
        self.written = _ending(stored)


class _InlineLoop(asyncio.SelectorEventLoop):
    """Does blocking work in its own thread, as the tasks around it already use every core."""

    def run_in_executor(  # type: ignore[override]
        self, executor: Executor | None, function: Callable[..., T], *arguments: Any
    ) -> asyncio.Future[T]:
        done: asyncio.Future[T] = self.create_future()
        done.set_result(function(*arguments))
        return done


def complete(work: Coroutine[Any, Any, T]) -> T:
    """Run a call of zarr's. Its own blocking calls all share one thread, which many would choke."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:  # A notebook or a web server has a loop in this thread already.
        return requests.submit(lambda: complete(work)).result()
    loop = _InlineLoop()
    try:
        return loop.run_until_complete(work)
    finally:
        if unfinished := asyncio.all_tasks(loop):
            loop.run_until_complete(asyncio.gather(*unfinished, return_exceptions=True))
        loop.close()
