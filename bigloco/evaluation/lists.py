"""Lists that another tool made, read into scratch and judged as a method's are."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bigloco.configs.registry import METHODS
from bigloco.configs.splits import CONTENT_PROFILE, LENGTHS
from bigloco.errors import InputError
from bigloco.evaluation.held_out import Batch, is_among, pairs_of, spans_with
from bigloco.evaluation.judging import MAP, Rank
from bigloco.ingestion.sorting import Spool, Tally, group_by_row
from bigloco.kernels.block import Block
from bigloco.runtime import budget
from bigloco.runtime.executor import Runtime
from bigloco.scoring.metrics import CUTOFFS, DEPTH
from bigloco.store.ids import Ids
from bigloco.store.matrix import Fields, Matrix, MatrixWriter
from bigloco.store.store import Store
from bigloco.tables.reader import Reader
from bigloco.tables.schema import Schema
from bigloco.tables.source import Source, sources_of
from bigloco.tables.writer import unguarded

SCHEMA = Schema("--lists", ("user", "item"), ("rank", "score", "fold", "known"))
#: An entry's "data" orders it within its list, and its "revision" says which test it is for.
_FIELDS = ["indices", "data", "revision"]
#: Counts and offsets, while the rows are grouped by user.
_BYTES_PER_USER = 40


def _test_number(fold: Any, known: Any) -> Any:
    """One number for a fold, from 1, and a number of known purchases. Either is 0 if not given."""
    return fold * (max(LENGTHS) + 1) + known


@dataclass(frozen=True)
class Lists:
    #: Users × items, with a last column for all the items that the store lacks.
    matrix: Matrix
    #: Which of "fold" and "known" the table has.
    roles: frozenset[str]
    longest: int
    fold: int = 0
    eligible: np.ndarray | None = None

    def on(self, fold: int, eligible: np.ndarray | None) -> "Lists":
        mask = None if eligible is None else np.append(eligible, False)
        return replace(self, fold=fold if "fold" in self.roles else 0, eligible=mask)

    def open(self) -> Rank:
        return self._rank

    def _rank(self, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        items, listed = np.full((len(batch.users), DEPTH), -1, np.int32), []
        for start, stop, mine in spans_with(self.matrix, batch.users):
            block = self._entries(start, stop, batch.known).take(batch.users[mine] - start)
            listed.append(block.counts > 0)
            block = self._cleaned(block, batch.excluded.slice(mine.start, mine.stop))
            rows = block.row_of_entries()
            places = np.arange(len(rows)) - block.indptr[rows]
            kept = (places < DEPTH) & (block.indices < self.matrix.columns - 1)
            items[mine.start + rows[kept], places[kept]] = block.indices[kept]
        return items, np.concatenate(listed)

    def _entries(self, start: int, stop: int, known: int | None) -> Block:
        indptr, read = self.matrix.reader(start, stop)
        block = Block(indptr, read("indices"), read("data"))
        return block.keep(read("revision") == _test_number(self.fold, known or 0))

    def _cleaned(self, block: Block, excluded: Block) -> Block:
        """In order, without repeats or items that no method may list. Unknown items stay."""
        rows = block.row_of_entries()
        block = Block(block.indptr, block.indices[np.lexsort((block.values, rows))])
        pairs = pairs_of(rows, block.indices)
        keep = block.indices == self.matrix.columns - 1
        keep[np.unique(pairs, return_index=True)[1]] = True
        keep &= ~is_among(pairs, pairs_of(excluded.row_of_entries(), excluded.indices))
        return block.keep(keep if self.eligible is None else keep & self.eligible[block.indices])


def named_tables(lists: Any) -> dict[str, list[Source]]:
    """The tables of each tool, from a dict or from sources with names."""
    if isinstance(lists, Mapping):
        named = {str(name): sources_of(tables) for name, tables in lists.items()}
    else:
        named = {}
        for source in sources_of(lists):
            named.setdefault(source.name or "lists", []).append(source)
    if taken := [name for name in named if name in (*METHODS, CONTENT_PROFILE)]:
        raise InputError(f"--lists {taken[0]} has the name of a method. Give it another.")
    return named


def read_lists(
    named: dict[str, list[Source]], store: Store, reader: Reader, runtime: Runtime, history: bool
) -> dict[str, Lists]:
    """Holds the store's user and item ids. The rows may come in any order, and need not fit."""
    if not named:
        return {}
    stored = [store.stored_ids(kind) for kind in ("users", "items")]
    held = sum(ids.nbytes for ids in stored) + _BYTES_PER_USER * store.facts.users
    runtime = replace(runtime.local(), threads=1).narrowed(
        held, 2 * budget.PER_THREAD, "Reading --lists"
    )
    room = runtime.spare(held, 2 * budget.PER_THREAD) / 3
    users, items = (ids.load() for ids in stored)
    return {
        name: _read(f"--lists {name}", tables, users, items, reader, runtime, room, history)
        for name, tables in named.items()
    }


def _read(
    label: str,
    tables: list[Source],
    users: Ids,
    items: Ids,
    reader: Reader,
    runtime: Runtime,
    room: float,
    history: bool,
) -> Lists:
    spool, counts = Spool(runtime.new_folder(), lambda: room), Tally()
    roles: frozenset[str] | None = None
    matches = 0
    for batch in reader.read(tables, SCHEMA):
        if (roles := roles or frozenset(batch)) != frozenset(batch):
            raise InputError(f"The tables of {label} must all have the same columns.")
        if history != ("known" in roles):
            raise InputError(
                f"{label} needs a column `known`, with the number of purchases that each list "
                "was made from."
                if history
                else f"{label} has a column `known`, so it is for --split history."
            )
        entries = _entries(label, batch, users, items)
        matches += int((entries["indices"] < len(items)).sum())
        counts.add(entries["row"], len(users))
        spool.append(entries)
    if not matches or not roles:
        some = [ids.names(np.arange(min(len(ids), 3))) for ids in (users, items)]
        raise InputError(
            f"No row of {label} has both a user and an item of the store. Its users include "
            f"{some[0]}, and its items {some[1]}. Check the columns (--lists-columns)."
        )
    writer, longest = MatrixWriter(runtime.new_folder(), len(items) + 1, _FIELDS), 0
    lengths = counts.counts(len(users))
    for indptr, fields in group_by_row(spool.drain(), lengths, _FIELDS, room, runtime.new_folder()):
        writer.append(indptr, fields)
        lists = pairs_of(Block(indptr, fields["indices"]).row_of_entries(), fields["revision"])
        longest = max(longest, int(np.unique(lists, return_counts=True)[1].max(initial=0)))
    return Lists(writer.close(), roles, longest)


def _entries(label: str, batch: dict[str, Any], users: Ids, items: Ids) -> Fields:
    rows = users.find(unguarded(batch["user"], users))
    columns = items.find(unguarded(batch["item"], items))
    zeros = np.zeros(len(rows), np.float32)
    fold, known = batch.get("fold", zeros), batch.get("known", zeros)
    if "fold" in batch and len(bad := fold[(fold < 1) | (fold > 1e6) | (fold % 1 != 0)]):
        raise InputError(f"{label} has the fold {bad[0]:g}, but folds are numbered from 1.")
    if len(bad := known[~np.isin(known, LENGTHS)]):
        raise InputError(f"{label} has {bad[0]:g} as `known`, which must be one of {LENGTHS}.")
    entries = {
        "row": rows,
        "indices": np.where(columns < 0, np.int32(len(items)), columns),
        "data": batch["rank"] if "rank" in batch else -batch.get("score", zeros),
        "revision": _test_number(fold.astype(np.int32), known.astype(np.int32)),
    }
    return {name: values[rows >= 0] for name, values in entries.items()}


def check_folds_are_named(lists: Mapping[str, Lists], split: str, folds: int) -> None:
    for name, one in lists.items():
        if split in ("ratings", "items") and folds > 1 and "fold" not in one.roles:
            raise InputError(
                f"With --split {split}, one fold's training data is another's truth, so each fold "
                f"needs its own lists. Add a column `fold` to --lists {name}, "
                "or pass --run-folds 1."
            )


def fair_metric(lists: Mapping[str, Lists], candidates: int) -> str:
    """The deepest metric that every tool's lists are long enough for."""
    length = min((one.longest for one in lists.values()), default=DEPTH)
    if length >= min(DEPTH, candidates):
        return MAP
    return "ndcg@10" if length >= 10 else f"precision@{max(k for k in CUTOFFS if k <= length)}"
