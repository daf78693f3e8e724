"""A store: users' likes, purchases and ratings, with the ids of their rows and columns."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from bigloco.errors import InputError
from bigloco.runtime.location import PathLike
from bigloco.runtime.shared import Memo
from bigloco.store.facts import StoreFacts
from bigloco.store.ids import StoredIds
from bigloco.store.matrix import EntryFilter, Matrix
from bigloco.store.snapshot import Snapshot, pinned_for_life

if TYPE_CHECKING:
    import dask.array
    import scipy.sparse
    import zarr

#: What the rows and the columns of each relation stand for.
RELATIONS = {
    "likes": ("user", "page"),
    "purchases": ("user", "item"),
    "ratings": ("user", "item"),
    "item_features": ("item", "feature"),
}
#: The name of the source of pages whose ids are user ids.
FRIENDS = "friends"


@dataclass(frozen=True)
class Relation:
    """One matrix, stored both ways round. For item features, the rows of `by_user` are items."""

    by_user: Matrix
    by_column: Matrix

    def cached(self, memo: Memo) -> "Relation":
        return Relation(replace(self.by_user, memo=memo), replace(self.by_column, memo=memo))

    def filtered(self, by_user: EntryFilter, by_column: EntryFilter) -> "Relation":
        return Relation(
            replace(self.by_user, keep=by_user), replace(self.by_column, keep=by_column)
        )


@dataclass(frozen=True)
class Store:
    """A read-only view of a store as it stood when it was opened."""

    snapshot: Snapshot

    def __fspath__(self) -> str:
        return self.snapshot.root.url

    def __repr__(self) -> str:
        facts = self.facts
        counts = f"{facts.users:,} users, {facts.pages:,} pages, {facts.items:,} items"
        return f"<Store {self.snapshot.root}: {counts}>"

    @cached_property
    def facts(self) -> StoreFacts:
        return msgspec.convert(self.snapshot.facts, StoreFacts)

    def ids(self, kind: str) -> "list[str]":
        """The ids of "users", "pages", "items" or "features", in the order of their numbers."""
        if kind == "features" and not self.facts.features:
            return []
        return self.stored_ids(kind).load().text.to_list()

    def stored_ids(self, kind: str) -> StoredIds:
        return StoredIds.open(self.snapshot, kind)

    def has(self, relation: str) -> bool:
        return any(f"{relation}/by_{kind}/indptr" in self.snapshot for kind in ("user", "item"))

    def relation(self, name: str) -> Relation:
        if not self.has(name):
            raise InputError(
                f"The store {self.snapshot.root} has no {name}. Ingest some, or see `bigloco info`."
            )
        row, column = RELATIONS[name]
        return Relation(self.matrix(name, row), self.matrix(name, column))

    def matrix(self, relation: str, by: str) -> Matrix:
        """One side of a relation: that with a row for each "user", "page", "item" or "feature"."""
        (other,) = set(RELATIONS[relation]) - {by}
        return Matrix.open(self.snapshot, f"{relation}/by_{by}", getattr(self.facts, f"{other}s"))

    def to_scipy(self, relation: str) -> "scipy.sparse.csr_array":
        """The users' "likes", "purchases" or "ratings", or the "item_features", all in memory."""
        matrix = self.relation(relation).by_user
        return _as_scipy(matrix, 0, matrix.rows)

    def to_dask(self, relation: str) -> "dask.array.Array":
        """The same matrix as a lazy dask array of `sparse.COO` row blocks."""
        import dask.array
        import sparse

        matrix = self.relation(relation).by_user

        def read(block_id: tuple[int, int]) -> Any:
            return sparse.COO.from_scipy_sparse(_as_scipy(matrix, *matrix.spans()[block_id[0]]))

        chunks = (tuple(np.diff(matrix.marks[:, 0]).tolist()), (matrix.columns,))
        meta = sparse.zeros((0, 0), dtype=np.float32)
        lazy: dask.array.Array = dask.array.map_blocks(
            read, chunks=chunks, dtype=np.float32, meta=meta
        )
        return lazy

    def to_zarr(self) -> "zarr.Group":
        """The store's arrays, read-only, as the zarr library sees them."""
        return self.snapshot.to_zarr()


def _as_scipy(matrix: Matrix, start: int, stop: int) -> "scipy.sparse.csr_array":
    import scipy.sparse

    indptr, indices, values = matrix.load(start, stop)
    values = values if matrix.valued else np.ones(len(indices), np.float32)
    indptr = indptr.astype(np.int32) if len(indices) < 2**31 else indptr
    return scipy.sparse.csr_array((values, indices, indptr), (stop - start, matrix.columns))


def open_store(path: PathLike) -> Store:
    """Open a store for reading. On a disk, appends leave its arrays alone while it is in use."""
    return Store(pinned_for_life(path, "store"))
