"""Output as a folder of Parquet parts, which an interrupted job completes when run again."""

import hashlib
import json
import re
from collections import Counter
from dataclasses import fields, is_dataclass
from functools import partial
from typing import Any

from bigloco.errors import StorageError
from bigloco.runtime.executor import Runtime
from bigloco.runtime.location import Location
from bigloco.serving.job import Job
from bigloco.serving.setup import record_of
from bigloco.store.arrays import Array
from bigloco.store.snapshot import Snapshot
from bigloco.tables.writer import open_writer

_JOB, _SUCCESS = "_JOB", "_SUCCESS"
_OURS = re.compile(r"\.?(part-\d+\.parquet|_JOB|_SUCCESS)(\.partial-\w+)?")
_TASKS_PER_PART = 4


def _content(value: Any) -> Any:
    """What a job reads, by checksum rather than by place."""
    if isinstance(value, Array):
        return [value.shape, value.checksums]
    if isinstance(value, Snapshot):
        return value.generation
    if is_dataclass(value):
        return [_content(getattr(value, field.name)) for field in fields(value)]
    if isinstance(value, list | tuple | dict):
        return [_content(one) for one in (value.values() if isinstance(value, dict) else value)]
    return value if isinstance(value, int | float) else None


def write_parts(job: Job, folder: Location, runtime: Runtime, overwrite: bool) -> Counter[str]:
    ranges = job.ranges()
    stamp = hashlib.sha256(json.dumps([_content(job), ranges]).encode()).hexdigest()
    if folder.exists() and not (folder.is_folder() and all(map(_OURS.fullmatch, folder.names()))):
        raise StorageError(f"{folder} holds files that bigloco did not write. Name a new folder.")
    with folder.claim():
        names = folder.names()
        if _JOB not in names or stamp.encode() not in (folder / _JOB).read():
            if any(not name.startswith(".") for name in names) and not overwrite:
                raise StorageError(
                    f"{folder} holds output for another model, input or options, so it cannot be "
                    "resumed. Pass --overwrite to replace it, or name another folder."
                )
            # The marker goes first and the stamp last, so a kill here leaves nothing to trust.
            for name in sorted(names, key=lambda name: (name != _SUCCESS, name == _JOB)):
                (folder / name).remove()
            with (folder / _JOB).publish() as file:
                models = [record_of(part.model) for part in reversed(job.models)]
                file.write(json.dumps({"models": models, "job": stamp}, indent=2).encode() + b"\n")
        starts = range(0, max(len(ranges), 1), _TASKS_PER_PART)
        parts = {
            f"part-{n:05}.parquet": ranges[at : at + _TASKS_PER_PART] for n, at in enumerate(starts)
        }
        done = set(folder.names()) & set(parts)
        tasks = [
            partial(_write_part, job, folder / name, parts[name])
            for name in parts
            if name not in done
        ]
        counts = sum(runtime.run(tasks, "Scoring"), Counter[str]())
        (folder / _SUCCESS).write(b"")
    counts.update(parts=len(parts), resumed_parts=len(done))
    return counts


def _write_part(job: Job, file: Location, ranges: list[tuple[int, int]]) -> Counter[str]:
    total: Counter[str] = Counter()
    with open_writer(file, job.schema) as writer:
        for start, stop in ranges:
            lists, counts = job.score(start, stop)
            for table in job.tables(lists):
                writer.write(table)
            total += counts
    return total
