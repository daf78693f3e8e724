"""The one scorer: any model's scores and top lists for a block of users."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bigloco.kernels import scoring as kernels
from bigloco.kernels.block import Block
from bigloco.kernels.products import row_sums
from bigloco.linalg.panel import Panel
from bigloco.model.model import Dense, Factors, Inputs, Model, Votes, Weighting
from bigloco.model.storage import in_memory
from bigloco.model.stored import StoredModel
from bigloco.scoring.catalogue import Catalogue

#: The most scores or features that one step holds.
STEP_VALUES = 1 << 21
HOT_BYTES = 100_000_000


class Ranking(NamedTuple):
    #: Users × N, best first, padded with -1.
    items: np.ndarray
    scores: np.ndarray
    #: What each list drew on, as a place in `source_labels`.
    drew_on: np.ndarray

    @property
    def known(self) -> np.ndarray:
        """Whether the model knew anything about the user; if not, the list is by popularity."""
        return self.drew_on > 0


def source_labels(method: str) -> list[str]:
    """What a list can draw on: nothing, the user's likes or id, their purchases, or both."""
    return ["popularity", method, "purchases", f"{method}+purchases"]


def scorer_bytes(model: StoredModel) -> int:
    """The memory that a scorer of this model holds, without the ids of its pages or users."""
    snapshot = model.snapshot
    sizes = {name: array.nbytes for name, array in snapshot.arrays().items()}
    total = sum(size for name, size in sizes.items() if name.startswith(("factors/", "votes/")))
    if "factors/likers/blocks" in snapshot:  # Popular pages' likers are never loaded.
        popular = len(snapshot.array("factors/pages"))
        skipped = snapshot.array("factors/likers/indptr").read(popular, popular + 1)[0]
        total -= 4 * int(skipped) * (1 + ("factors/likers/data" in snapshot))
    total += sizes.get("factors/items", 0) + HOT_BYTES * ("votes/voter_weights" in snapshot)
    return total + model.items.nbytes + 64 * model.facts.items


def one_hot(columns: np.ndarray) -> Block:
    """A row for each column number, with that one entry; -1 gives an empty row."""
    return Block(np.arange(len(columns) + 1), columns.astype(np.int32)).keep(columns >= 0)


def dense(table: Dense, start: int = 0, stop: int | None = None) -> np.ndarray:
    return table.read(start, stop) if isinstance(table, Panel) else table[start:stop]


def _slabs(table: Dense) -> Iterator[np.ndarray]:
    if isinstance(table, Panel):
        return map(table.read_slab, range(len(table.widths)))
    return iter([table])


class Embedder:
    """Computes x · V. Tables that are still panels are read a slab at a time."""

    def __init__(self, factors: Factors) -> None:
        self.factors = factors
        self._likers = Block.empty(0)
        if factors.likers is not None:
            self._likers = in_memory(factors.likers, factors.pages.shape[0])

    def __call__(self, weighted: Block) -> np.ndarray:
        factors, parts = self.factors, []
        by_likers = None if factors.by_liker is None else _slabs(factors.by_liker)
        for pages in _slabs(factors.pages):
            by_liker = next(by_likers) if by_likers else pages
            parts.append(np.empty((weighted.rows, pages.shape[1]), np.float32))
            total = np.empty(pages.shape[1])
            kernels.embed(
                weighted, pages, factors.weighting.pages, self._likers, by_liker, total, parts[-1]
            )
            del pages, by_liker
        if len(parts) != 1:
            parts = [np.hstack([*parts, np.empty((weighted.rows, 0), np.float32)])]
        return np.ascontiguousarray(parts[0][:, : factors.pages.shape[1]])


class VoteCounter:
    """Counts votes. The pages with the most voters have their totals worked out once."""

    def __init__(self, votes: Votes, items: int, shared_pages: bool) -> None:
        self.votes, self._items = votes, items
        self._links = in_memory(votes.links)
        self._ballots = in_memory(votes.ballots)
        self._hot_rows = np.empty(0, np.int32)
        self._hot = np.empty((0, items), np.float32)
        if shared_pages:
            work = np.empty(self._links.rows, np.float32)
            row_sums(self._links, 0, self._ballots.counts.astype(np.float32), work)
            busy = np.flatnonzero((work > items / 16) & (self._links.counts > 1))
            busy = busy[np.argsort(-work[busy], kind="stable")[: HOT_BYTES // (4 * items)]]
            self._hot = self._count(one_hot(busy))
            self._hot_rows = np.full(self._links.rows, -1, np.int32)
            self._hot_rows[busy] = np.arange(len(busy))

    def _count(self, weighted: Block) -> np.ndarray:
        out = np.zeros((weighted.rows, self._items), np.float32)
        voters = (self._links, self.votes.voter_weights, self._ballots)
        kernels.add_votes(weighted, *voters, self._hot_rows, self._hot, out)
        return out

    def __call__(self, weighted: Block) -> np.ndarray:
        if self.votes.link_weights is not None:
            weighted = Weighting(self.votes.link_weights).apply(weighted)
        out = self._count(weighted)
        if self.votes.item_weights is not None:
            out *= self.votes.item_weights
        return out


class Scorer:
    """Holds a model in memory. Nothing changes after construction, so threads may share it."""

    def __init__(self, model: Model, eligible: np.ndarray | None = None) -> None:
        factors, count = model.factors, len(model.order)
        self.item_factors: np.ndarray | None = None
        if factors and factors.items is not None:
            self.item_factors = dense(factors.items)
            factors = replace(factors, items=self.item_factors)
        self.model = replace(model, factors=factors)
        self.embedder = Embedder(factors) if factors else None
        self.vote_counter = model.votes and VoteCounter(
            model.votes, count, model.votes.input == "likes"
        )
        self._low_rank = self.item_factors is not None and not model.votes
        # An item that no training user bought is one that the model has never heard of.
        eligible = (model.popularity > 0) & (True if eligible is None else eligible)
        scanned = self.item_factors if self._low_rank else None
        #: The values that scoring holds for each user.
        self._width = count if scanned is None else scanned.shape[1]
        self._catalogue = Catalogue(model.order, eligible, scanned, model.bias)
        no_factors = np.empty((count, 0), np.float32)
        self._popular = Catalogue(model.order, eligible, no_factors, model.popularity)

    def known_pages(self) -> np.ndarray:
        """For each page, whether it has any weight in the model."""
        weights = [term.weighting.pages for term in self.model.terms]
        known = np.zeros(max(map(len, weights), default=0), bool)
        for part in weights:
            known[: len(part)] |= part != 0
        return known

    def features(self, rows: Inputs) -> np.ndarray:
        """Users × features: what the items' factors are multiplied by."""
        assert self.embedder
        factors = self.embedder.factors
        return factors.head.apply(self.embedder(factors.weighting.apply(rows.get(factors.input))))

    def scores(self, rows: Inputs) -> np.ndarray:
        """Users × items, before the bias."""
        if self.embedder:
            features = self.features(rows)
            out = features if self.item_factors is None else features @ self.item_factors.T
        if self.vote_counter:
            term = self.vote_counter.votes
            votes = self.vote_counter(term.weighting.apply(rows.get(term.input)))
            out = out + votes if self.embedder else votes
        return (
            out
            if self.embedder or self.vote_counter
            else np.zeros((rows.rows, len(self.model.order)), np.float32)
        )

    def known(self, rows: Inputs) -> np.ndarray:
        known = np.zeros(rows.rows, bool)
        for term in self.model.terms:
            known |= Weighting(term.weighting.pages).apply(rows.get(term.input)).counts > 0
        return known

    def top(self, rows: Inputs, top: int, excluded: Block | None = None) -> Ranking:
        """Each user's best `top` items. Each row of `excluded` has its columns in order."""
        excluded = excluded or Block.empty(rows.rows)
        known, size = self.known(rows), min(top, len(self._catalogue))
        ranking = Ranking(
            np.empty((rows.rows, size), np.int32),
            np.empty((rows.rows, size), np.float32),
            known.view(np.uint8),
        )
        step = max(STEP_VALUES // max(self._width, 1), 1)
        users = np.flatnonzero(known)
        in_panels = self.model.factors and isinstance(self.model.factors.pages, Panel)
        # Panels are read once, not at each step.
        features = self.features(rows) if self._low_rank and in_panels else None
        for start in range(0, len(users), step):
            some = users[start : start + step]
            block, barred = (
                (rows, excluded)
                if len(some) == rows.rows
                else (rows.take(some), excluded.take(some))
            )
            if self._low_rank:
                mine = self.features(block) if features is None else features[some]
                found = self._catalogue.search(mine, top, barred)
            else:
                found = self._catalogue.select(self.scores(block), top, barred)
            ranking.items[some], ranking.scores[some] = found
        if len(strangers := np.flatnonzero(~known)):
            nothing = np.empty((len(strangers), 0), np.float32)
            found = self._popular.search(nothing, top, excluded.take(strangers))
            ranking.items[strangers], ranking.scores[strangers] = found
        return ranking
