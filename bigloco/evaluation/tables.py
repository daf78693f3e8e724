"""The tables that `evaluate` writes: each user's results, and the data of each fold."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from bigloco.evaluation.judging import Tallies
from bigloco.evaluation.splits import Fold, likes_of
from bigloco.kernels.block import Block
from bigloco.runtime import budget
from bigloco.runtime.location import Location
from bigloco.scoring.metrics import METRICS
from bigloco.serving.numbering import joined
from bigloco.store.ids import Ids, StoredIds
from bigloco.store.matrix import Matrix, cut_rows
from bigloco.store.store import Store
from bigloco.tables.writer import open_writer

_IDS_AT_ONCE, _ROWS_AT_ONCE = 1 << 16, 1 << 16


def ids_of(stored: StoredIds, numbers: np.ndarray) -> Ids:
    """The ids with these distinct, ascending numbers, without loading all the others."""
    found = [Ids()]
    for some in np.split(numbers, np.flatnonzero(np.diff(numbers // _IDS_AT_ONCE)) + 1):
        if len(some):
            found.append(stored.load(int(some[0]), int(some[-1]) + 1).take(some - some[0]))
    return Ids(joined([ids.text for ids in found]), np.concatenate([ids.spaces for ids in found]))


def per_user_schema(history: bool) -> pa.Schema:
    counts = ["fold", *["known"] * history, "likes", "true_items"]
    return pa.schema(
        {"user": pa.string(), "method": pa.string()}
        | dict.fromkeys(counts, pa.int32())
        | dict.fromkeys(METRICS, pa.float64())
    )


def per_user_tables(store: Store, method: str, fold: int, tallies: Tallies) -> Iterator[pa.Table]:
    """One method's results on one fold. Each batch leaves scratch once it is read."""
    for known, tally in tallies.items():
        schema = per_user_schema(known is not None)
        for _, stored in sorted(tally.rows, key=lambda pair: pair[0]):
            numbers, *columns = stored.read().T
            stored.location.remove()
            users = ids_of(store.stored_ids("users"), numbers.astype(np.int64)).text.to_arrow()
            same = [method, fold] if known is None else [method, fold, known]
            constants = [pa.repeat(value, len(users)) for value in same]
            yield pa.table([users, *constants, *columns], schema.names).cast(schema)


def write_fold(fold: Fold, folder: Location) -> None:
    """All that a method may see in a fold, and whom it must score. The truth is not written."""
    data, store, held_out = fold.training, fold.training.store, fold.held_out
    kinds = ["items", *["pages"] * store.has("likes")]
    held = sum(store.stored_ids(kind).nbytes for kind in kinds) + 4 * store.facts.users
    data.runtime.local().narrowed(held, budget.PER_THREAD, "Writing the split")
    users, items = store.stored_ids("users"), store.stored_ids("items").load()

    def pairs(numbers: np.ndarray, block: Block, role: str, ids: Ids) -> dict[str, pa.Array]:
        filled = np.flatnonzero(block.counts)
        owners = ids_of(users, numbers[filled]).text.take(block.take(filled).row_of_entries())
        return {"user": owners.to_arrow(), role: ids.text.take(block.indices).to_arrow()}

    def entries(matrix: Matrix, role: str, ids: Ids, value: str) -> Iterator[dict[str, pa.Array]]:
        for numbers, block in _pieces(matrix, data.allowed if role == "item" else None):
            columns = pairs(numbers, block, role, ids)
            if role == "page":
                columns["source"] = pa.array(store.facts.sources).take(ids.spaces[block.indices])
            yield columns | ({value: pa.array(block.values)} if matrix.valued else {})

    def known_purchases() -> Iterator[dict[str, pa.Array]]:
        for number in range(len(held_out)):
            for batch in held_out.batches(number):
                columns = pairs(batch.users, batch.inputs.purchases, "item", items)
                yield columns | {"known": pa.repeat(batch.known, len(columns["item"]))}

    if likes := likes_of(data):
        _write(
            folder / "likes.parquet",
            entries(likes, "page", store.stored_ids("pages").load(), "value"),
        )
    _write(folder / "purchases.parquet", entries(data.purchases.by_user, "item", items, "value"))
    if fold.ratings:
        ratings = data.relation("ratings").by_user
        _write(folder / "ratings.parquet", entries(ratings, "item", items, "rating"))
    if held_out.known:
        _write(folder / "known_purchases.parquet", known_purchases())
    if fold.new_items is not None:
        new = items.text.take(np.flatnonzero(fold.new_items))
        _write(folder / "new_items.parquet", iter([{"item": new.to_arrow()}]))
    tested = (ids_of(users, held_out.users_of(number)) for number in range(len(held_out)))
    _write(folder / "test_users.parquet", ({"user": ids.text.to_arrow()} for ids in tested))


def _pieces(matrix: Matrix, allowed: np.ndarray | None) -> Iterable[tuple[np.ndarray, Block]]:
    """The allowed users' numbers and their rows, a few at a time."""
    for first, block in replace(matrix, memo=None).blocks():
        for rows in np.split(np.arange(block.rows), cut_rows(block.indptr, _ROWS_AT_ONCE)[1:-1]):
            rows = rows if allowed is None else rows[allowed[first + rows]]
            yield first + rows, block.take(rows)


def _write(file: Location, parts: Iterator[dict[str, pa.Array]]) -> None:
    first = pa.table(next(parts))
    with open_writer(file, first.schema) as writer:
        writer.write(first)
        for part in parts:
            writer.write(pa.table(part))
