"""The baseline for new items: the cosine of their features with a user's content profile.

With F the items × features matrix, a user's profile is r F: the sum of the features of what they
bought. Its length is the same for all of a user's items, so item i ranks by r F Fᵢᵀ / |Fᵢ|.
"""

from dataclasses import replace

import numpy as np

from bigloco.evaluation.splits import Fold
from bigloco.model.model import Model, Votes, Weighting
from bigloco.runtime.executor import Runtime
from bigloco.scoring.terms import HOT_BYTES
from bigloco.training.method import popular_model


def content_profile(fold: Fold) -> tuple[Model, Runtime]:
    """The model for a fold's new items, and the runtime that has room to score with it."""
    assert fold.new_items is not None
    store = fold.training.store
    features, items = store.relation("item_features"), store.facts.items
    held = features.by_user.nbytes + features.by_column.nbytes + HOT_BYTES + 100 * items
    runtime = fold.training.runtime.narrowed(held, 0, "Scoring content profiles")
    squares = np.zeros(items, np.float32)
    for first, block in features.by_user.blocks():
        weights = np.square(block.values) if len(block.values) else None
        squares[first : first + block.rows] = np.bincount(
            block.row_of_entries(), weights, block.rows
        )
    votes = Votes(
        Weighting((squares > 0).astype(np.float32)),
        links=features.by_user,
        voter_weights=np.ones(features.by_column.rows, np.float32),
        ballots=features.by_column,
        item_weights=np.where(squares > 0, squares, np.float32(1)) ** np.float32(-0.5),
        input="purchases",
    )
    # New items are all equally popular, so ties among them go by id.
    return replace(popular_model(store, fold.new_items.astype(np.int64), 1), votes=votes), runtime
