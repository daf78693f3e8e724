"""From a path to files, and from a file to text."""

import codecs
import lzma
import re
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import PurePosixPath
from typing import IO, Self

import numpy as np
import pyarrow as pa

from bigloco.errors import InputError
from bigloco.runtime.location import Location
from bigloco.tables import parts
from bigloco.tables.parts import RowError
from bigloco.tables.source import MAX_LINE_BYTES

_CHUNK_BYTES = 2 << 20
_HEAD_BYTES = 1 << 18
#: How much text around a place is looked at, before a file is cut there.
_WINDOW_BYTES = 1 << 17
_ARROW_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
_COMPRESSED = {*_ARROW_CODECS, ".xz", ".zip"}
_MARK = codecs.BOM_UTF8


def suffix_of(name: str) -> str:
    """The ending that names a file's format, under any that names its compression."""
    path = PurePosixPath(name.lower())
    return (path.with_suffix("") if path.suffix in _COMPRESSED else path).suffix


@dataclass(frozen=True)
class Stream:
    """The text of a file, or of a range of its bytes, as valid UTF-8 with no byte-order mark."""

    #: None for standard input.
    file: Location | None
    label: str
    encoding: str
    start: int = 0
    #: 0 for a pipe.
    size: int = 0
    #: Whether the file goes on after this range.
    cut: bool = False
    #: For a pipe, the chunks that were looked at and then the rest. It cannot be opened again.
    _pipe: tuple[list[bytes], Iterator[bytes]] | None = None
    #: A pipe's copy, which lasts as long as its stream.
    _copy: IO[bytes] | None = field(default=None, repr=False)

    @classmethod
    def of(cls, file: Location | None, label: str, encoding: str, size: int, again: bool) -> Self:
        """With `again`, a pipe is copied to a temporary file so that it can be read twice."""
        try:
            b"".decode(encoding) + "".encode(encoding).decode(encoding)
        except LookupError:
            raise InputError(
                f"--encoding {encoding} is not a text encoding. Try cp1252 or utf-16."
            ) from None
        stream = cls(file, label, encoding, size=size)
        if size:
            return stream
        if not again:
            return replace(stream, _pipe=([], stream._decoded(_CHUNK_BYTES)))
        copy = tempfile.NamedTemporaryFile()  # noqa: SIM115
        with ExitStack() as stack:
            shutil.copyfileobj(stack.enter_context(file.open()) if file else sys.stdin.buffer, copy)
        copy.flush()
        return replace(stream, file=Location(copy.name), _copy=copy)

    @property
    def once(self) -> bool:
        return self._pipe is not None

    @property
    def portable(self) -> bool:
        return self.size > 0

    def head(self) -> Iterator[bytes]:
        """Small chunks from the start, which leave a pipe as it was."""
        if not self._pipe:
            yield from self._decoded(min(_HEAD_BYTES, _CHUNK_BYTES))
            return
        seen, rest = self._pipe
        yield from list(seen)
        for chunk in rest:
            seen.append(chunk)
            yield chunk

    def chunks(self) -> Iterator[bytes]:
        for chunks in self._pipe or [self._decoded(_CHUNK_BYTES)]:
            yield from chunks

    def beyond(self) -> bytes:
        """What follows a range, as far as one line could reach."""
        return self._bytes_at(self.start + self.size, MAX_LINE_BYTES) if self.cut else b""

    def ranges(self, may_cut: Callable[[bytes], bool]) -> list[Self]:
        """The file cut at line breaks, wherever `may_cut` accepts the lines around one."""
        bytewise = re.match("utf-8|ascii|cp125|iso8859", codecs.lookup(self.encoding).name)
        if self._ending in _COMPRESSED or not bytewise:
            return [self]
        step, window = parts.PART_BYTES, min(_WINDOW_BYTES, parts.PART_BYTES)
        cuts = [0]
        for start in range(step, self.size - window, step):
            text = self._bytes_at(start, window)
            first, middle, last = text.find(b"\n"), text.find(b"\n", window // 2), text.rfind(b"\n")
            if first < middle < last and may_cut(text[first:last]):
                cuts.append(start + middle + 1)
        return [
            replace(self, start=start, size=stop - start, cut=stop < self.size)
            for start, stop in pairwise([*cuts, self.size])
        ]

    @property
    def _ending(self) -> str:
        return PurePosixPath(self.label.lower()).suffix

    def _bytes_at(self, start: int, size: int) -> bytes:
        assert self.file
        return self.file.read_range(start, start + size)

    @contextmanager
    def _open(self) -> Iterator[IO[bytes]]:
        with ExitStack() as stack:
            stream = stack.enter_context(self.file.open()) if self.file else sys.stdin.buffer
            if self._ending in _ARROW_CODECS:
                stream = pa.CompressedInputStream(stream, _ARROW_CODECS[self._ending])
            elif self._ending == ".xz":
                stream = stack.enter_context(lzma.open(stream))
            elif self._ending == ".zip":
                archive = stack.enter_context(zipfile.ZipFile(stream))
                names = [n for n in archive.namelist() if not re.match("__MACOSX|.*/$", n)]
                if len(names) != 1:
                    raise InputError(
                        f"{self.label} holds {len(names)} files. Unzip it, and name one."
                    )
                stream = stack.enter_context(archive.open(names[0]))
            elif self.start:
                stream.seek(self.start)
            yield stream

    def _decoded(self, step: int) -> Iterator[bytes]:
        decoder = codecs.getincrementaldecoder(self.encoding)()
        is_utf8 = codecs.lookup(self.encoding).name == "utf-8"
        advice = (
            f"not {self.encoding} text. Name its encoding, such as --encoding cp1252 or utf-16."
        )
        lines, left, first = 1, self.size if self.cut else sys.maxsize, True
        try:
            with self._open() as stream:
                while raw := stream.read(min(step, left)):
                    left -= len(raw)
                    if not (is_utf8 and raw.isascii() and not decoder.getstate()[0]):
                        raw = decoder.decode(raw).encode()
                        # Files joined end to end keep their marks.
                        raw = raw.removeprefix(_MARK).replace(b"\n" + _MARK, b"\n")
                    if first and not self.start and b"\0" in raw[:4]:
                        raise RowError(1, f"this is {advice}")
                    yield raw
                    # This is several times as fast as `bytes.count`.
                    lines += int(np.count_nonzero(np.frombuffer(raw, np.uint8) == ord("\n")))
                    first = False
                decoder.decode(b"", final=True)
        except UnicodeDecodeError as error:
            line = lines + error.object.count(b"\n", 0, error.start)
            raise RowError(line, f"byte {error.object[error.start]:#04x} is {advice}") from None
        except UnicodeError:
            raise InputError(f"{self.label} is {advice}") from None
        except (OSError, EOFError, lzma.LZMAError, zipfile.BadZipFile) as error:
            raise unreadable(self.label, error) from None


def check_line_length(pending: bytes, line: int) -> None:
    if len(pending) > MAX_LINE_BYTES:
        raise RowError(
            line,
            f"it is longer than the limit of {MAX_LINE_BYTES >> 20} MB, or opens a quote that is "
            "never closed. If quotes are plain text in this file, pass --no-quotes.",
        )


def unreadable(label: str, error: Exception) -> InputError:
    if reason := getattr(error, "strerror", None):
        return InputError(f"Cannot read {label}: {reason}.")
    return InputError(f"{label} is cut short or damaged ({str(error).strip()}). Copy it again.")
