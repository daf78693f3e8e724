"""Each term of a model with a history, for the items that a user's list might hold."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from bigloco.configs.history import TERMS
from bigloco.kernels.block import Block
from bigloco.kernels.ranking import Queries
from bigloco.kernels.scoring import pair_products
from bigloco.model.model import Inputs
from bigloco.scoring.catalogue import Catalogue
from bigloco.scoring.scorer import Scorer

#: The weights by which purchases nominate items, and how many they nominate.
_NOMINATING, _NOMINEES = np.array([0, 0.02, 0.3, 1, 0.5], np.float32), 150
_STEP_USERS = 256

Run = Callable[[Sequence[Callable[[], np.ndarray]]], list[np.ndarray]]


def listed_in(items: np.ndarray, rows: Block) -> np.ndarray:
    """Users × N: whether each of a user's `items` is in their row."""
    pairs = np.sort(rows.row_of_entries().astype(np.int64) << 32 | rows.indices)
    listed = np.arange(len(items))[:, None] << 32 | items
    found: np.ndarray = np.append(pairs, -2)[np.searchsorted(pairs, listed)] == listed
    return found


def _products(vectors: np.ndarray, table: np.ndarray, items: np.ndarray) -> np.ndarray:
    out = np.empty(items.shape, np.float32)
    pair_products(np.ascontiguousarray(vectors), table, items, out)
    return out


class Candidates:
    """Nominates the best items by likes, and the best by purchases."""

    def __init__(self, scorer: Scorer, rows: Inputs, depth: int, run: Run) -> None:
        """`rows` holds users' likes, and `depth` is how many items those nominate."""
        assert scorer.purchase_terms and scorer.item_factors is not None
        self._scorer, self._rows, self._table = scorer, rows, scorer.item_factors
        self._purchases, model = scorer.purchase_terms, scorer.model
        self._features = scorer.features(rows)
        shares = np.array_split(np.arange(rows.rows), -(-rows.rows // _STEP_USERS))
        self._by_likes = np.vstack(run([partial(self._best, depth, some) for some in shares]))
        nothing, extra = np.empty((len(model.order), 0), np.float32), self._purchases.item_vectors
        self._catalogue = Catalogue(
            model.order, scorer.eligible, nothing, model.popularity, None, extra
        )

    def _best(self, depth: int, some: np.ndarray) -> np.ndarray:
        return self._scorer.top(self._rows.take(some), depth, features=self._features[some]).items

    def terms(self, users: np.ndarray, shown: Block) -> tuple[np.ndarray, np.ndarray, int]:
        """For these rows, given what they bought: items, each term for those, and a count.

        Items are users × N, with -1 in unused places, and terms are users × `TERMS` × N. The count
        tells how many leading columns the purchases nominated.
        """
        purchases, model = self._purchases, self._scorer.model
        known = purchases.known(shown)
        _, vectors, voters = purchases.blend(known, np.tile(_NOMINATING, (len(users), 1)))
        queries = Queries(np.empty((len(users), 0)), np.zeros(len(users)), vectors)
        first, _ = self._catalogue.search_with_votes(
            queries, voters, purchases.neighbours, _NOMINEES, shown
        )
        second = self._by_likes[users]
        lists = Block(np.arange(len(users) + 1) * first.shape[1], first.ravel())
        second[listed_in(second, shown) | listed_in(second, lists.keep(lists.indices >= 0))] = -1
        items = np.hstack([first, second])
        safe = np.maximum(items, 0)
        terms = np.zeros((len(users), len(TERMS), items.shape[1]), np.float32)
        terms[:, 0], terms[:, 1] = self._from_likes(users, safe), model.popularity[safe]
        for term in range(2, len(TERMS)):
            weights = np.tile(np.eye(len(TERMS), dtype=np.float32)[term], (len(users), 1))
            _, vectors, voters = purchases.blend(known, weights)
            if TERMS[term] == "neighbours":
                purchases.add_votes(voters, safe, votes := np.zeros(safe.shape, np.float32))
                terms[:, term] = votes
            else:
                terms[:, term] = _products(vectors, purchases.item_vectors, safe)
        return items, terms, first.shape[1]

    def _from_likes(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        scorer = self._scorer
        out = _products(self._features[users], self._table, items)
        if scorer.model.bias is not None:
            out += scorer.model.bias[items]
        if counter := scorer.vote_counter:
            step = scorer.step(len(self._table))
            for some in (slice(at, at + step) for at in range(0, len(users), step)):
                votes = counter(counter.votes.weighting.apply(self._rows.likes.take(users[some])))
                out[some] += np.take_along_axis(votes, items[some], axis=1)
        return out
