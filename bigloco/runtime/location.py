"""A file or folder, on a local disk or in object storage."""

import fcntl
import glob
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Self

from bigloco.errors import StorageError

PathLike = str | os.PathLike[str]


def locate(path: PathLike) -> "Location":
    """Resolve a path or URL, so that it means the same in every process."""
    text = os.fspath(path).removeprefix("file://")
    if "://" in text:
        return RemoteLocation(text.rstrip("/"))
    return Location(os.path.realpath(Path(text).expanduser()))


@dataclass(frozen=True)
class Location:
    """A local path."""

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

    def names(self) -> list[str]:
        """What a folder holds; nothing if it is absent."""
        return sorted(path.name for path in Path(self).iterdir()) if self.is_folder() else []

    def files(self) -> list[Self]:
        """Every file below a folder."""
        return [type(self)(str(path)) for path in sorted(Path(self).rglob("*")) if path.is_file()]

    def matches(self) -> list[Self]:
        """The paths that this one matches as a glob."""
        return [type(self)(path) for path in sorted(glob.glob(self.url, recursive=True))]  # noqa: PTH207

    @contextmanager
    def open(self, mode: str = "rb") -> Iterator[IO[bytes]]:
        if "w" in mode:
            Path(self.parent).mkdir(parents=True, exist_ok=True)
        try:
            with Path(self).open(mode) as file:
                yield file
        except OSError as error:
            if error.errno and not error.filename:
                error.filename = self.url
            raise

    def read(self) -> bytes:
        with self.open() as file:
            return file.read()

    def read_into(self, buffer: Any) -> bytes:
        """Fill a buffer from the start of the file, and return the rest."""
        with self.open() as file:
            file.readinto(buffer)  # type: ignore[attr-defined]
            return file.read()

    def write(self, *parts: Any) -> None:
        with self.open("wb") as file:
            for part in parts:
                file.write(part)

    def sync(self) -> None:
        """Wait until this file, or this folder's list of names, would survive a power cut."""
        descriptor = os.open(self, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)

    @contextmanager
    def publish(self) -> Iterator[IO[bytes]]:
        """Write a file that appears, or replaces an older one, only once it is complete."""
        prefix = f".{self.name}.partial-"
        for name in self.parent.names():
            if name.startswith(prefix):
                (self.parent / name).remove_unless_locked()
        partial = self.parent / (prefix + secrets.token_hex(4))
        try:
            with partial.open("wb") as file, partial.lock():
                yield file
                file.flush()
                partial.sync()
                Path(partial).replace(self)
            self.parent.sync()
        finally:
            partial.remove()

    def replace(self, content: bytes, expected: bytes | None) -> bool:
        """Swap a small file's content in one step, if it still holds what the caller last saw."""
        if (self.read() if self.exists() else None) != expected:
            return False
        with self.publish() as file:
            file.write(content)
        return True

    def copy_unchanging(self, target: "Location") -> None:
        """Copy a file that nothing will ever write to again."""
        with suppress(OSError):
            if not target.remote:
                Path(target.parent).mkdir(parents=True, exist_ok=True)
                return os.link(self, target)
        return target.write(self.read())

    def remove(self) -> None:
        if self.is_folder():
            shutil.rmtree(self, ignore_errors=True)
        else:
            Path(self).unlink(missing_ok=True)

    @contextmanager
    def lock(self, *, shared: bool = False) -> Iterator[None]:
        """Hold a lock that dies with the process. Raises `BlockingIOError` if it is taken."""
        # NFS locks a file only if it is open for writing.
        descriptor = os.open(self, os.O_RDONLY if self.is_folder() else os.O_RDWR)
        try:
            fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
            if not os.path.samestat(os.fstat(descriptor), Path(self).stat()):
                raise BlockingIOError
            yield
        finally:
            os.close(descriptor)

    @contextmanager
    def claim(self) -> Iterator[None]:
        """Create a folder if need be, and be its only writer."""
        Path(self).mkdir(parents=True, exist_ok=True)
        try:
            with self.lock():
                yield
        except BlockingIOError:
            raise StorageError(
                f"Another bigloco process is writing to {self}. Wait for it to finish."
            ) from None

    def remove_unless_locked(self) -> None:
        with suppress(OSError), self.lock():
            self.remove()


class RemoteLocation(Location):
    """A URL that fsspec serves. Objects appear whole, and there are no locks or renames."""

    remote = True

    @contextmanager
    def _system(self, writing: bool = False) -> Iterator[Any]:
        import fsspec

        protocol = self.url.partition("://")[0]
        try:
            yield fsspec.filesystem(protocol, use_listings_cache=False)
        except FileNotFoundError as error:
            if writing:
                raise StorageError(f"Cannot write {self}: {error}.") from None
            raise
        except ImportError as error:
            hint = "Install bigloco's s3 extra" if protocol == "s3" else str(error)
            raise StorageError(f"Cannot open {self}. {hint}.") from None
        except Exception as error:  # Each back end has its own family of errors.
            raise StorageError(
                f"Cannot use {self}: {error}. Check the address and your credentials."
            ) from error

    def _ask(self, method: str, *args: Any, **options: Any) -> Any:
        with self._system(writing=method == "pipe_file") as system:
            return getattr(system, method)(self.url, *args, **options)

    def _siblings(self, paths: list[str]) -> list[Self]:
        protocol = self.url.partition("://")[0]
        return [type(self)(f"{protocol}://{path}") for path in sorted(paths)]

    def exists(self) -> bool:
        return self._ask("exists")

    def is_folder(self) -> bool:
        return self._ask("isdir")

    def size(self) -> int:
        return self._ask("size")

    def names(self) -> list[str]:
        paths = self._ask("ls", detail=False) if self.is_folder() else []
        return sorted(path.rstrip("/").rpartition("/")[2] for path in paths)

    def files(self) -> list[Self]:
        return self._siblings(self._ask("find"))

    def matches(self) -> list[Self]:
        return self._siblings(self._ask("glob"))

    @contextmanager
    def open(self, mode: str = "rb") -> Iterator[IO[bytes]]:
        file = self._ask("open", mode, block_size=8 << 20, autocommit=False)
        try:
            yield file
        except BaseException:
            if "w" in mode:
                with suppress(Exception):
                    file.discard()
                file.closed = True
            raise
        with self._system(writing="w" in mode):
            file.close()
            if "w" in mode:
                file.commit()

    def read(self) -> bytes:
        return self._ask("cat_file")

    def write(self, *parts: Any) -> None:
        self._ask("pipe_file", b"".join(parts))

    def sync(self) -> None:
        pass

    def publish(self) -> Any:
        return self.open("wb")

    def replace(self, content: bytes, expected: bytes | None) -> bool:
        tag = self._ask("info").get("ETag") if self.exists() else None
        if (self.read() if self.exists() else None) != expected:
            return False
        condition = {"IfMatch": tag} if tag else {"IfNoneMatch": "*"}
        try:
            self._ask("pipe_file", content, **(condition if self.url.startswith("s3:") else {}))
        except StorageError:
            found = self.read() if self.exists() else None
            if found == expected:
                raise
            return found == content
        return True

    def copy_unchanging(self, target: Location) -> None:
        target.write(self.read())

    def remove(self) -> None:
        with suppress(FileNotFoundError):
            self._ask("rm", recursive=True)

    @contextmanager
    def lock(self, *, shared: bool = False) -> Iterator[None]:
        yield

    def claim(self) -> Any:
        return self.lock()
