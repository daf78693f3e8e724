"""Telling a folder that is in use from one that a killed job left.

A lock dies with its process, but holds on one host only, and some disks and all buckets have none.
So a job also keeps a lease in the folder: an empty file, named after its process, that it renews
every few seconds. A lease ends when that process is seen to be gone, or stops renewing it.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from bigloco.errors import BusyError, StorageError
from bigloco.runtime.owners import Owner, new_mark
from bigloco.runtime.progress import log

if TYPE_CHECKING:
    from bigloco.runtime.location import Location

PREFIX = ".bigloco-lease-"
_RENEW_SECONDS = 10.0
#: A job that needs the folder takes it once a lease has gone this long without renewal.
_EXPIRY_SECONDS = 60.0
#: A job that only tidies up is in no hurry, and must allow for clocks that differ.
_ABANDONED_SECONDS = 6 * 3600.0


@dataclass
class Lease:
    #: Whoever renames the folder sets this.
    folder: "Location"
    name: str

    @property
    def file(self) -> "Location":
        return self.folder / self.name

    def check(self) -> None:
        if not self.file.exists():
            raise BusyError(
                f"Another process took over {self.folder} while this one was stalled, so nothing "
                "was published. Run the command again."
            )

    def renew_until(self, ended: threading.Event) -> None:
        while not ended.wait(_RENEW_SECONDS):
            with suppress(OSError, StorageError):
                self.file.touch()


@contextmanager
def claim(folder: "Location") -> Iterator[Lease]:
    """Create a folder if need be, and be its only writer. Raises `BusyError` if there is one."""
    busy = BusyError(f"Another bigloco process is writing to {folder}. Wait for it to finish.")
    with ExitStack() as stack:
        folder.make_folder()
        try:
            locked = stack.enter_context(folder.lock())
        except (BlockingIOError, FileNotFoundError):
            raise busy from None
        # Each writes its own lease before it looks for others, so two can never both go on.
        lease, ended = Lease(folder, PREFIX + new_mark()), threading.Event()
        lease.file.write(b"")
        stack.callback(lambda: lease.file.discard())
        renewing = threading.Thread(target=lease.renew_until, args=[ended], daemon=True)
        renewing.start()
        stack.callback(renewing.join)
        stack.callback(ended.set)
        for other in _leases(folder):
            if other != lease.file:
                if not _has_ended(other, locked) and not _expires(other, lease):
                    raise busy
                other.discard()
        yield lease


def remove_if_abandoned(place: "Location") -> None:
    """Remove a temporary file or folder, unless the job that made it may still be running."""
    with suppress(OSError, StorageError), ExitStack() as stack:
        is_folder = place.is_folder()
        locked = is_folder and stack.enter_context(place.lock())
        leases = _leases(place) if is_folder else []
        if leases:
            ended = all(_has_ended(lease, locked) or _is_old(lease) for lease in leases)
        elif Owner.of(place.name):  # A file, or a folder whose lease is about to be written.
            ended = _has_ended(place, locked=False) or _is_old(place)
        else:
            ended = locked or _is_old(place)
        if ended:
            place.remove()


def is_lease(name: str) -> bool:
    """One that its owner was killed while writing counts too, so that it is cleared."""
    return name.startswith((PREFIX, f".{PREFIX}"))


def _leases(folder: "Location") -> list["Location"]:
    names = folder.names(with_leases=True)
    return [folder / name for name in names if is_lease(name)]


def _has_ended(place: "Location", locked: bool) -> bool:
    """Whether its owner is known to be gone. With `locked`, we hold the lock that it would hold."""
    if (owner := Owner.of(place.name)) is None:
        return False
    running = owner.is_running()
    return locked and owner.shares_locks if running is None else not running


def _is_old(place: "Location") -> bool:
    return time.time() - place.modified() > _ABANDONED_SECONDS


def _expires(other: "Location", ours: Lease) -> bool:
    """Watch a lease until it is renewed or runs out. Both times come from the storage's clock."""
    with suppress(FileNotFoundError):
        renewed, owner = other.modified(), Owner.of(other.name)
        left = min(_EXPIRY_SECONDS - (ours.file.modified() - renewed), _EXPIRY_SECONDS)
        if left > 0:
            if owner and owner.is_running():
                return False
            log.info(f"Waiting up to {left:.0f} s for the last writer of {ours.folder}.")
        deadline = time.monotonic() + left
        while time.monotonic() < deadline:
            time.sleep(_RENEW_SECONDS / 10)
            if other.modified() != renewed:
                return False
    return True
