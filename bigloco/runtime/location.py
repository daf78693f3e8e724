"""A file or folder on a local or shared disk. `buckets` has the same for object storage."""

import errno
import glob
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Self

from bigloco.errors import PlatformError, StorageError
from bigloco.runtime import leases
from bigloco.runtime.owners import new_mark

try:
    import fcntl
except ImportError:
    raise PlatformError from None

if TYPE_CHECKING:
    import zarr
    import zarr.abc.store

PathLike = str | os.PathLike[str]

#: How file systems say that they lack an operation.
_UNSUPPORTED = {errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP, errno.EXDEV}


def locate(path: PathLike) -> "Location":
    """Resolve a path or URL, so that it means the same in every process."""
    text = os.fspath(path).removeprefix("file://")
    if "://" in text:
        from bigloco.runtime.buckets import RemoteLocation

        return RemoteLocation.parse(text)
    return Location(os.path.realpath(Path(text).expanduser()))


@dataclass(frozen=True)
class Location:
    """A path, taken literally: only `matches` reads it as a glob."""

    url: str
    remote = False

    def __fspath__(self) -> str:
        return self.url

    def __str__(self) -> str:
        return self.url

    def __truediv__(self, name: str) -> Self:
        return type(self)(f"{self.url}/{name}")

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]

    @property
    def parent(self) -> Self:
        return type(self)(self.url.rpartition("/")[0] or "/")

    def exists(self) -> bool:
        return Path(self).exists()

    def is_folder(self) -> bool:
        return Path(self).is_dir()

    def size(self) -> int:
        return Path(self).stat().st_size

    def modified(self) -> float:
        """Seconds since 1970, by the storage's clock."""
        # Opening makes NFS ask its server, where `stat` alone may answer from a cache.
        with _descriptor(self) as descriptor:
            return os.fstat(descriptor).st_mtime

    def names(self, *, with_leases: bool = False) -> list[str]:
        """What a folder holds; nothing if it is absent."""
        found = sorted(self._names())
        return [name for name in found if with_leases or not leases.is_lease(name)]

    def _names(self) -> list[str]:
        try:
            return [path.name for path in Path(self).iterdir()]
        except (FileNotFoundError, NotADirectoryError):
            return []

    def files(self) -> list[Self]:
        """Every file below a folder."""
        return [type(self)(str(path)) for path in sorted(Path(self).rglob("*")) if path.is_file()]

    def sizes(self) -> dict[Self, int]:
        """Every file below a folder, with its bytes."""
        return {file: file.size() for file in self.files()}

    def matches(self) -> list[Self]:
        """The paths that this one matches as a glob."""
        return [type(self)(path) for path in sorted(glob.glob(self.url, recursive=True))]  # noqa: PTH207

    def explaining_errors(self) -> AbstractContextManager[None]:
        """Around a library's own requests to this place."""
        return nullcontext()

    @contextmanager
    def open(self, mode: str = "rb") -> Iterator[IO[bytes]]:
        if "w" in mode:
            self.parent.make_folder()
        with self._naming_errors(), Path(self).open(mode) as file:
            yield file

    @contextmanager
    def _naming_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno and not error.filename:
                error.filename = self.url
            raise

    def read(self) -> bytes:
        with self.open() as file:
            return file.read()

    def read_range(self, start: int, stop: int) -> bytes:
        with self.open() as file:
            file.seek(start)
            return file.read(stop - start)

    def read_into(self, buffer: Any) -> bytes:
        """Fill a buffer from the start of the file, and return the rest."""
        with self.open() as file:
            file.readinto(buffer)  # type: ignore[attr-defined]
            return file.read()

    def zarr_store(self) -> "tuple[zarr.abc.store.Store, str]":
        """A read-only store of the zarr library, and this place's path within it."""
        from zarr.storage import LocalStore

        return LocalStore(self.url, read_only=True), ""

    def open_zarr(self) -> "zarr.Array[Any] | zarr.Group":
        """Someone's zarr array or group, read-only. Raises `FileNotFoundError` if there is none."""
        import zarr

        store, path = self.zarr_store()
        with self.explaining_errors():
            return zarr.open(store, path=path, mode="r")

    def make_folder(self) -> None:
        Path(self).mkdir(parents=True, exist_ok=True)

    def touch(self) -> None:
        """Renew the time of an empty file, if it still exists."""
        os.utime(self)

    @contextmanager
    def _partial(self, mode: int = 0o666) -> Iterator[tuple[Path, IO[bytes]]]:
        """A new file beside this one, which is removed unless the caller renames it."""
        self.parent.make_folder()
        path = Path(self.parent / f".{self.name}.partial-{new_mark()}")
        try:
            with (
                self._naming_errors(),
                open(path, "wb", opener=lambda name, flags: os.open(name, flags, mode)) as file,
            ):
                yield path, file
        finally:
            path.unlink(missing_ok=True)

    def _take(self, partial: Path) -> None:
        try:
            partial.replace(self)
        except OSError as error:
            if error.errno not in {*_UNSUPPORTED, errno.EPERM}:
                raise
            raise StorageError(
                f"Files cannot be renamed in {self.parent} ({error.strerror}), so nothing can be "
                "written there safely. Use another disk, or for a mounted bucket its own URL."
            ) from None

    def write(self, *parts: Any) -> None:
        """Write buffers as one file. No reader sees a part of it, even if a task is repeated."""
        with self._partial() as (partial, file):
            file.writelines(parts)
            file.close()
            self._take(partial)

    def create(self, content: Any) -> bool:
        """As `write`, unless the file exists: then it stays as it is, and this returns False."""
        with self._partial() as (partial, file):
            file.write(content)
            file.close()
            try:
                os.link(partial, self)
            except OSError:  # It exists, or this disk has no hard links.
                if self.exists():
                    return False
                self._take(partial)
        return True

    def sync(self) -> None:
        """Wait until this file, or this folder's list of names, would survive a power cut."""
        with _descriptor(self) as descriptor, self._naming_errors():
            _sync(descriptor)

    @contextmanager
    def publish(self) -> Iterator[IO[bytes]]:
        """Write a file that appears only once it is complete, with the access of any older one."""
        for name in self.parent.names():
            if name.startswith(f".{self.name}.partial-"):
                leases.remove_if_abandoned(self.parent / name)
        old = Path(self).stat() if self.exists() else None
        with self._partial(0o600 if old else 0o666) as (partial, file):
            if old:
                _copy_access(old, file.fileno())
            yield file
            file.flush()
            _sync(file.fileno())
            file.close()
            self._take(partial)
        self.parent.sync()

    def replace(self, content: bytes, expected: bytes | None) -> bool:
        """Swap a small file's content, if it still holds what the caller last saw.

        On a disk, the caller must hold the folder's claim.
        """
        if (self.read() if self.exists() else None) != expected:
            return False
        with self.publish() as file:
            file.write(content)
        return True

    def copy_unchanging(self, target: "Location") -> None:
        """Copy a file that nothing will ever write to again."""
        with suppress(OSError):
            if not target.remote:
                target.parent.make_folder()
                return os.link(self, target)
        return target.write(self.read())

    def remove(self) -> None:
        """Remove a file or folder if it exists. Raises if any of it stays."""
        if not self.is_folder():
            return Path(self).unlink(missing_ok=True)
        shutil.rmtree(self, ignore_errors=True)
        if self.exists():  # Again, to learn why.
            shutil.rmtree(self)
        return None

    def discard(self) -> None:
        """Remove what can be removed of something temporary. A later job tries the rest again."""
        with suppress(OSError, StorageError):
            self.remove()

    @contextmanager
    def lock(self, *, shared: bool = False) -> Iterator[bool]:
        """Hold a folder's lock among this host's processes, and yield whether it has locks at all.

        Raises `BlockingIOError` if the lock is taken.
        """
        with _descriptor(self) as descriptor:
            kind, held = fcntl.LOCK_SH if shared else fcntl.LOCK_EX, False
            try:
                fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
                held = True
            except BlockingIOError:
                raise
            except OSError:
                pass
            if not os.path.samestat(os.fstat(descriptor), Path(self).stat()):
                raise BlockingIOError
            yield held

    def claim(self) -> AbstractContextManager[leases.Lease]:
        """Create a folder if need be, and be its only writer."""
        return leases.claim(self)

    def check_conditional_writes(self) -> None:
        """Refuse storage on which `replace` could overwrite another writer's work."""


@contextmanager
def _descriptor(path: Location) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _sync(descriptor: int) -> None:
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise


def _copy_access(old: os.stat_result, descriptor: int) -> None:
    mode = stat.S_IMODE(old.st_mode)
    with suppress(OSError):
        os.fchown(descriptor, old.st_uid, -1)
    try:
        os.fchown(descriptor, -1, old.st_gid)
    except OSError:  # What the old group could do is not for ours.
        if os.fstat(descriptor).st_gid != old.st_gid:
            mode &= ~stat.S_IRWXG
    with suppress(OSError):  # Some disks have no modes.
        os.fchmod(descriptor, mode)
