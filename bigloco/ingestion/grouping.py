"""Groups a scoring job's tables by user, with the tasks that build a store."""

from collections.abc import Mapping
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from bigloco.ingestion.changes import Merge, group_runs, new_pairs, pair_bytes
from bigloco.ingestion.exchange import Exchange
from bigloco.ingestion.numbering import Numbering, number_ids
from bigloco.ingestion.ranking import Routed
from bigloco.ingestion.repeats import fields_for
from bigloco.ingestion.runs import Run, read_runs
from bigloco.ingestion.workers import Workers
from bigloco.ingestion.writing import Axis, write_ids, write_side
from bigloco.runtime.executor import Runtime
from bigloco.store.ids import Ids, StoredIds
from bigloco.store.matrix import Matrix
from bigloco.tables.likes import Inputs

_NONE = np.empty(0, np.int64)


class Grouped(NamedTuple):
    """Arrays in the job's scratch folder. Ids are in the order of their hashes."""

    users: StoredIds
    #: Under the name of each of the inputs: the ids of its pages or items, in their id spaces;
    #: and a row for each user, with repeats merged as in a store, or None if there is no pair.
    columns: dict[str, StoredIds]
    matrices: dict[str, Matrix | None]


def group_by_user(runtime: Runtime, inputs: Mapping[str, Inputs], reserved: int = 0) -> Grouped:
    """Read tables of likes, purchases or ratings. Ratings among purchases count as purchases.

    Needs `workers.LEAST_MEMORY` beside the overhead and the `reserved` bytes that the caller holds.
    """
    workers = Workers.of(runtime, reserved)
    runs = {name: read_runs(workers, [one]) for name, one in inputs.items()}
    every = [run for some in runs.values() for run in some]
    each = pair_bytes(fields_for(run.fields(run.table.relations[-1]) for run in every))
    step = workers.rows_per_task(sum(run.size for run in every), each)
    users = number_ids(workers, "users", [run.ids["users"] for run in every], None, step)
    workers = workers.with_room(users.most_pairs * each, "Sorting the pairs of the busiest user")
    grouped = Grouped(_saved(workers, users), {}, {})
    for name, some in runs.items():
        grouped.columns[name], grouped.matrices[name] = (
            _group(workers, some, users, step) if some else (Ids().save(runtime.new_folder()), None)
        )
    workers.exchange.discard(users.codes)
    return grouped


def _saved(workers: Workers, numbering: Numbering) -> StoredIds:
    axis = Axis.of(numbering.cuts, _NONE, workers.exchange)
    return write_ids(workers, workers.runtime.new_folder(), numbering, axis)


def _group(
    workers: Workers, runs: list[Run], users: Numbering, step: int
) -> tuple[StoredIds, Matrix | None]:
    kind, rated = runs[0].table.kinds[1], all(run.table.kind == "ratings" for run in runs)
    relation = "ratings" if rated else runs[0].table.relations[0]
    columns = number_ids(workers, kind, [run.ids[kind] for run in runs], None, step)
    ids, fields = (
        _saved(workers, columns),
        fields_for(run.fields(relation) for run in runs if run.size),
    )
    grouped = group_runs(workers, runs, {"users": users, kind: columns}, "users")
    tasks = []
    for section, (first, last) in enumerate(pairwise(users.cuts.tolist())):
        merge = Merge(first, last, fields, new_pairs(grouped, relation, section), latest_wins=rated)
        tasks.append(partial(_merged, merge, section, len(users.cuts), workers.exchange))
    changes = workers.run(tasks, f"Sorting {relation}")
    workers.exchange.discard([*columns.codes, *(one.packet for one in grouped.values())])
    rows, things = (Axis.of(one.cuts, _NONE, workers.exchange) for one in (users, columns))
    location = workers.runtime.new_folder() / f"{relation}/by_user"
    side = write_side(workers, location, fields, (rows, things), changes)
    return ids, side.matrix if side else None


def _merged(merge: Merge, section: int, cuts: int, exchange: Exchange) -> Routed:
    found = merge.outcome(_NONE).changes
    bounds = np.where(np.arange(cuts) > section, len(found["key"]), 0)
    return Routed(exchange.put_sections(found, bounds), np.diff(bounds))
