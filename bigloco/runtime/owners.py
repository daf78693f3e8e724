"""Who made a temporary file, told from its name, and whether that process may still be running."""

import hashlib
import os
import re
import secrets
import socket
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import psutil

_MARK = re.compile(r"([0-9a-f]{8})_([0-9a-f]{8})_(\d+)_[0-9a-f]{8}$")


@cache
def _here() -> tuple[str, str]:
    """Names for this running kernel, and for the container within which process ids hold."""
    try:
        kernel = Path("/proc/sys/kernel/random/boot_id").read_text()
        # The number of a namespace is used again, but not with the same start of process 1.
        started = Path("/proc/1/stat").read_text().rpartition(")")[2].split()[19]
        container = f"{Path('/proc/self/ns/pid').stat().st_ino} {started}"
    except OSError:
        kernel, container = socket.gethostname(), ""
    return _digest(kernel), _digest(container)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def new_mark() -> str:
    """A unique ending for a name, from which `Owner.of` tells this process."""
    return "_".join([*_here(), str(os.getpid()), secrets.token_hex(4)])


@dataclass(frozen=True)
class Owner:
    kernel: str
    container: str
    pid: int

    @staticmethod
    def of(name: str) -> "Owner | None":
        match = _MARK.search(name)
        return Owner(match[1], match[2], int(match[3])) if match else None

    @property
    def shares_locks(self) -> bool:
        """Whether a lock of its would be seen here, on any kind of disk."""
        return self.kernel == _here()[0]

    def is_running(self) -> bool | None:
        """None for a process on another host or in another container."""
        if (self.kernel, self.container) != _here():
            return None
        try:
            return bool(psutil.Process(self.pid).status() != psutil.STATUS_ZOMBIE)
        except psutil.NoSuchProcess:
            return False
        except psutil.AccessDenied:
            return True
