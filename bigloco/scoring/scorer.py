"""The one scorer: any model's scores and top lists for a block of users."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bigloco.kernels.block import Block
from bigloco.linalg.panel import Panel
from bigloco.model.model import Inputs, Model, Weighting
from bigloco.model.stored import StoredModel
from bigloco.scoring.catalogue import Catalogue
from bigloco.scoring.checks import check_block, check_numbers, check_ordered
from bigloco.scoring.terms import HOT_BYTES, STEP_VALUES, Embedder, VoteCounter, dense, one_hot

__all__ = [
    "STEP_VALUES",
    "Contributions",
    "Embedder",
    "Ranking",
    "Scorer",
    "dense",
    "one_hot",
    "scorer_bytes",
    "source_labels",
]

_LOADED = ("factors/", "votes/", "rating_votes/")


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


class Contributions(NamedTuple):
    """One user's score for one item, taken apart."""

    score: float
    #: The part that does not depend on what the user likes or has bought.
    baseline: float
    #: One for each entry of the user's row of likes, and of purchases; 0 for an unknown one.
    likes: np.ndarray
    purchases: np.ndarray
    #: Whether the baseline and the parts sum to the score. If not, a part is how far the score
    #: falls when that like's term is left out.
    additive: bool
    #: A place in `source_labels`.
    drew_on: int


def source_labels(method: str) -> list[str]:
    """What a list can draw on: nothing, the user's likes or id, their purchases, or both."""
    return ["popularity", method, "purchases", f"{method}+purchases"]


def scorer_bytes(model: StoredModel) -> int:
    """The memory that a scorer of this model holds, without the ids of its pages or users."""
    snapshot = model.snapshot
    sizes = {name: array.nbytes for name, array in snapshot.arrays().items()}
    total = sum(size for name, size in sizes.items() if name.startswith(_LOADED))
    if "factors/likers/blocks" in snapshot:  # Popular pages' likers are never loaded.
        popular = len(snapshot.array("factors/pages"))
        skipped = snapshot.array("factors/likers/indptr").read(popular, popular + 1)[0]
        total -= 4 * int(skipped) * (1 + ("factors/likers/data" in snapshot))
    total += sizes.get("factors/items", 0) + HOT_BYTES * ("votes/voter_weights" in snapshot)
    return total + model.items.nbytes + 64 * model.facts.items


class Scorer:
    """Holds a model in memory. Nothing changes after construction, so threads may share it."""

    def __init__(
        self, model: Model, eligible: np.ndarray | None = None, item_scale: np.ndarray | None = None
    ) -> None:
        """Lists hold only `eligible` items. `item_scale` multiplies each item's whole score."""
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
        #: For each item, whether the model can score it at all, and whether lists may hold it.
        self.recommendable = model.popularity > 0
        self.eligible = eligible = self.recommendable & (True if eligible is None else eligible)
        scanned = self.item_factors if self._low_rank else None
        #: The values that scoring holds for each user.
        self._width = count if scanned is None else scanned.shape[1]
        self._scale = None if item_scale is None else item_scale.astype(np.float32)
        self._catalogue = Catalogue(model.order, eligible, scanned, model.bias, self._scale)
        no_factors = np.empty((count, 0), np.float32)
        self._popular = Catalogue(model.order, eligible, no_factors, model.popularity, self._scale)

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

    def scores(self, rows: Inputs, items: np.ndarray | None = None) -> np.ndarray:
        """Users × items, or users × these `items`, before the bias and `item_scale`."""
        _check(rows)
        count = len(self.model.order)
        if items is not None:
            check_numbers(items, count, "items")
        columns = slice(None) if items is None else items
        if self.embedder is None:
            out = np.zeros((rows.rows, count if items is None else len(items)), np.float32)
        elif self.item_factors is None:
            out = self.features(rows)[:, columns]
        else:
            out = self.features(rows) @ self.item_factors[columns].T
        if self.vote_counter:
            term = self.vote_counter.votes
            votes = self.vote_counter(term.weighting.apply(rows.get(term.input)), items)
            return out + votes if self.embedder else votes
        return out

    def whole_scores(self, rows: Inputs, items: np.ndarray | None = None) -> np.ndarray:
        """Users × items, or users × these `items`: the scores that `top` ranks by.

        A user of whom the model knows nothing gets the items' popularity.
        """
        out, columns = self.scores(rows, items), slice(None) if items is None else items
        if self.model.bias is not None:
            out += self.model.bias[columns]
        out[self.drew_on(rows) == 0] = self.model.popularity[columns]
        if self._scale is not None:
            out *= self._scale[columns]
        return out

    def step(self, items: int) -> int:
        """How many users to score at once for this many items, to hold about `STEP_VALUES`."""
        factors = self.model.factors
        widths = [
            one.shape[1]
            for one in (factors and factors.pages, self.item_factors)
            if one is not None
        ]
        return max(STEP_VALUES // max(items, *widths, 1), 1)

    def drew_on(self, rows: Inputs) -> np.ndarray:
        """For each user, what the model can use, as a place in `source_labels`."""
        _check(rows)
        known = np.zeros(rows.rows, bool)
        for term in self.model.terms:
            known |= Weighting(term.weighting.pages).apply(rows.get(term.input)).counts > 0
        return known.view(np.uint8)

    def known(self, rows: Inputs) -> np.ndarray:
        return self.drew_on(rows) > 0

    def contributions(self, rows: Inputs, item: int) -> Contributions:
        """Split the score of one user, who is the only row. Takes some 40 bytes for each like."""
        if rows.rows != 1:
            raise IndexError(f"Expected one user, but found {rows.rows}.")
        wanted, drew_on = np.array([item]), int(self.drew_on(rows)[0])
        score = float(self.whole_scores(rows, wanted)[0, 0])
        likes, purchases = np.zeros(len(rows.likes.indices)), np.zeros(len(rows.purchases.indices))
        if not drew_on:
            return Contributions(score, score, likes, purchases, True, drew_on)
        factors, votes = self.model.factors, self.vote_counter
        if self.embedder and factors and factors.input == "likes":
            whole = self.embedder(factors.weighting.apply(rows.likes))
            width = max(whole.shape[1], factors.head.apply(whole).shape[1])
            for places, singles in _apart(rows.likes, factors.weighting, width):
                terms = factors.head.parts(whole, self.embedder(singles))
                table = self.item_factors
                likes[places] += terms[:, item] if table is None else terms @ table[item]
        if votes and votes.votes.input == "likes":
            for places, singles in _apart(rows.likes, votes.votes.weighting, 16):
                likes[places] += votes(singles, wanted)[:, 0]
        scale = 1.0 if self._scale is None else float(self._scale[item])
        baseline = 0.0 if self.model.bias is None else float(self.model.bias[item])
        additive = not factors or factors.head.kind != "rbf"
        return Contributions(
            score, baseline * scale, likes * scale, purchases * scale, additive, drew_on
        )

    def top(self, rows: Inputs, top: int, excluded: Block | None = None) -> Ranking:
        """Each user's best `top` items. Each row of `excluded` has its columns in order."""
        excluded = excluded or Block.empty(rows.rows)
        check_block(excluded, rows.rows, None, "excluded items")
        check_ordered(excluded, "excluded items")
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


def _check(rows: Inputs) -> None:
    """A number beyond the model's own is allowed: it is a page or item that came later."""
    for name, block in zip(Inputs._fields, rows, strict=True):
        check_block(block, rows.rows, None, name)


def _apart(row: Block, weighting: Weighting, width: int) -> Iterator[tuple[np.ndarray, Block]]:
    """The places of a row's weighted entries, and each as a row of its own, a few at a time."""
    weighted = weighting.apply(row)
    places = np.flatnonzero(weighting.of_entries(row))
    singles = weighted._replace(indptr=np.arange(len(places) + 1))
    step = max(STEP_VALUES // max(width, 1), 1)
    for at in range(0, len(places), step):
        yield places[at : at + step], singles.slice(at, at + step)
