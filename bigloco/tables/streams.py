"""From a path to files, and from a file to text."""

import codecs
import lzma
import re
import sys
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import PurePosixPath
from typing import IO
from urllib.parse import unquote

import pyarrow as pa

from bigloco.errors import InputError
from bigloco.runtime.location import Location, locate

_CHUNK_BYTES = 2 << 20
_ARROW_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
_COMPRESSED = {*_ARROW_CODECS, ".xz", ".zip"}
_NOT_DATA = r"(?i)[_.][^=]*$|(readme|licen[cs]e)(\.md|\.txt)?$"


def suffix_of(name: str) -> str:
    """The ending that names a file's format, under any that names its compression."""
    path = PurePosixPath(name.lower())
    return (path.with_suffix("") if path.suffix in _COMPRESSED else path).suffix


def expand(path: str) -> list[tuple[Location, dict[str, str]]]:
    """The files of a path, folder or glob, each with the columns that its folders' names give."""
    given = locate(path)
    found = [given] if given.exists() else given.matches()
    files = []
    for top in found:
        for file in top.files() if top.is_folder() else [top]:
            below = file.url.removeprefix(top.url).split("/")
            if not any(re.match(_NOT_DATA, part) for part in below):
                folders = below[:-1] if top == given else file.url.split("/")[:-1]
                pairs = [part.partition("=") for part in folders if "=" in part]
                files.append((file, {unquote(key): unquote(value) for key, _, value in pairs}))
    if not files:
        raise InputError(f"{path} holds no data files." if found else f"There is no file {path}.")
    return files


@contextmanager
def _open_bytes(file: Location | None, label: str) -> Iterator[IO[bytes]]:
    if file is None:
        yield sys.stdin.buffer
        return
    ending = PurePosixPath(label.lower()).suffix
    with ExitStack() as stack:
        stream = stack.enter_context(file.open())
        if ending in _ARROW_CODECS:
            stream = pa.CompressedInputStream(stream, _ARROW_CODECS[ending])
        elif ending == ".xz":
            stream = stack.enter_context(lzma.open(stream))
        elif ending == ".zip":
            archive = stack.enter_context(zipfile.ZipFile(stream))
            names = [name for name in archive.namelist() if not name.startswith("__MACOSX")]
            if len(names) != 1:
                raise InputError(f"{label} holds {len(names)} files. Unzip it, and name one.")
            stream = stack.enter_context(archive.open(names[0]))
        yield stream


def read_text(file: Location | None, label: str, encoding: str) -> Iterator[bytes]:
    """The file, or standard input, as pieces of valid UTF-8 with no byte-order mark."""
    try:
        b"".decode(encoding) + "".encode(encoding).decode(encoding)
        decoder = codecs.getincrementaldecoder(encoding)()
    except LookupError:
        raise InputError(
            f"--encoding {encoding} is not a text encoding. Try cp1252 or utf-16."
        ) from None
    lines, first = 1, True
    advice = f"is not {encoding} text. Name its encoding, such as --encoding cp1252 or utf-16."
    try:
        with _open_bytes(file, label) as stream:
            while True:
                raw = stream.read(_CHUNK_BYTES)
                text = decoder.decode(raw, final=not raw)
                if first and "\0" in text[:4]:
                    raise InputError(f"{label}, line 1, {advice}")
                if not raw:
                    return
                text = text.removeprefix("\ufeff") if first else text
                # Files joined end to end keep their marks.
                yield text.replace("\n\ufeff", "\n").encode()
                lines, first = lines + text.count("\n"), False
    except UnicodeDecodeError as error:
        line = lines + error.object.count(b"\n", 0, error.start)
        raise InputError(
            f"{label}, line {line}, byte {error.object[error.start]:#04x}, {advice}"
        ) from None
    except UnicodeError:
        raise InputError(f"{label} {advice}") from None
    except (OSError, EOFError, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise unreadable(label, error) from None


def unreadable(label: str, error: Exception) -> InputError:
    if reason := getattr(error, "strerror", None):
        return InputError(f"Cannot read {label}: {reason}.")
    return InputError(f"{label} is cut short or damaged ({str(error).strip()}). Copy it again.")
