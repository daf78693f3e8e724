"""A job of lists: everything that a task needs to turn a range of users into rows of output."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from bigloco.ingestion.pairs import inverse
from bigloco.kernels.block import Block
from bigloco.kernels.text import Text
from bigloco.model.model import Inputs
from bigloco.model.storage import load_model
from bigloco.model.stored import StoredModel
from bigloco.runtime.executor import Runtime
from bigloco.runtime.shared import Memo
from bigloco.scoring.groups import Groups
from bigloco.scoring.scorer import Ranking, Scorer, source_labels
from bigloco.scoring.terms import one_hot
from bigloco.scoring.variety import score_spread, variety_scale
from bigloco.serving.items import JobItems
from bigloco.serving.numbering import renumbered, united
from bigloco.serving.output import Column, Picked, as_tables, list_rows
from bigloco.serving.users import Batch, UserSet
from bigloco.store.arrays import Array, write_array
from bigloco.store.ids import Ids, StoredIds
from bigloco.store.matrix import Matrix

_ROWS_PER_TASK = 160_000
_MOST_USERS_PER_TASK = 16_384
_ID_BYTES_PER_TASK = 2 << 20


def user_ranges(users: UserSet, top: int) -> list[tuple[int, int]]:
    """The users of each task. They depend on the job alone, so a rerun cuts the same parts."""
    by_ids = int(_ID_BYTES_PER_TASK // max(users.id_bytes, 1))
    step = max(min(_ROWS_PER_TASK // max(top, 1), _MOST_USERS_PER_TASK, by_ids), 1)
    return list(pairwise([*range(0, len(users), step), len(users)]))


def inputs_of(batch: Batch, warm_numbers: np.ndarray | None) -> Inputs:
    """What the job's main model reads or, given the users' numbers in it, a warm model."""
    if warm_numbers is not None:
        return Inputs.of(user=one_hot(warm_numbers))
    return Inputs.of(likes=batch.likes, purchases=batch.purchases)


class Lists(NamedTuple):
    """Rows of output as numbers, which stay small whatever the length of ids and names."""

    #: The ids of a task's users, and each row's place among them.
    user_ids: Text
    users: np.ndarray
    ranks: np.ndarray
    items: np.ndarray
    scores: np.ndarray
    #: A place in the job's `sources`.
    sources: np.ndarray


@dataclass(frozen=True)
class JobModel:
    """One model's part in a job."""

    model: StoredModel
    #: The job's number for each of its items.
    items: Array
    #: Whether a later model has eligible items that this has not, and so takes over short lists.
    lacks_items: bool


@dataclass(frozen=True)
class Job:
    users: UserSet
    #: Each user goes to the first model that knows them, or else to the last.
    models: list[JobModel]
    item_ids: StoredIds
    eligible: Array
    #: The distinct names, and each item's place among them.
    names: tuple[StoredIds, Array] | None
    groups: Matrix | None
    most_per_group: int
    variety: float
    top: int
    memo: Memo = field(default_factory=Memo)

    @staticmethod
    def of(
        runtime: Runtime,
        users: UserSet,
        models: list[StoredModel],
        items: JobItems,
        top: int,
        most_per_group: int | None,
        variety: float,
    ) -> "Job":
        folder, eligible, names = runtime.new_folder, items.eligible, items.names
        return Job(
            users,
            [
                JobModel(
                    model,
                    write_array(folder(), mine),
                    model is not models[-1] and bool(eligible[mine].sum() < eligible.sum()),
                )
                for model, mine in zip(models, items.numbers, strict=True)
            ],
            items.ids.save(folder()),
            write_array(folder(), eligible.view(np.uint8)),
            names and (Ids(names.text).save(folder()), write_array(folder(), names.numbers)),
            items.groups,
            int(min(most_per_group or top, top, len(eligible))),
            float(variety),
            int(min(top, len(eligible))),
        )

    @property
    def schema(self) -> pa.Schema:
        columns = {"user": pa.string(), "rank": pa.int32(), "item": pa.string()}
        columns |= {"score": pa.float32(), "source": pa.string()}
        return pa.schema(columns | ({"item_name": pa.string()} if self.names else {}))

    @property
    def sources(self) -> list[str]:
        labels = (source_labels(one.model.facts.method) for one in self.models)
        return list(dict.fromkeys(label for some in labels for label in some))

    def ranges(self) -> list[tuple[int, int]]:
        return user_ranges(self.users, self.top)

    def score(self, start: int, stop: int) -> tuple[Lists | None, Counter[str]]:
        """The lists of these users, if any is chosen, and counts of what happened."""
        counts: Counter[str] = Counter()
        pieces, warm = [], self.users.warm_numbers(start, stop)
        for batch in self.users.batches(start, stop, self.memo):
            waiting = np.arange(len(batch.users))
            for at, part in enumerate(self.models):
                loaded = self.memo.get(at, partial(_Loaded, self, part))
                rows = inputs_of(batch, warm[at][batch.users - start] if at in warm else None)
                served, ranking = loaded.rank(rows, batch.barred, waiting)
                waiting = np.setdiff1d(waiting, served, assume_unique=True)
                sources = loaded.sources[ranking.drew_on]
                for name, count in zip(self.sources, np.bincount(sources).tolist(), strict=False):
                    counts[f"by {name}"] += count
                lists, ranks, items, scores = list_rows(ranking.items, ranking.scores)
                users = (batch.users[served] - start).astype(np.int32)
                pieces.append((users[lists], ranks, loaded.items[items], scores, sources[lists]))
                counts["rows"] += len(lists)
            # The last model is the only one that reads likes.
            unweighted = ~loaded.known.take(batch.likes.indices, mode="clip")
            counts["unknown_pages"] += batch.dropped_likes + int(unweighted.sum())
            counts["unknown_items"] += batch.dropped_purchases
        if not pieces:
            return None, counts
        columns = map(np.concatenate, zip(*pieces, strict=True))
        return Lists(self.users.load_ids(start, stop), *columns), counts

    def tables(self, lists: Lists | None) -> Iterator[pa.Table]:
        if lists is None:
            return
        columns: list[Column] = [
            Picked(lists.user_ids, lists.users),
            lists.ranks,
            Picked(self.memo.get("items", self.item_ids.load).text, lists.items),
            lists.scores,
            Picked(Text.of(self.sources), lists.sources.astype(np.int32)),
        ]
        if self.names:
            numbers = self.memo.get("name numbers", self.names[1].read)
            columns.append(
                Picked(self.memo.get("names", self.names[0].load).text, numbers[lists.items])
            )
        yield from as_tables(self.schema, columns)


class _Loaded:
    """One of a job's models in a process's memory."""

    def __init__(self, job: Job, part: JobModel) -> None:
        model = load_model(part.model)
        self.top, self.most, self.lacks_items = job.top, job.most_per_group, part.lacks_items
        self.is_last = part is job.models[-1]
        self.items = part.items.read()
        self.own_numbers = None if len(job.models) == 1 else inverse(self.items, len(job.eligible))
        eligible = job.eligible.read().view(bool)[self.items]
        scale = variety_scale(score_spread(model), job.variety) if job.variety else None
        self.scorer = Scorer(model, eligible, scale)
        self.known = np.append(self.scorer.known_pages(), False)
        labels = source_labels(part.model.facts.method)
        self.sources = np.array([job.sources.index(label) for label in labels], np.uint8)
        self.groups = job.groups and Groups(
            job.groups.load().take(self.items), model.order, self.scorer.eligible
        )

    def rank(self, rows: Inputs, barred: Block, users: np.ndarray) -> tuple[np.ndarray, Ranking]:
        """Those of `users` that this model serves, and their lists."""
        if not self.is_last:
            users = users[self.scorer.known(rows)[users]]
        if len(users) < rows.rows:
            rows, barred = rows.take(users), barred.take(users)
        if self.own_numbers is not None:
            barred = united([renumbered(barred, self.own_numbers)], barred.rows)
        if self.groups:
            ranking = self.groups.top(self.scorer, rows, self.top, barred, self.most)
        else:
            ranking = self.scorer.top(rows, self.top, barred)
        if not self.lacks_items:
            return users, ranking
        full = (ranking.items >= 0).sum(axis=1) == self.top
        return users[full], Ranking(*(column[full] for column in ranking))
