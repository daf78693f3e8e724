"""The steps of a counting sort, and the merging of repeated pairs."""

import numpy as np

from bigloco.kernels.jit import kernel
from bigloco.kernels.vectors import prefetch

_AHEAD = 64


@kernel
def tally(keys: np.ndarray, counts: np.ndarray) -> None:
    for key in keys:
        counts[np.uint32(key)] += 1


@kernel
def claim_places(keys: np.ndarray, first_key: int, cursors: np.ndarray, out: np.ndarray) -> None:
    """Give each entry the next free place in its key's run, which keeps the sort stable."""
    for i in range(len(keys)):
        prefetch(cursors, keys[min(i + _AHEAD, len(keys) - 1)] - first_key)
        key = np.uint64(keys[i] - first_key)
        out[i] = cursors[key]
        cursors[key] += 1


@kernel
def put(values: np.ndarray, places: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(places)):
        prefetch(out, places[min(i + _AHEAD, len(places) - 1)])
        out[np.uint64(places[i])] = values[i]


@kernel
def find_repeats(
    indptr: np.ndarray, columns: np.ndarray, base: int, seen: np.ndarray, firsts: np.ndarray
) -> None:
    """For each entry, find the first entry of its row that has the same column.

    `seen` starts at -1 and carries over between calls; `base` counts the earlier calls' entries.
    """
    for row in range(len(indptr) - 1):
        for entry in range(indptr[row], indptr[row + 1]):
            prefetch(seen, columns[min(entry + _AHEAD, len(columns) - 1)])
            column = np.uint32(columns[entry])
            if seen[column] < base + indptr[row]:
                seen[column] = base + entry
            firsts[entry] = seen[column] - base
