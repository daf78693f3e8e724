"""Where an output may go: never over an input, and never into a store or model."""

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from bigloco.errors import InputError, StorageError
from bigloco.runtime.location import Location, PathLike, locate
from bigloco.store.snapshot import MANIFEST
from bigloco.tables.listing import expand
from bigloco.tables.source import sources_of


def check_place(option: str, output: PathLike | None, *inputs: Any) -> None:
    """Refuse an output file or folder that lies in a store or model, or would replace an input.

    Each of `inputs` is a table as the user gave it, or the path of another output.
    """
    if output is None:
        return
    target = locate(output)
    for folder in _with_parents(target):
        if _is_store_or_model(folder):
            raise InputError(
                f"{option} {target} lies in the store or model {folder}. Name a place outside it."
            )
    paths = [os.fspath(one.data) for data in inputs for one in sources_of(data) if one.is_path]
    exists = target.exists()
    for path in paths:
        for file in [locate(path), *(_files_of(path) if exists else ())]:
            if target in _with_parents(file):
                raise InputError(
                    f"{option} would replace {file}, which is also an input or another output. "
                    "Name another place."
                )


def _with_parents(place: Location) -> Iterator[Location]:
    """A place and the folders above it, as far as the root or the bucket."""
    yield place
    while place.url.partition("://")[2 if place.remote else 0].strip("/").count("/"):
        yield (place := place.parent)


def _is_store_or_model(folder: Location) -> bool:
    # Credentials often reach only part of a bucket, and what we cannot read is not ours.
    with suppress(OSError, StorageError):
        return b'"bigloco"' in (folder / MANIFEST).read()
    return False


def _files_of(path: str) -> Iterator[Location]:
    with suppress(InputError):  # The reader reports a missing input, in its own words.
        # A file in a folder may be a link to the output.
        yield from (locate(entry.file) for entry in expand(path))
