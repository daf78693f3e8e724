"""Ranking metrics. Each takes lists and the true purchases, and gives one number for each user."""

import numpy as np

from bigloco.kernels.block import Block

DEPTH = 100
CUTOFFS = (1, 3, 5, 10, 20)
METRICS = (
    f"map@{DEPTH}",
    *(f"ndcg@{k}" for k in (10, DEPTH)),
    *(f"{name}@{k}" for name in ("precision", "recall") for k in CUTOFFS),
)
#: True items for each user, on average.
_FEW = 6


def hits(items: np.ndarray, truth: Block) -> np.ndarray:
    """Users × `DEPTH`: whether each place of each list holds a true item. Short lists miss."""
    listed, rows = items[:, :DEPTH], truth.row_of_entries()
    found = np.zeros((len(items), DEPTH), bool)
    if len(rows) <= _FEW * len(items):
        # With few true items, looking for each in its list is quicker than the reverse.
        entries, places = np.nonzero(listed[rows] == truth.indices[:, None])
        found[rows[entries], places] = True
        return found
    true = np.append(np.sort(rows.astype(np.int64) << 32 | truth.indices), np.iinfo(np.int64).max)
    listed = np.arange(len(items))[:, None] << 32 | listed
    found[:, : listed.shape[1]] = true[np.searchsorted(true, listed)] == listed
    return found


def average_precision(found: np.ndarray, relevant: np.ndarray) -> np.ndarray:
    """Σ precision@k over the hits, divided by min(true items, 100), as in KDD Cup 2012."""
    rows, places = np.nonzero(found)
    earlier = np.arange(len(rows)) - np.searchsorted(rows, rows)
    sums = np.bincount(rows, (earlier + 1) / (places + 1), len(found))
    averages: np.ndarray = sums / np.minimum(relevant, DEPTH)
    return averages


def ndcg(found: np.ndarray, relevant: np.ndarray, cutoff: int) -> np.ndarray:
    """Σ 1 / log2(1 + k) over the hits, divided by the most that the user's true items allow."""
    gains = 1 / np.log2(np.arange(2, cutoff + 2))
    shares: np.ndarray = (
        found[:, :cutoff] @ gains / gains.cumsum()[np.minimum(relevant, cutoff) - 1]
    )
    return shares


def all_metrics(items: np.ndarray, truth: Block) -> dict[str, np.ndarray]:
    """Precision@k is hits / k, even for a shorter list; recall@k is hits / true items.

    Every user must have at least one true item.
    """
    found, relevant = hits(items, truth), truth.counts
    counts = {k: found[:, :k].sum(axis=1) for k in CUTOFFS}
    values = [
        average_precision(found, relevant),
        *(ndcg(found, relevant, k) for k in (10, DEPTH)),
        *(count / k for k, count in counts.items()),
        *(count / relevant for count in counts.values()),
    ]
    return dict(zip(METRICS, values, strict=True))
