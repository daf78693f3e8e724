"""Memory budgets. Sizes are in bytes, and 1GB is 10^9 of them."""

import ctypes
import math
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from itertools import product
from pathlib import Path

import psutil
from dask.utils import parse_bytes

from bigloco.errors import BudgetError, InputError

MB = 10**6
#: The interpreter and libraries, with room to compile kernels.
OVERHEAD = 260 * MB
#: What each thread needs for the block or tile that it is working on.
PER_THREAD = 60 * MB

_CGROUPS, _OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def _limits() -> Iterator[int]:
    """Containers, Slurm and systemd may put their limit on any ancestor of our control group."""
    with suppress(KeyError, ValueError):  # Slurm may also watch a job with no control group.
        yield int(os.environ["SLURM_MEM_PER_NODE"]) << 20 or sys.maxsize
    lines = _OWN_CGROUPS.read_text().splitlines() if _OWN_CGROUPS.exists() else []
    for _, controllers, path in (line.split(":", 2) for line in lines):
        if controllers and "memory" not in controllers.split(","):
            continue
        group = Path(path.lstrip("/"))
        names = ["memory.limit_in_bytes"] if controllers else ["memory.max", "memory.high"]
        for folder, name in product([group, *group.parents], names):
            with suppress(OSError, ValueError):
                yield int((_CGROUPS / controllers / folder / name).read_text())


def is_in_memory(folder: str) -> bool:
    """Whether files in this folder take memory, as on tmpfs."""
    path = Path(os.path.realpath(folder))
    kinds = {Path(one.mountpoint): one.fstype for one in psutil.disk_partitions(all=True)}
    mount = next((one for one in (path, *path.parents) if one in kinds), None)
    return mount is not None and kinds[mount] in ("tmpfs", "ramfs")


def temporary_folder() -> str:
    """The system's temporary folder, or /var/tmp where that would take memory."""
    usual, larger = tempfile.gettempdir(), "/var/tmp"
    movable = "TMPDIR" not in os.environ and os.access(larger, os.W_OK)
    return larger if movable and is_in_memory(usual) and not is_in_memory(larger) else usual


def parse_budget(memory: int | str | None, scratch: str | None = None) -> int:
    """Bytes from text such as "4GB".

    The default is 80% of what is free or allowed, or half of that if `scratch` shares it.
    """
    if memory is None:
        share = 0.4 if scratch and is_in_memory(scratch) else 0.8
        return int(share * min([psutil.virtual_memory().available, *_limits()]))
    try:
        return parse_bytes(memory)
    except ValueError:
        raise InputError(f"--memory {memory!r} is not a size. Write it as 4GB or 500MB.") from None


def format_size(size: float) -> str:
    """A size that `--memory` accepts, rounded up."""
    if size < MB:
        return f"{math.ceil(size / 1000)}kB"
    return f"{math.ceil(size / MB)}MB" if size < 1e9 else f"{math.ceil(size / 1e8) / 10:g}GB"


def advised(needed: float) -> float:
    """A budget to name for a need. It has room for what only a later step of the job can count."""
    return 1.05 * needed + 10 * MB


def require(needed: float, budget: int, job: str) -> None:
    if needed > budget:
        raise BudgetError(
            f"{job} needs {format_size(needed)} of memory, but the budget is "
            f"{format_size(budget)}. Pass --memory {format_size(advised(needed))} or more."
        )


def release_freed_memory() -> None:
    """Hand freed pages back, which glibc would otherwise keep in each thread's arena."""
    with suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)
