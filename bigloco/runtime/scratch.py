"""Scratch folders, which clean up after themselves and after killed runs."""

import hashlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from bigloco.errors import BusyError, StorageError
from bigloco.runtime.budget import temporary_folder
from bigloco.runtime.leases import remove_if_abandoned
from bigloco.runtime.location import Location, locate
from bigloco.runtime.owners import new_mark

SCRATCH_PREFIX = ".bigloco-scratch-"
CHECKPOINTS = "checkpoints"


@contextmanager
def scratch_folder(parent: Location | None, resumes: Location | None = None) -> Iterator[Location]:
    """A folder for one job, under `parent` or the system's temporary folder.

    A job that `resumes` work on a target gets the same folder each time, and its checkpoints
    outlive an interruption. While another job has that folder, it gets one of its own.
    """
    private, parent = parent is None, parent or locate(temporary_folder())
    for name in parent.names():
        if name.startswith(SCRATCH_PREFIX):
            remove_if_abandoned(parent / name)
    with ExitStack() as stack:
        kept = None
        if resumes:
            digest = hashlib.sha256(resumes.url.encode()).hexdigest()[:12]
            with suppress(BusyError):
                kept = stack.enter_context((parent / f".bigloco-resume-{digest}").claim()).folder
                _keep_only_checkpoints(kept)
        folder = kept or _claim_new_folder(parent, stack)
        if private:  # Other users can list the system's temporary folder.
            Path(folder).chmod(0o700)
        worth_keeping = False
        try:
            yield folder
        except BaseException as error:
            # On a full disk, the space matters more than the head start.
            with suppress(OSError, StorageError):
                worth_keeping = bool(
                    kept and not isinstance(error, OSError) and (folder / CHECKPOINTS).names()
                )
                if worth_keeping:
                    _keep_only_checkpoints(folder)
            raise
        finally:
            if not worth_keeping:
                folder.discard()


def _claim_new_folder(parent: Location, stack: ExitStack) -> Location:
    """Another job's sweep may hold a new folder's lock for a moment: then take another."""
    while True:
        folder = parent / (SCRATCH_PREFIX + new_mark())
        try:
            return stack.enter_context(folder.claim()).folder
        except BusyError:
            folder.discard()
        except BaseException:
            folder.discard()
            raise


def _keep_only_checkpoints(folder: Location) -> None:
    """A checkpoint is a file named KEY.FOLDER, after the folder that holds its data."""
    if names := set(folder.names()):
        saved = (folder / CHECKPOINTS).names()
        for name in names - {CHECKPOINTS, *(name.partition(".")[2] for name in saved)}:
            (folder / name).discard()
