"""Users' and items' vectors, whose product is the whole score but for any votes.

The columns are the factors for likes, the bias if there is one, and then, for a model with a
history, its factors and a multiple of the items' popularity.
"""

import numpy as np

from bigloco.model.model import Inputs
from bigloco.scoring.scorer import Scorer


def item_vectors(scorer: Scorer, start: int, stop: int) -> np.ndarray:
    bias, terms = scorer.model.bias, scorer.purchase_terms
    assert scorer.item_factors is not None
    parts = [scorer.item_factors, None if bias is None else bias[:, None]]
    parts.append(terms.item_vectors if terms else None)
    return np.hstack([part[start:stop] for part in parts if part is not None])


def user_vectors(scorer: Scorer, rows: Inputs) -> tuple[np.ndarray, np.ndarray]:
    """The vectors, and for each user what their purchases' rows of neighbours are multiplied by."""
    vectors, votes = scorer.features(rows), np.zeros(rows.rows, np.float32)
    if scorer.model.bias is not None:
        vectors = np.c_[vectors, np.ones(rows.rows, np.float32)]
    if not (terms := scorer.purchase_terms):
        return vectors, votes
    drew_on, extra = scorer.drew_on(rows), np.zeros((rows.rows, terms.item_vectors.shape[1]), "f4")
    if len(buyers := np.flatnonzero(drew_on >= 2)):
        blend = scorer.blend(rows.purchases.take(buyers), drew_on[buyers])
        vectors[buyers] *= blend.likes_weights[:, None]
        extra[buyers], votes[buyers] = blend.vectors, blend.voters.values[blend.voters.indptr[:-1]]
    return np.hstack([vectors, extra]), votes
