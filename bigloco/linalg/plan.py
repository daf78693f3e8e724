"""Decides what stays in memory, and how wide a task's slab is, before any work starts."""

import math
import shutil
from dataclasses import asdict, dataclass, replace
from typing import Any

from bigloco.errors import BudgetError
from bigloco.linalg.panel import WIDTHS, slab_widths
from bigloco.runtime import budget
from bigloco.runtime.executor import Runtime

_TILE_VALUES = 1 << 20
#: A thread does about this share of its work when the panels are in scratch. So it pays to give
#: up some of many threads, if that makes room for the panels.
_SCRATCH_SPEED, _FEW_THREADS = 0.6, 4


@dataclass(frozen=True)
class Needs:
    """What a method asks for."""

    #: The rows of all the panels that exist at once, and their columns.
    panel_rows: int = 0
    columns: int = 0
    #: The rows of the slabs that one task holds, what it reads and what it writes together.
    task_rows: int = 0
    #: Bytes of sparse data that are read more than once, and so are worth keeping.
    data: int = 0
    #: Bytes that are held throughout, whatever the plan.
    held: int = 0
    passes: int = 1
    note: str = ""
    #: Bytes that each thread holds, whatever the plan.
    per_thread: int = 0


@dataclass(frozen=True)
class Plan:
    panels_in_memory: bool
    slab_width: int
    tile_rows: int
    threads: int
    #: Into how many ranges of rows a slab's product is cut, so that every thread has work.
    row_ranges: int
    cache_bytes: int
    data_kept: bool
    memory_bytes: int
    budget_bytes: int
    scratch_bytes: int
    most_passes: int
    note: str

    def describe(self) -> dict[str, Any]:
        return asdict(self)


def make_plan(needs: Needs, runtime: Runtime, job: str) -> Plan:
    """Prefer everything in memory, then the widest slab that fits; refuse if none does.

    Threads that the budget cannot hold are given up.
    """

    def spare(shared: float, per_thread: float = 0) -> int:
        return runtime.spare(needs.held + shared, needs.per_thread + per_thread)

    def ranges(width: int) -> int:
        slabs = max(len(slab_widths(needs.columns, width)), 1)
        return 1 if slabs >= 4 * runtime.slots else runtime.slots // math.gcd(slabs, runtime.slots)

    def panel_bytes(width: int, copies: int) -> int:
        # Where threads share a slab, all but the first add to a slab of their own.
        widths = slab_widths(needs.columns, width)
        extra = min(runtime.slots - 1, (copies - 1) * len(widths))
        return 4 * (needs.panel_rows * sum(widths) + extra * width * needs.task_rows // 2)

    if not runtime.cluster:
        room = replace(runtime, threads=0).spare(needs.held)
        each = budget.PER_THREAD + needs.per_thread
        with_panels = (room - panel_bytes(WIDTHS[0], 1)) // each
        if with_panels >= max(_SCRATCH_SPEED * min(room // each, runtime.threads), _FEW_THREADS):
            runtime = replace(runtime, threads=min(with_panels, runtime.threads))
    in_memory = not runtime.cluster and spare(panel_bytes(WIDTHS[0], 1)) >= 0
    if in_memory:
        width = WIDTHS[0]
        cuts = max(n for n in range(1, ranges(width) + 1) if spare(panel_bytes(width, n)) >= 0)
        shared, each = panel_bytes(width, cuts), 0
    else:
        width = next((w for w in WIDTHS if spare(0, 4 * w * needs.task_rows) >= 0), WIDTHS[-1])
        shared, each = 0, 4 * width * needs.task_rows
        cuts = ranges(width) if len(slab_widths(needs.columns, width)) < 2 * runtime.slots else 1
        runtime = runtime.narrowed(needs.held, needs.per_thread + each, job)
        if runtime.cluster:  # The panels stay with the workers if each has room for its share.
            own = runtime.cluster.share_of(panel_bytes(width, cuts) * 3 // 2)
            in_memory = spare(own, each) >= 0
            shared = own * in_memory
    left = max(spare(shared, each), 0)
    cache = min(left, needs.data)
    scratch = 0 if in_memory else panel_bytes(width, cuts) * 3 // 2
    if not runtime.scratch.remote and scratch > (free := shutil.disk_usage(runtime.scratch).free):
        raise BudgetError(
            f"{job} needs {budget.format_size(scratch)} of scratch space, but only "
            f"{budget.format_size(free)} is free in {runtime.scratch.parent}. "
            "Pass --scratch with a larger disk."
        )
    return Plan(
        panels_in_memory=in_memory,
        slab_width=width,
        tile_rows=max(_TILE_VALUES >> max(needs.columns - 1, 63).bit_length(), 1024),
        threads=runtime.threads,
        row_ranges=cuts,
        cache_bytes=cache,
        data_kept=cache == needs.data,
        memory_bytes=runtime.task_memory - left + cache,
        budget_bytes=runtime.task_memory,
        scratch_bytes=scratch,
        most_passes=needs.passes,
        note=needs.note,
    )
