"""How well a weighted sum of a few terms ranks each user's candidate items."""

import numpy as np

from bigloco.kernels.jit import kernel


@kernel
def blend_precisions(
    terms: np.ndarray, weights: np.ndarray, listed: np.ndarray, hits: np.ndarray,
    scores: np.ndarray, ranks: np.ndarray, out: np.ndarray,
) -> None:  # fmt: skip
    """out = Σ precision@k over the hits among the first len(ranks) - 1 places.

    `terms` is users × terms × candidates. A user has `listed` candidates, of which the first
    `hits` are true. A tie counts against a hit.
    """
    depth = len(ranks) - 1
    for user in range(len(terms)):
        count, found = np.uint64(listed[user]), 0
        scores[:] = 0
        for term in range(len(weights)):
            row, weight = terms[user, term], weights[term]
            for at in range(count):
                scores[at] += weight * row[at]
        for hit in range(hits[user]):
            rank, score = np.int32(0), scores[hit]
            for at in range(count):
                rank = np.int32(rank + np.int32(scores[at] >= score))
            if rank <= depth:
                ranks[found] = rank
                found += 1
        total = np.float32(0)
        for hit in range(found):
            above, rank = np.int32(0), ranks[hit]
            for at in range(np.uint64(found)):
                above = np.int32(above + np.int32(ranks[at] <= rank))
            total += np.float32(above) / np.float32(rank)
        out[user] = total
