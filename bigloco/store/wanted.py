"""Which purchases show that a user wants an item: not a refund, a dislike or a low rating."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from bigloco.store.matrix import Matrix
from bigloco.store.store import Relation, Store

#: The tops of the usual scales of ratings, each with the lowest rating that is no complaint.
_SCALES = {1: 0.5, 5: 2.5, 10: 5.0, 20: 10.0, 100: 50.0}
#: The least value above 0.
_LEAST = float(np.finfo(np.float32).smallest_subnormal)


def rating_line(store: Store, min_rating: float | None = None) -> float | None:
    """The lowest wanted rating: as given, or the middle of the usual scale that holds them all.

    Ratings of both signs are wanted above 0, and a single value is no scale at all.
    """
    if not store.has("ratings"):
        return None
    if min_rating is not None:
        return min_rating
    low, high = np.inf, -np.inf
    for _, block in store.relation("ratings").by_user.blocks():
        low, high = block.values.min(initial=low), block.values.max(initial=high)
    if low >= 0 and 0 < high <= 100 and low < high:
        return next(line for top, line in _SCALES.items() if high <= top)
    return _LEAST


@dataclass(frozen=True)
class WantedFilter:
    """An `EntryFilter` that keeps the entries with a value of at least `floor` and no low rating.

    Its matrices lie the same way round as the filtered one.
    """

    floor: float
    #: The filtered matrix as it is stored, if it has values.
    own: Matrix | None = field(compare=False)
    line: float | None = None
    ratings: Matrix | None = field(default=None, compare=False)

    def __call__(self, rows: np.ndarray, read: Callable[[str], np.ndarray]) -> np.ndarray:
        keep = np.ones(len(rows), bool)
        if not len(rows):
            return keep
        first, stop = int(rows[0]), int(rows[-1]) + 1
        if self.own:
            keep &= self.own.load(first, stop).values >= np.float32(self.floor)
        if self.ratings and self.line is not None:
            rated = self.ratings.load(first, stop)
            low = rated.values < np.float32(self.line)
            keys = _pair_keys(rated.row_of_entries()[low] + first, rated.indices[low])
            keep &= ~np.isin(_pair_keys(rows, read("indices")), keys, assume_unique=True)
        return keep


def _pair_keys(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    keys: np.ndarray = rows.astype(np.int64) << 32 | columns
    return keys


def wanted(store: Store, name: str, line: float | None) -> Relation:
    """The store's "purchases" or "ratings", less those that are not wanted."""
    relation = store.relation(name)
    rated = store.relation("ratings") if line is not None and store.has("ratings") else None
    signed = store.facts.valued if store.facts.signed is None else store.facts.signed
    if not rated and not (name == "purchases" and name in signed):
        return relation

    def keep(own: Matrix, ratings: Matrix | None) -> WantedFilter:
        if name == "ratings" and line is not None:
            return WantedFilter(line, own)
        return WantedFilter(_LEAST, own if own.valued else None, line, ratings)

    return relation.filtered(
        keep(relation.by_user, rated.by_user if rated else None),
        keep(relation.by_column, rated.by_column if rated else None),
    )


def wanted_purchases(store: Store, min_rating: float | None) -> Relation:
    """The purchases that count, by a model's line or else by the store's own scale."""
    return wanted(store, "purchases", rating_line(store, min_rating))
