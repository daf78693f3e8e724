"""An object or prefix in S3, Google Cloud Storage or Azure, or a file on the web."""

import errno
import io
import os
import re
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from itertools import accumulate
from typing import IO, TYPE_CHECKING, Any, Self

from fsspec.utils import glob_translate
from obstore.exceptions import AlreadyExistsError, PreconditionError

from bigloco.errors import BiglocoError, StorageError
from bigloco.runtime.budget import temporary_folder
from bigloco.runtime.clients import SCHEMES, Client, client_for
from bigloco.runtime.location import Location
from bigloco.runtime.requests import concurrently

if TYPE_CHECKING:
    import zarr.abc.store
    from obstore import ObjectMeta

_REQUEST_BYTES = 8 << 20
#: S3 and Google take 10,000 parts of one object, so a larger object has larger parts.
_MOST_PARTS = 9_900
_PARTS_AT_ONCE = 4
_EXPIRED = re.compile("ExpiredToken|TokenRefreshRequired|token.{0,20} expired", re.IGNORECASE)


def part_bytes(size: int) -> int:
    return max(_REQUEST_BYTES, -(-size // _MOST_PARTS))


class RemoteLocation(Location):
    """Objects appear whole, and there are no locks, renames or empty folders."""

    remote = True

    @classmethod
    def parse(cls, url: str) -> Self:
        scheme, _, rest = url.partition("://")
        if scheme.lower() not in SCHEMES:
            raise StorageError(
                f"Cannot use {url}: {scheme}:// is not a kind of storage that bigloco knows. "
                "Use a path, or an s3://, gs:// or az:// URL."
            )
        return cls(f"{SCHEMES[scheme.lower()]}://{rest.rstrip('/')}")

    @property
    def _bucket(self) -> str:
        return "/".join(self.url.split("/")[:3])

    @property
    def _key(self) -> str:
        return self.url[len(self._bucket) + 1 :]

    @property
    def parent(self) -> Self:
        return super().parent if self._key else self

    @contextmanager
    def explaining_errors(self, verb: str = "read") -> Iterator[None]:
        try:
            yield
        except BiglocoError:
            raise
        except Exception as error:  # Each cloud has its own family of errors.
            if isinstance(error, FileNotFoundError) and verb != "write":
                raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), self.url) from None
            cause = " ".join(str(error).partition("\n\nDebug source")[0].split())
            advice = (
                "The credentials have expired: renew them, and run the command again"
                if _EXPIRED.search(cause)
                else "Check the address, your credentials and their rights"
            )
            raise StorageError(f"Cannot {verb} {self}: {cause}. {advice}.") from error

    @contextmanager
    def _client(self, verb: str = "read") -> Iterator[Client]:
        with self.explaining_errors(verb):
            yield client_for(*self._bucket.split("://"))

    def _head(self) -> "ObjectMeta":
        with self._client() as client:
            return client.head(self._key)

    def _is_file(self) -> bool:
        with suppress(FileNotFoundError):
            return bool(self._key and self._head())
        return False

    @property
    def _can_be_listed(self) -> bool:
        """A web server has files, but no folders."""
        return not self.url.startswith("http")

    def _listing(self) -> "Iterator[ObjectMeta]":
        if self._can_be_listed:
            with self._client("list") as client:
                for batch in client.list(self._key or None, chunk_size=1000):
                    yield from batch

    def _without_markers(self, listing: "list[ObjectMeta]") -> dict[Self, int]:
        """Consoles and Hadoop mark a folder with an empty `name/`, which is listed as `name`."""
        sizes = {
            type(self)(f"{self._bucket}/{entry['path']}"): entry["size"]
            for entry in listing
            if entry["path"] != self._key and not entry["path"].endswith("_$folder$")
        }
        empty = [file for file, size in sizes.items() if not size]
        for file, real in zip(empty, concurrently(RemoteLocation._is_file, empty), strict=True):
            if not real:
                del sizes[file]
        return sizes

    def exists(self) -> bool:
        return self._is_file() or self.is_folder()

    def is_folder(self) -> bool:
        return not self._key or next(self._listing(), None) is not None

    def size(self) -> int:
        return self._head()["size"]

    def modified(self) -> float:
        found = list(self._listing()) or [self._head()]
        return max(entry["last_modified"] for entry in found).timestamp()

    def _names(self) -> list[str]:
        if not self._can_be_listed:
            return []
        with self._client("list") as client:
            found = client.list_with_delimiter(self._key or None)
        paths = [*found["common_prefixes"], *(entry["path"] for entry in found["objects"])]
        names = {path.rpartition("/")[2] for path in paths if path != self._key}
        return [name for name in names if not name.endswith("_$folder$")]

    def sizes(self) -> dict[Self, int]:
        return self._without_markers(list(self._listing()))

    def files(self) -> list[Self]:
        return sorted(self.sizes(), key=str)

    def matches(self) -> list[Self]:
        literal = re.split(r"[*?\[]", self.url)[0]
        if literal == self.url:
            return [self] if self.exists() else []
        pattern = re.compile(glob_translate(self.url))
        places = {
            place
            for file in type(self)(literal).parent.files()
            for place in accumulate(file.url.split("/"), lambda above, name: f"{above}/{name}")
        }
        return [type(self)(place) for place in sorted(places) if pattern.match(place)]

    def open(self, mode: str = "rb") -> AbstractContextManager[IO[bytes]]:  # type: ignore[override]
        if "w" in mode:
            return self.publish()
        return io.BufferedReader(_Reader(self, self._head()), _REQUEST_BYTES)

    def read(self) -> bytes:
        with self._client() as client:
            return bytes(client.get(self._key).bytes())

    def read_range(self, start: int, stop: int) -> bytes:
        if stop <= start:
            return b""
        with self._client() as client:
            return bytes(client.get_range(self._key, start=start, end=stop))

    def read_into(self, buffer: Any) -> bytes:
        with self._client() as client:
            content, target = (
                memoryview(client.get(self._key).bytes()),
                memoryview(buffer).cast("B"),
            )
        target[: len(content)] = content[: len(target)]
        return bytes(content[len(target) :])

    def zarr_store(self) -> "tuple[zarr.abc.store.Store, str]":
        from zarr.storage import ObjectStore

        with self._client() as client:
            return ObjectStore(client, read_only=True), self._key

    def make_folder(self) -> None:
        pass

    def touch(self) -> None:
        if self._is_file():
            self.write(b"")

    def write(self, *parts: Any) -> None:
        with self._client("write") as client:
            client.put(self._key, b"".join(parts), chunk_size=_REQUEST_BYTES)

    def create(self, content: Any) -> bool:
        return self._put_if(bytes(content), "create")

    def _put_if(self, content: bytes, condition: Any) -> bool:
        with self._client("write") as client, suppress(AlreadyExistsError, PreconditionError):
            client.put(self._key, content, mode=condition)
            return True
        return False

    def sync(self) -> None:
        pass

    @contextmanager
    def publish(self) -> Iterator[IO[bytes]]:
        """The object is first written to this machine's disk, as its size decides its parts'."""
        with tempfile.TemporaryFile(dir=temporary_folder()) as file:
            yield file
            size = part_bytes(file.seek(0, os.SEEK_END))
            file.seek(0)
            with self._client("write") as client:
                client.put(self._key, file, chunk_size=size, max_concurrency=_PARTS_AT_ONCE)

    def _read_with_condition(self) -> tuple[bytes | None, Any]:
        """The content, and the condition under which a write finds it unchanged."""
        with suppress(FileNotFoundError), self._client() as client:
            found = client.get(self._key)
            version = {"e_tag": found.meta["e_tag"], "version": found.meta["version"]}
            return bytes(found.bytes()), {name: one for name, one in version.items() if one}
        return None, "create"

    def replace(self, content: bytes, expected: bytes | None) -> bool:
        found, unchanged = self._read_with_condition()
        if found != expected:
            return False
        # A write whose answer was lost is sent again, and then fails on its own success.
        return self._put_if(content, unchanged) or self._read_with_condition()[0] == content

    def check_conditional_writes(self) -> None:
        """Some servers and proxies drop a write's condition without a word. Try them below here."""
        probe = self / f".bigloco-probe-{secrets.token_hex(4)}"
        probe.write(b"1")
        try:
            stale = {"e_tag": f'"{"0" * 32}"', "version": "1"}
            ignored = any(concurrently(lambda one: probe._put_if(b"2", one), ["create", stale]))
        finally:
            probe.discard()
        if ignored:
            raise StorageError(
                f"The server of {self._bucket} ignores conditional writes, so two writers could "
                "lose each other's work. Upgrade it, or write to a disk and copy the result."
            )

    def copy_unchanging(self, target: Location) -> None:
        if isinstance(target, RemoteLocation) and target._bucket == self._bucket:
            with target._client("write") as client:
                client.copy(self._key, target._key)
        else:
            target.write(self.read())

    def remove(self) -> None:
        below = [entry["path"] for entry in self._listing()]
        if below and self.url.startswith("s3:"):  # It deletes a thousand keys in one request.
            with self._client("delete") as client:
                client.delete(below)
        else:
            concurrently(self._delete, below or [self._key])

    def _delete(self, key: str) -> None:
        with suppress(FileNotFoundError), self._client("delete") as client:
            client.delete(key)

    def lock(self, *, shared: bool = False) -> AbstractContextManager[bool]:  # type: ignore[override]
        return nullcontext(False)


class _Reader(io.RawIOBase):
    """One version of an object. A long read is made of several requests at once."""

    def __init__(self, location: RemoteLocation, head: "ObjectMeta") -> None:
        self._location, self._head, self._position = location, head, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._head["size"])[whence]
        return self._position

    def readall(self) -> bytes:
        rest = bytearray(max(self._head["size"] - self._position, 0))
        self.readinto(rest)
        return bytes(rest)

    def readinto(self, buffer: Any) -> int:
        target = memoryview(buffer).cast("B")[: max(self._head["size"] - self._position, 0)]
        step = _REQUEST_BYTES // 2
        concurrently(lambda at: self._fill(target[at : at + step], at), range(0, len(target), step))
        self._position += len(target)
        return len(target)

    def _fill(self, target: memoryview, offset: int) -> None:
        start = self._position + offset
        with self._location._client() as client:
            found = client.get(self._location._key, options={"range": (start, start + len(target))})
            if any(found.meta[name] != self._head[name] for name in ("e_tag", "size")):
                raise StorageError(
                    f"{self._location} was replaced while it was being read. Run the command again."
                )
            target[:] = memoryview(found.bytes())
