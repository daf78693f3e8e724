"""Memory budgets. Sizes are in bytes, and 1GB is 10^9 of them."""

import ctypes
import math
from contextlib import suppress
from pathlib import Path

import psutil
from dask.utils import parse_bytes

from bigloco.errors import BudgetError, InputError

MB = 10**6
#: The interpreter and libraries, with room to compile kernels.
OVERHEAD = 260 * MB
#: What each thread needs for the block or tile that it is working on.
PER_THREAD = 60 * MB

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def parse_budget(memory: int | str | None) -> int:
    """Bytes from text such as "4GB"; by default 80% of what the machine or container allows."""
    if memory is None:
        allowed = psutil.virtual_memory().available
        for limit in _CONTAINER_LIMITS:
            with suppress(OSError, ValueError):
                allowed = min(allowed, int(Path(limit).read_text()))
        return int(0.8 * allowed)
    try:
        return parse_bytes(memory)
    except ValueError:
        raise InputError(f"--memory {memory!r} is not a size. Write it as 4GB or 500MB.") from None


def format_size(size: float) -> str:
    """A size that `--memory` accepts, rounded up."""
    if size < MB:
        return f"{math.ceil(size / 1000)}kB"
    return f"{math.ceil(size / MB)}MB" if size < 1e9 else f"{math.ceil(size / 1e8) / 10:g}GB"


def require(needed: float, budget: int, job: str) -> None:
    if needed > budget:
        raise BudgetError(
            f"{job} needs {format_size(needed)} of memory, but the budget is "
            f"{format_size(budget)}. Pass --memory {format_size(needed)} or more."
        )


def release_freed_memory() -> None:
    """Hand freed pages back, which glibc would otherwise keep in each thread's arena."""
    with suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)
