"""A scoring job: everything that a task needs to turn a range of users into rows of output."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise

import numpy as np
import pyarrow as pa

from bigloco.kernels.block import Block
from bigloco.kernels.text import Text
from bigloco.model.model import Inputs
from bigloco.model.storage import load_model
from bigloco.model.stored import StoredModel
from bigloco.runtime.shared import Memo
from bigloco.scoring.scorer import Ranking, Scorer, one_hot, source_labels
from bigloco.serving.users import UserSet, renumbered, rows_of, united
from bigloco.store.arrays import Array
from bigloco.store.ids import StoredIds
from bigloco.store.matrix import cut_rows
from bigloco.tables.cells import as_arrow

_ROWS_PER_TASK = 160_000
_MOST_USERS_PER_TASK = 16_384
_LIKES_PER_STEP = 1 << 18


@dataclass(frozen=True)
class JobModel:
    """One model's part in a job. The arrays translate the audience's numbers to the model's."""

    model: StoredModel
    eligible: Array
    item_numbers: Array
    #: For a warm model.
    user_numbers: Array | None = None
    item_names: StoredIds | None = None
    #: Whether the next model has eligible items that this has not, and so takes over short lists.
    lacks_items: bool = False


class _Loaded:
    def __init__(self, leg: JobModel) -> None:
        self.scorer = Scorer(load_model(leg.model), leg.eligible.read().view(bool))
        self.known = np.append(self.scorer.known_pages(), False)
        self.items = leg.model.items.load().text
        self.names = leg.item_names.load().text if leg.item_names else None
        self.item_numbers = leg.item_numbers.read()
        self.sources = Text.of(source_labels(leg.model.facts.method))


@dataclass(frozen=True)
class Job:
    audience: UserSet
    #: Each user goes to the first model that knows them, or else to the last.
    legs: list[JobModel]
    top: int
    memo: Memo = field(default_factory=Memo)

    @property
    def schema(self) -> pa.Schema:
        columns = {"user": pa.string(), "rank": pa.int32(), "item": pa.string()}
        columns |= {"score": pa.float32(), "source": pa.string()}
        return pa.schema(columns | ({"item_name": pa.string()} if self.legs[0].item_names else {}))

    def ranges(self) -> list[tuple[int, int]]:
        """The users of each task. They depend on the job alone, so a rerun cuts the same parts."""
        top = min(self.top, max(leg.model.facts.items for leg in self.legs))
        step = min(max(_ROWS_PER_TASK // top, 1), _MOST_USERS_PER_TASK)
        users = len(self.audience.users)
        return list(pairwise([*range(0, users, step), users]))

    def score(self, start: int, stop: int) -> tuple[pa.Table, Counter[str]]:
        """The output for these users, and counts of what happened."""
        audience, tables = self.audience, []
        counts: Counter[str] = Counter()
        waiting = (
            np.ones(stop - start, bool)
            if audience.chosen is None
            else audience.chosen.read(start, stop) > 0
        )
        if not waiting.any():
            return self.schema.empty_table(), counts
        users = audience.users.load(start, stop).text
        excluded = [rows_of(matrix, start, stop) for matrix in audience.excluded]
        for number, leg in enumerate(self.legs):
            loaded = self.memo.get(number, partial(_Loaded, leg))
            barred = united(
                [renumbered(block, loaded.item_numbers) for block in excluded], stop - start
            )
            for first, rows in self._inputs(leg, start, stop):
                mine = np.flatnonzero(waiting[first : first + rows.rows])
                rows = rows if len(mine) == rows.rows else rows.take(mine)
                if leg.user_numbers is None:
                    likes, rows = len(rows.indices), self._in_model_pages(rows)
                    counts["unknown_pages"] += likes - int(
                        loaded.known.take(rows.indices, mode="clip").sum()
                    )
                if leg is not self.legs[-1]:
                    known = np.flatnonzero(loaded.scorer.known(Inputs.of(user=rows)))
                    mine, rows = mine[known], rows.take(known)
                mine += first
                ranking = loaded.scorer.top(
                    Inputs.of(**{leg.model.facts.inputs[0]: rows}), self.top, barred.take(mine)
                )
                if leg.lacks_items:
                    full = (ranking.items >= 0).sum(axis=1) == self.top
                    mine, ranking = mine[full], Ranking(*(part[full] for part in ranking))
                waiting[mine] = False
                counts[f"by {leg.model.facts.method}"] += int(ranking.known.sum())
                counts["by popularity"] += int((~ranking.known).sum())
                tables.append(self._table(loaded, users.take(mine), ranking))
        table = pa.concat_tables(tables)
        counts["rows"] = len(table)
        return table, counts

    def _inputs(self, leg: JobModel, start: int, stop: int) -> Iterator[tuple[int, Block]]:
        """What the model reads for these users, as (offset from `start`, small block)."""
        if leg.user_numbers is not None:
            yield 0, one_hot(leg.user_numbers.read(start, stop))
            return
        likes = self.audience.likes
        inner = (
            [first for first, _ in likes.spans(start, min(stop, likes.rows))[1:]] if likes else []
        )
        for low, high in pairwise([start, *inner, stop]):
            block = rows_of(likes, low, high)
            for first, last in pairwise(cut_rows(block.indptr, _LIKES_PER_STEP).tolist()):
                yield low - start + first, block.slice(first, last)

    def _in_model_pages(self, rows: Block) -> Block:
        numbers = self.audience.page_numbers
        return rows if numbers is None else renumbered(rows, self.memo.get("pages", numbers.read))

    def _table(self, loaded: _Loaded, users: Text, ranking: Ranking) -> pa.Table:
        rows, places = np.nonzero(ranking.items >= 0)
        items = ranking.items[rows, places]
        columns = [
            users.take(rows).to_arrow(),
            as_arrow((places + 1).astype(np.int32)),
            loaded.items.take(items).to_arrow(),
            as_arrow(ranking.scores[rows, places]),
            loaded.sources.take(ranking.drew_on[rows]).to_arrow(),
        ]
        columns += [loaded.names.take(items).to_arrow()] if loaded.names else []
        return pa.Table.from_arrays(columns, self.schema.names).cast(self.schema)
