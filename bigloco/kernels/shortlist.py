"""Scores and average precision among a few candidate items for each user."""

import numpy as np

from bigloco.kernels.block import Block
from bigloco.kernels.jit import kernel
from bigloco.kernels.ranking import dot


@kernel
def candidate_scores(
    candidates: Block, users: np.ndarray, items: np.ndarray, out: np.ndarray
) -> None:
    """For each entry, its user's vector times its item's first columns."""
    for user in range(len(users)):
        for entry in range(candidates.indptr[user], candidates.indptr[user + 1]):
            out[entry] = dot(users[user], items[candidates.indices[entry]], users.shape[1])


@kernel
def precision_sums(
    indptr: np.ndarray, scores: np.ndarray, is_true: np.ndarray, depth: int, out: np.ndarray
) -> None:
    """For each user, Σ precision@k over the true items that are ranked within `depth`."""
    for user in range(len(out)):
        start, stop, total = np.uint64(indptr[user]), np.uint64(indptr[user + 1]), 0.0
        for entry in range(start, stop):
            if is_true[entry]:
                above = true_above = np.int32(1)
                for other in range(start, stop):
                    wins = (scores[other] > scores[entry]) | (
                        (scores[other] == scores[entry]) & (other < entry)
                    )
                    above += np.int32(wins)
                    true_above += np.int32(wins & is_true[other])
                if above <= depth:
                    total += true_above / above
        out[user] = total
