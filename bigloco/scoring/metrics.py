"""Ranking metrics. Each takes lists and the true purchases, and gives one number for each user."""

import numpy as np

from bigloco.kernels.block import Block

DEPTH = 100
CUTOFFS = (1, 3, 5, 10, 20)


def hits(items: np.ndarray, truth: Block) -> np.ndarray:
    """Users × `DEPTH`: whether each place of each list holds a true item. Short lists miss."""
    pairs = truth.row_of_entries().astype(np.int64) << 32 | truth.indices
    true = np.append(np.sort(pairs), np.iinfo(np.int64).max)
    listed = np.arange(len(items))[:, None] << 32 | items[:, :DEPTH]
    found = np.zeros((len(items), DEPTH), bool)
    found[:, : listed.shape[1]] = true[np.searchsorted(true, listed)] == listed
    return found


def average_precision(found: np.ndarray, relevant: np.ndarray) -> np.ndarray:
    """Σ precision@k over the hits, divided by min(true items, 100), as in KDD Cup 2012."""
    precision = found.cumsum(axis=1) / np.arange(1, DEPTH + 1)
    return (precision * found).sum(axis=1) / np.minimum(relevant, DEPTH)


def ndcg(found: np.ndarray, relevant: np.ndarray, cutoff: int) -> np.ndarray:
    """Σ 1 / log2(1 + k) over the hits, divided by the most that the user's true items allow."""
    gains = 1 / np.log2(np.arange(2, cutoff + 2))
    return found[:, :cutoff] @ gains / gains.cumsum()[np.minimum(relevant, cutoff) - 1]


def all_metrics(items: np.ndarray, truth: Block) -> dict[str, np.ndarray]:
    """Precision@k is hits / k, even for a shorter list; recall@k is hits / true items.

    Every user must have at least one true item.
    """
    found, relevant = hits(items, truth), truth.counts
    metrics = {f"map@{DEPTH}": average_precision(found, relevant)}
    metrics |= {f"ndcg@{k}": ndcg(found, relevant, k) for k in (10, DEPTH)}
    metrics |= {f"precision@{k}": found[:, :k].sum(axis=1) / k for k in CUTOFFS}
    return metrics | {f"recall@{k}": found[:, :k].sum(axis=1) / relevant for k in CUTOFFS}
