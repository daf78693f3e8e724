"""The one scorer: any model's scores and top lists for a block of users."""

from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np

from bigloco.kernels.block import Block
from bigloco.kernels.ranking import Queries
from bigloco.linalg.panel import Panel
from bigloco.model.model import Inputs, Model
from bigloco.model.stored import StoredModel
from bigloco.scoring.catalogue import Catalogue, Lists
from bigloco.scoring.checks import check_block, check_numbers, check_ordered
from bigloco.scoring.contributions import Contributions, parts_of_likes
from bigloco.scoring.purchases import Blend, PurchaseTerms
from bigloco.scoring.terms import HOT_BYTES, STEP_VALUES, Embedder, VoteCounter, dense
from bigloco.scoring.vote_search import VoteSearch

_LOADED = ("factors/", "votes/", "rating_votes/", "history/")
#: The bits of `Ranking.drew_on`.
_LIKES, _PURCHASES = 1, 2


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


def scorer_bytes(model: StoredModel, scaled: bool = False) -> int:
    """The memory that a scorer of this model holds, without the ids of its pages or users.

    One that is `scaled`, by an `item_scale`, holds the items' factors once more.
    """
    snapshot = model.snapshot
    sizes = {name: array.nbytes for name, array in snapshot.arrays().items()}
    total = sum(size for name, size in sizes.items() if name.startswith(_LOADED))
    if "factors/likers/blocks" in snapshot:  # Popular pages' likers are never loaded.
        popular = len(snapshot.array("factors/pages"))
        skipped = snapshot.array("factors/likers/indptr").read(popular, popular + 1)[0]
        total -= 4 * int(skipped) * (1 + ("factors/likers/data" in snapshot))
    total += (1 + scaled) * (sizes.get("factors/items", 0) + sizes.get("history/factors", 0))
    total += HOT_BYTES * ("votes/voter_weights" in snapshot)
    return total + model.items.nbytes + 80 * model.facts.items


class Scorer:
    """Holds a model in memory. Its answers never change, so threads may share it."""

    def __init__(
        self, model: Model, eligible: np.ndarray | None = None, item_scale: np.ndarray | None = None
    ) -> None:
        """Lists hold only `eligible` items. `item_scale` multiplies each item's whole score."""
        factors, history, count = model.factors, model.history, len(model.order)
        self.item_factors: np.ndarray | None = None
        if factors and factors.items is not None:
            self.item_factors = dense(factors.items)
            factors = replace(factors, items=self.item_factors)
        self.embedder = Embedder(factors) if factors else None
        votes = model.votes
        self.vote_counter = VoteCounter(votes, count, votes.input == "likes") if votes else None
        self.purchase_terms = PurchaseTerms(history, model.popularity_term) if history else None
        extra = None
        if self.purchase_terms:
            history, extra = self.purchase_terms.history, self.purchase_terms.item_vectors
        self.model = replace(model, factors=factors, history=history)
        #: For each item, whether the model can score it at all, and whether lists may hold it.
        self.recommendable = model.popularity_term > 0
        self.eligible = eligible = self.recommendable & (True if eligible is None else eligible)
        #: The factors that lists are found by; without them, every item is scored.
        self._scanned = None if votes else self.item_factors
        self._scale = scale = None if item_scale is None else item_scale.astype(np.float32)
        bias = None if self._scanned is None else model.bias
        self._catalogue = Catalogue(model.order, eligible, self._scanned, bias, scale, extra)
        self._vote_search = None
        if votes and self.vote_counter and not (factors or history) and model.bias is None:
            self._vote_search = VoteSearch(self.vote_counter, model.order, eligible, scale)
        no_factors = np.empty((count, 0), np.float32)
        self._popular = Catalogue(model.order, eligible, no_factors, model.popularity, scale)

    def known_pages(self) -> np.ndarray:
        """For each page, whether it has any weight in the model."""
        weights = [term.weighting.pages for term in self.model.terms]
        known = np.zeros(max(map(len, weights), default=0), bool)
        for part in weights:
            known[: len(part)] |= part != 0
        return known

    def drew_on(self, rows: Inputs) -> np.ndarray:
        """For each user, what the model can use, as a place in `source_labels`."""
        _check(rows)
        drew_on = self._has_likes(rows).view(np.uint8)
        if self.purchase_terms and len(rows.purchases.indices):
            drew_on[self.purchase_terms.known(rows.purchases).counts > 0] |= _PURCHASES
        return drew_on

    def known(self, rows: Inputs) -> np.ndarray:
        return self.drew_on(rows) > 0

    def step(self, items: int) -> int:
        """How many users to score at once for this many items, to hold about `STEP_VALUES`."""
        tables = [self.item_factors, self.embedder.factors.pages if self.embedder else None]
        width = max((table.shape[1] for table in tables if table is not None), default=0)
        width += self.purchase_terms.item_vectors.shape[1] if self.purchase_terms else 0
        return max(STEP_VALUES // max(items, width, 1), 1)

    def features(self, rows: Inputs) -> np.ndarray:
        """Users × features: what the items' factors are multiplied by."""
        assert self.embedder
        factors = self.embedder.factors
        return factors.head.apply(self.embedder(factors.weighting.apply(rows.get(factors.input))))

    def scores(self, rows: Inputs, items: np.ndarray | None = None) -> np.ndarray:
        """Users × items, or users × these `items`, from likes or ids alone and before the bias."""
        _check(rows)
        count = len(self.model.order)
        if items is not None:
            check_numbers(items, count, "items")
        columns = slice(None) if items is None else items
        if self.embedder is None and self.vote_counter is None:
            return np.zeros((rows.rows, count if items is None else len(items)), np.float32)
        parts = []
        if self.vote_counter:
            term = self.vote_counter.votes
            parts.append(self.vote_counter(term.weighting.apply(rows.get(term.input)), items))
        if self.embedder:
            features, table = self.features(rows), self.item_factors
            parts.append(features[:, columns] if table is None else features @ table[columns].T)
        return sum(parts[1:], parts[0])

    def whole_scores(self, rows: Inputs, items: np.ndarray | None = None) -> np.ndarray:
        """Users × items, or users × these `items`: the scores that `top` ranks by.

        A user of whom the model knows nothing gets the items' popularity.
        """
        columns, drew_on = slice(None) if items is None else items, self.drew_on(rows)
        out = self._blended(rows, drew_on, items)
        out[drew_on == 0] = self.model.popularity[columns]
        if self._scale is not None:
            out *= self._scale[columns]
        return out

    def blend(self, purchases: Block, drew_on: np.ndarray) -> Blend:
        """For users who all have known purchases."""
        terms = self.purchase_terms
        assert terms
        known = terms.known(purchases)
        return terms.blend(known, terms.history.weights_for(known.counts, drew_on & _LIKES))

    def contributions(self, rows: Inputs, item: int) -> Contributions:
        """Split the score of one user, who is the only row. Takes some 40 bytes for each like."""
        if rows.rows != 1:
            raise IndexError(f"Expected one user, but found {rows.rows}.")
        model, drew_on = self.model, self.drew_on(rows)
        score = float(self.whole_scores(rows, np.array([item]))[0, 0])
        likes = parts_of_likes(rows.likes, item, self.embedder, self.vote_counter)
        purchases = np.zeros(len(rows.purchases.indices))
        baseline = 0.0 if model.bias is None else float(model.bias[item])
        if (terms := self.purchase_terms) and drew_on[0] & _PURCHASES:
            known = terms.known(rows.purchases)
            weights = terms.history.weights_for(known.counts, drew_on & _LIKES)
            purchases[terms.is_known(rows.purchases)] = terms.parts(known, weights, item)
            likes *= weights[0, 0]
            baseline = float(weights[0, :2] @ [baseline, model.popularity_term[item]])
        scale = 1.0 if self._scale is None else float(self._scale[item])
        additive = not model.factors or model.factors.head.kind != "rbf" or not drew_on[0]
        baseline = baseline * scale if drew_on[0] else score
        return Contributions(
            score, baseline, likes * scale, purchases * scale, additive, int(drew_on[0])
        )

    def top(
        self,
        rows: Inputs,
        top: int,
        excluded: Block | None = None,
        *,
        features: np.ndarray | None = None,
    ) -> Ranking:
        """Each user's best `top` items. Each row of `excluded` has its columns in order.

        A user's own purchases are left out only if they are among the `excluded`. A caller who has
        the users' `features` may pass them.
        """
        excluded = excluded or Block.empty(rows.rows)
        check_block(excluded, rows.rows, None, "excluded items")
        check_ordered(excluded, "excluded items")
        drew_on, shape = self.drew_on(rows), (rows.rows, min(top, len(self._catalogue)))
        ranking = Ranking(np.empty(shape, np.int32), np.empty(shape, np.float32), drew_on)
        step = self.step(
            len(self.model.order) if self._scanned is None and not self._vote_search else 0
        )
        in_panels = self.model.factors and isinstance(self.model.factors.pages, Panel)
        # Panels are read once, not at each step.
        if features is None and self._scanned is not None and in_panels:
            features = self.features(rows)
        for users in map(np.flatnonzero, (drew_on == _LIKES, drew_on >= _PURCHASES)):
            for start in range(0, len(users), step):
                some = users[start : start + step]
                ranking.items[some], ranking.scores[some] = self._lists(
                    _rows_of(rows, some),
                    drew_on[some],
                    None if features is None else features[some],
                    top,
                    _rows_of(excluded, some),
                )
        if len(strangers := np.flatnonzero(drew_on == 0)):
            nothing = np.empty((len(strangers), 0), np.float32)
            found = self._popular.search(nothing, top, excluded.take(strangers))
            ranking.items[strangers], ranking.scores[strangers] = found
        return ranking

    def _lists(
        self,
        rows: Inputs,
        drew_on: np.ndarray,
        features: np.ndarray | None,
        top: int,
        barred: Block,
    ) -> Lists:
        """For users who all have known purchases, or of whom none has."""
        if self._vote_search:
            return self._vote_search.search(rows, top, barred)
        if self._scanned is None:
            return self._catalogue.select(self._blended(rows, drew_on), top, barred)
        features = self.features(rows) if features is None else features
        if not (self.purchase_terms and drew_on[0] & _PURCHASES):
            return self._catalogue.search(features, top, barred)
        weights, vectors, voters = self.blend(rows.purchases, drew_on)
        features *= weights[:, None]
        return self._catalogue.search_with_votes(
            Queries(features, weights, vectors), voters, self.purchase_terms.neighbours, top, barred
        )

    def _has_likes(self, rows: Inputs) -> np.ndarray:
        has_likes = np.zeros(rows.rows, bool)
        for term in self.model.terms:
            block = rows.get(term.input)
            known = term.weighting.of_entries(block) != 0
            has_likes |= (block if known.all() else block.keep(known)).counts > 0
        return has_likes

    def _blended(
        self, rows: Inputs, drew_on: np.ndarray, items: np.ndarray | None = None
    ) -> np.ndarray:
        """Every term, before `item_scale`."""
        out = self.scores(rows, items)
        if self.model.bias is not None:
            out += self.model.bias if items is None else self.model.bias[items]
        if self.purchase_terms and len(buyers := np.flatnonzero(drew_on & _PURCHASES)):
            blend = self.blend(_rows_of(rows.purchases, buyers), drew_on[buyers])
            added = self.purchase_terms.scores(blend, items)
            out[buyers] = out[buyers] * blend.likes_weights[:, None] + added
        return out


_Rows = TypeVar("_Rows", Inputs, Block)


def _rows_of(rows: _Rows, some: np.ndarray) -> _Rows:
    """These rows, which are in ascending order. A run of them is not copied."""
    is_run = some[-1] - some[0] == len(some) - 1
    return rows.slice(some[0], some[-1] + 1) if is_run else rows.take(some)


def _check(rows: Inputs) -> None:
    """A number beyond the model's own is allowed: it is a page or item that came later."""
    for name, block in zip(Inputs._fields, rows, strict=True):
        check_block(block, rows.rows, None, name)
