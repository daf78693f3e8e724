"""Who is to be scored: their ids, likes and exclusions, as stored arrays that any task can read."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from bigloco.errors import InputError
from bigloco.ingestion.building import stored_entries
from bigloco.ingestion.id_budget import IdBudget
from bigloco.ingestion.pairs import Pairs, entries, known_only, page_sources
from bigloco.kernels.block import Block, offsets_of
from bigloco.kernels.text import Text
from bigloco.model.stored import StoredModel
from bigloco.runtime import budget
from bigloco.runtime.executor import Runtime
from bigloco.runtime.progress import log
from bigloco.store.arrays import Array, write_array
from bigloco.store.ids import Ids, StoredIds
from bigloco.store.matrix import Matrix, MatrixWriter
from bigloco.store.store import FRIENDS, Store
from bigloco.tables.reader import Batch, Reader
from bigloco.tables.schema import Schema
from bigloco.tables.writer import unguarded

_STEP = 1 << 19


@dataclass(frozen=True)
class UserSet:
    users: StoredIds
    #: The ids that the columns of `excluded` stand for.
    items: StoredIds
    likes: Matrix | None = None
    #: For each column of `likes`, the model's page or -1; None if they are the model's already.
    page_numbers: Array | None = None
    excluded: list[Matrix] = field(default_factory=list)
    #: 1 for each user to score; None for all.
    chosen: Array | None = None
    size: int = 0
    #: Likes that were dropped on reading, because the model lacks their page.
    dropped: int = 0


def rows_of(matrix: Matrix | None, start: int, stop: int) -> Block:
    """Rows of a matrix, which is taken to be empty past its end."""
    have = min(max(matrix.rows if matrix else 0, start), stop)
    parts = [matrix.load(start, have)] if matrix and have > start else []
    return Block.stack(parts + [Block.empty(stop - have)] * (stop > have))


def renumbered(block: Block, numbers: np.ndarray) -> Block:
    """The block with each column c as numbers[c], less the entries for which that is -1."""
    moved = block._replace(indices=numbers[block.indices])
    return moved if moved.indices.min(initial=0) >= 0 else moved.keep(moved.indices >= 0)


def united(blocks: list[Block], rows: int) -> Block:
    """The union of blocks' entries, with each row's columns in order."""
    pairs = [block.row_of_entries().astype(np.int64) << 32 | block.indices for block in blocks]
    ordered = np.sort(np.concatenate([np.empty(0, np.int64), *pairs]))
    return Block(offsets_of(np.bincount(ordered >> 32, minlength=rows)), ordered.astype(np.int32))


def translate(ids: StoredIds, into: Ids, spaces: dict[int, int] | None = None) -> np.ndarray:
    """The number in `into` of each stored id, or -1. `spaces` maps their id spaces to its."""
    numbers = np.full(len(ids), -1, np.int32)
    for start in range(0, len(ids), _STEP):
        some = ids.load(start, min(start + _STEP, len(ids)))
        for theirs, ours in ({0: 0} if spaces is None else spaces).items():
            which = np.flatnonzero(some.spaces == theirs)
            numbers[start + which] = into.find(some.text.take(which), ours)
    return numbers


def load_inputs(model: StoredModel, runtime: Runtime) -> Ids:
    ids = model.input_ids
    budget.require(
        budget.OVERHEAD + 2 * budget.PER_THREAD + ids.nbytes,
        runtime.memory,
        "Holding the model's ids",
    )
    return ids.load()


def page_batches(
    reader: Reader, model: StoredModel, known: Ids, pages: Any, friends: Any
) -> Iterator[tuple[Batch, Text, np.ndarray]]:
    """Batches of likes, each with its pages' ids and their numbers in the model or -1."""
    found = False
    sample: list[str] = []
    for source, schema, space in page_sources(
        pages, friends, list(model.facts.sources), may_add=False
    ):
        for batch in reader.read(source, schema):
            ids = batch[schema.required[1]]
            numbers = known.find(ids, space)
            found = found or numbers.max(initial=-1) >= 0
            sample = sample or ids.take(np.arange(min(ids.size, 3))).to_list()
            yield batch, ids, numbers
    if sample and not found and len(known):
        raise _no_page_known(sample, known)


def _no_page_known(sample: list[str], known: Ids) -> InputError:
    return InputError(
        f"The model knows none of these users' pages, so the ids are surely wrong. They include "
        f"{sample}; the model's include {known.names(np.arange(min(len(known), 3)))}. "
        "Check the page column (--pages-columns) and the model."
    )


def _matched_sources(theirs: list[str], ours: list[str]) -> dict[int, int]:
    """A store's sources among a model's: by name, then by order where either was given none."""
    names = {name: name for name in theirs if name in ours}
    left = [name for name in theirs if name not in names and name != FRIENDS]
    free = [name for name in ours if name not in names and (name != FRIENDS or len(ours) == 1)]
    for pair in zip(left, free, strict=False):
        if len(left) == len(free) and any(re.fullmatch(r"pages\d*", name) for name in pair):
            names[pair[0]] = pair[1]
    if not names or (set(left) - set(names) and set(free) - set(names.values())):
        raise InputError(
            f"The store's sources of pages are {', '.join(theirs)}, and the model's are "
            f"{', '.join(ours)}. Ingest with the model's names, as in --pages {ours[0]}=FILE."
        )
    return {theirs.index(name): ours.index(other) for name, other in names.items()}


def store_pages(store: Store, known: Ids, sources: list[str]) -> np.ndarray:
    """For each of a store's pages, its number among a model's, or -1."""
    ids = store.stored_ids("pages")
    numbers = translate(ids, known, _matched_sources(store.facts.sources, sources))
    if len(known) and numbers.max(initial=-1) < 0:
        raise _no_page_known(ids.load(0, min(len(ids), 3)).text.to_list(), known)
    return numbers


def _spill(pairs: Pairs, users: int, columns: int) -> Matrix:
    fields = [name for name in pairs.fields if name in ("indices", "data")]
    writer = MatrixWriter(pairs.runtime.new_folder(), columns, fields)
    for indptr, values in pairs.by_user(users, columns):
        writer.append(indptr, values)
    return writer.close()


def from_tables(
    runtime: Runtime, reader: Reader, model: StoredModel, pages: Any, friends: Any
) -> UserSet:
    """The users in tables of likes, whose rows may come in any order."""
    if model.facts.is_warm:
        raise InputError(
            f"A {model.facts.method} model scores the users that it was fitted on and reads no "
            "pages. Pass --store instead."
        )
    known, users, dropped = load_inputs(model, runtime), Ids(), 0
    room = IdBudget(runtime, [users], model.input_ids.nbytes + 8 * len(known))
    pairs, reader.reserve = Pairs(runtime, room), room.hold
    for batch, _, numbers in page_batches(reader, model, known, pages, friends):
        dropped += int((numbers < 0).sum()) * (len(known) > 0)
        pairs.add(entries(batch, room.number(users, batch["user"]), numbers))
    room.check()
    if "data" not in pairs.names and "likes" in model.facts.valued:
        log.warning(
            "The model was fitted on likes with values, but these have none: each counts as 1."
        )
    likes = _spill(pairs, len(users), len(known))
    stored = (users.save(runtime.new_folder()), Ids().save(runtime.new_folder()))
    return UserSet(*stored, likes, size=len(users), dropped=dropped)


def from_store(
    runtime: Runtime, reader: Reader, model: StoredModel, store: Store, users: Any
) -> UserSet:
    """A store's "cold" users, "all" of them, or those in a table."""
    bought = [store.relation("purchases").by_user] if store.has("purchases") else []
    audience = UserSet(
        store.stored_ids("users"),
        store.stored_ids("items"),
        excluded=bought,
        size=store.facts.users,
    )
    if not model.facts.is_warm and store.has("likes") and len(model.input_ids):
        numbers = store_pages(store, load_inputs(model, runtime), model.facts.sources)
        page_numbers = write_array(runtime.new_folder(), numbers)
        audience = replace(
            audience, likes=store.relation("likes").by_user, page_numbers=page_numbers
        )
    if isinstance(users, str) and users in ("cold", "all"):
        chosen = (
            bought[0].counts() == 0 if bought and users == "cold" else np.ones(audience.size, bool)
        )
    else:
        ids = audience.users.load()
        listed = [
            ids.add(unguarded(batch["user"], ids))
            for batch in reader.read(users, Schema("--users", ("user",)))
        ]
        chosen = np.zeros(len(ids), bool)
        chosen[np.concatenate([np.empty(0, np.int32), *listed])] = True
        if strangers := len(ids) - audience.size:
            if not chosen[: audience.size].any():
                raise InputError("None of the users in --users is in the store. Check their ids.")
            log.warning(f"{strangers:,} listed users are not in the store, and get popular items.")
            audience = replace(audience, users=ids.save(runtime.new_folder()))
    return replace(
        audience,
        chosen=write_array(runtime.new_folder(), chosen.view(np.uint8)),
        size=int(chosen.sum()),
    )


def without_purchases(audience: UserSet, runtime: Runtime, warm: StoredModel) -> UserSet:
    """Bar what a warm model saw these users buy."""
    users, items = audience.users.load(), audience.items.load()
    rows = translate(warm.input_ids, users)
    columns = items.add(warm.items.load().text)
    pairs = Pairs(runtime, IdBudget(runtime, [users, items]))
    for batch in stored_entries(warm.bought):
        pairs.add(known_only({"row": rows[batch["row"]], "indices": columns[batch["indices"]]}))
    return _barring(audience, pairs, items)


def _barring(audience: UserSet, pairs: Pairs, items: Ids) -> UserSet:
    excluded = [*audience.excluded, _spill(pairs, len(audience.users), len(items))]
    return replace(audience, items=items.save(pairs.runtime.new_folder()), excluded=excluded)


def with_exclusions(
    audience: UserSet, runtime: Runtime, reader: Reader, table: Any, known: Ids
) -> UserSet:
    """Bar the pairs in a table. `known` holds the items of the job's models."""
    users, items = audience.users.load(), audience.items.load()
    room = IdBudget(runtime, [users, items])
    pairs, reader.reserve = Pairs(runtime, room), room.hold
    rows = matches = 0
    for batch in reader.read(table, Schema("--exclude", ("user", "item"))):
        numbers = users.find(unguarded(batch["user"], users))
        listed = unguarded(batch["item"], known)
        pairs.add(entries(batch, numbers, room.number(items, listed)))
        rows += len(numbers)
        matches += int(((numbers | known.find(listed)) >= 0).sum())
    room.check()
    if rows and not matches:
        log.warning("No row of --exclude has both a user being scored and an item of the model.")
    return _barring(audience, pairs, items)
