"""Scratch folders, which clean up after themselves and after killed runs."""

import hashlib
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from bigloco.runtime.location import Location, locate

_PREFIX = ".bigloco-scratch-"
CHECKPOINTS = "checkpoints"


@contextmanager
def scratch_folder(parent: Location | None, resumes: Location | None = None) -> Iterator[Location]:
    """A folder for one job, under `parent` or the system's temporary folder.

    A job that `resumes` work on a target always gets the same folder, and its checkpoints
    outlive an interruption.
    """
    parent = parent or locate(tempfile.gettempdir())
    if not parent.remote:
        for name in parent.names():
            if name.startswith(_PREFIX):
                (parent / name).remove_unless_locked()
    if resumes:
        folder = parent / f".bigloco-resume-{hashlib.sha256(resumes.url.encode()).hexdigest()[:12]}"
    else:
        folder = parent / (_PREFIX + secrets.token_hex(6))
    with folder.claim():
        _keep_only_checkpoints(folder)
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


def _keep_only_checkpoints(folder: Location) -> None:
    """A checkpoint is a file named KEY.FOLDER, after the folder that holds its data."""
    keep = {CHECKPOINTS, *(name.partition(".")[2] for name in (folder / CHECKPOINTS).names())}
    for name in set(folder.names()) - keep:
        (folder / name).remove()
