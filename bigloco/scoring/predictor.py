"""A warm model's scores for given pairs."""

from dataclasses import replace
from typing import Any

import numpy as np

from bigloco.kernels.block import ONES
from bigloco.model.model import Inputs
from bigloco.model.storage import in_memory
from bigloco.scoring.scorer import Scorer
from bigloco.scoring.terms import STEP_VALUES, one_hot

FALLBACKS = ["unknown-user", "unknown-item", "unknown-both"]


class Predictor:
    """Scores pairs. For a model of ratings, a score is a rating on the training scale."""

    def __init__(self, scorer: Scorer) -> None:
        if scorer.model.rating_votes:
            scorer = Scorer(replace(scorer.model, votes=scorer.model.rating_votes))
        self._scorer, model = scorer, scorer.model
        self._report = report = model.report
        self._known_users = np.append(scorer.known_pages(), False)
        self._known_items = np.append(model.popularity > 0, False)
        if report.penalties and scorer.item_factors is not None:
            rank = scorer.item_factors.shape[1] - (model.bias is not None)
            # SGD leaves no factors for an item that was bought but never rated.
            self._known_items[:-1] &= scorer.item_factors[:, :rank].any(axis=1)
        # Neighbours' votes are sums of ratings: the same votes with every rating 1 give the mean.
        self._counter = None
        if model.votes and report.rating_scale and (side := report.ratings_in):
            ones: Any = in_memory(getattr(model.votes, side))._replace(values=ONES)
            self._counter = Scorer(replace(model, votes=replace(model.votes, **{side: ones})))

    def __call__(self, users: np.ndarray, items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Scores for numbers that may be -1, and 0 or the place in `FALLBACKS` plus one."""
        scorer, bias = self._scorer, self._scorer.model.bias
        has_user, has_item = self._known_users[users], self._known_items[items]
        mean = self._report.mean_rating or 0.0
        scores = np.full(len(users), mean, np.float32)
        both = np.flatnonzero(has_user & has_item)
        scores[both] = _pair_scores(scorer, users[both], items[both])
        if self._counter:
            weights = _pair_scores(self._counter, users[both], items[both])
            scores[both] = np.where(weights > 0, scores[both] / np.maximum(weights, 1e-30), mean)
        if bias is not None:  # It holds the global bias too, and a user's own is the last feature.
            scores[has_item] = np.where(has_user, scores, 0)[has_item] + bias[items[has_item]]
            lone = np.flatnonzero(has_user & ~has_item)
            scores[lone] += scorer.features(Inputs.of(user=one_hot(users[lone])))[:, -1]
        return np.clip(
            scores, *self._report.rating_scale or (None, None)
        ), ~has_user + 2 * ~has_item


def _pair_scores(scorer: Scorer, users: np.ndarray, items: np.ndarray) -> np.ndarray:
    table, scores = scorer.item_factors, np.empty(len(users), np.float32)
    if table is not None:
        step = STEP_VALUES // max(table.shape[1], 1)
        for some in (slice(at, at + step) for at in range(0, len(users), step)):
            scores[some] = np.einsum(
                "ij,ij->i",
                scorer.features(Inputs.of(user=one_hot(users[some]))),
                table[items[some]],
            )
        return scores
    distinct, rows = np.unique(users, return_inverse=True)
    order, step = np.argsort(rows), max(STEP_VALUES // len(scorer.model.order), 1)
    bounds = np.searchsorted(rows[order], np.arange(0, len(distinct) + step, step))
    for n, at in enumerate(range(0, len(distinct), step)):
        pairs = order[bounds[n] : bounds[n + 1]]
        scores[pairs] = scorer.scores(Inputs.of(user=one_hot(distinct[at : at + step])))[
            rows[pairs] - at, items[pairs]
        ]
    return scores
