"""Scratch folders, which clean up after themselves and after killed runs."""

import hashlib
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from bigloco.errors import StorageError
from bigloco.runtime.location import Location, locate

_PREFIX = ".bigloco-scratch-"
CHECKPOINTS = "checkpoints"


@contextmanager
def scratch_folder(parent: Location | None, resumes: Location | None = None) -> Iterator[Location]:
    """A folder for one job, under `parent` or the system's temporary folder.

    A job that `resumes` work on a target always gets the same folder, and its checkpoints
    outlive an interruption.
    """
    private, parent = parent is None, parent or locate(tempfile.gettempdir())
    if not parent.remote:
        for name in parent.names():
            if name.startswith(_PREFIX):
                (parent / name).remove_unless_locked()
    with ExitStack() as stack:
        if resumes:
            digest = hashlib.sha256(resumes.url.encode()).hexdigest()[:12]
            stack.enter_context((folder := parent / f".bigloco-resume-{digest}").claim())
            _keep_only_checkpoints(folder)
        else:
            folder = _claim_new_folder(parent, stack)
        if private:  # Other users can list the system's temporary folder.
            Path(folder).chmod(0o700)
        try:
            yield folder
        except BaseException as error:
            # On a full disk, the space matters more than the head start.
            if (folder / CHECKPOINTS).names() and not isinstance(error, OSError):
                _keep_only_checkpoints(folder)
            else:
                folder.remove()
            raise
        folder.remove()


def _claim_new_folder(parent: Location, stack: ExitStack) -> Location:
    """Another job's sweep may take a folder between its making and its locking: try twice."""
    with suppress(StorageError, FileNotFoundError):
        stack.enter_context((folder := parent / (_PREFIX + secrets.token_hex(6))).claim())
        return folder
    stack.enter_context((folder := parent / (_PREFIX + secrets.token_hex(6))).claim())
    return folder


def _keep_only_checkpoints(folder: Location) -> None:
    """A checkpoint is a file named KEY.FOLDER, after the folder that holds its data."""
    keep = {CHECKPOINTS, *(name.partition(".")[2] for name in (folder / CHECKPOINTS).names())}
    for name in set(folder.names()) - keep:
        (folder / name).remove()
