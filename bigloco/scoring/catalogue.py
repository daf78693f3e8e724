"""Exact top-N over items, skipping those that cannot enter the list.

Items are scanned from the longest factor to the shortest. By Cauchy-Schwarz, no later item scores
above |user| × the longest factor left + the largest bias left, so a user whose list already beats
that leaves the batch.
"""

import numpy as np

from bigloco.kernels.block import ONES, Block
from bigloco.kernels.ranking import Shelf, collect, empty_heaps, unpack

_USERS = 512
_TILE_SCORES = 1 << 18
_FIRST_TILE = 128
#: Far above float32's rounding error in a dot product, relative to the vectors' lengths.
_SLACK = 2e-5


def _lengths(rows: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", rows, rows))


def _largest_from_here(values: np.ndarray) -> np.ndarray:
    return np.maximum.accumulate(values[::-1])[::-1]


class Catalogue:
    """The eligible items, arranged for scanning. Holds a copy of their factors."""

    def __init__(
        self,
        order: np.ndarray,
        eligible: np.ndarray,
        factors: np.ndarray | None,
        bias: np.ndarray | None,
    ) -> None:
        """`order` lists items by who wins a tie. Without factors, the caller brings scores."""
        self._order = np.append(order, -1).astype(np.int32)
        keys = np.empty(len(order), np.int32)
        keys[order] = np.arange(len(order))
        bias = np.zeros(len(order), np.float32) if bias is None else bias.astype(np.float32)
        items = np.flatnonzero(eligible).astype(np.int32)
        if factors is None:
            factors = np.empty((len(order), 0), np.float32)
        else:
            promise = np.maximum(
                *(v / (np.abs(v).max() + 1e-30) for v in (_lengths(factors), bias))
            )
            items = items[np.argsort(-promise[items], kind="stable")]
        self._shelf = Shelf(np.ascontiguousarray(factors[items]), bias[items], items, keys[items])
        self._longest = _largest_from_here(_lengths(self._shelf.factors))
        self._highest = _largest_from_here(self._shelf.bias)
        self._bias_size = float(np.abs(bias).max())

    def __len__(self) -> int:
        return len(self._shelf.items)

    def search(
        self, embeddings: np.ndarray, top: int, excluded: Block
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each user's best items and their scores. A list that falls short is padded with -1."""
        heaps = empty_heaps(len(embeddings), min(top, len(self)))
        if heaps.size:
            lengths = _lengths(embeddings)
            slack = np.float32(_SLACK) * (lengths * self._longest[0] + np.float32(self._bias_size))
            for start in range(0, len(embeddings), _USERS):
                users = np.arange(start, min(start + _USERS, len(embeddings)))
                self._scan(users, embeddings, lengths, slack, excluded, heaps)
        return self._finish(heaps)

    def _scan(
        self, users: np.ndarray, embeddings: np.ndarray, lengths: np.ndarray, slack: np.ndarray,
        excluded: Block, heaps: np.ndarray,
    ) -> None:  # fmt: skip
        first, batch = 0, embeddings[users]
        while len(users):
            last = first + min(max(first, _FIRST_TILE), _TILE_SCORES // len(users))
            tile = batch @ self._shelf.factors[first:last].T
            collect(tile, users, first, embeddings, slack, self._shelf, excluded, heaps)
            if (first := last) >= len(self):
                return
            reach = lengths[users] * self._longest[first] + self._highest[first] + slack[users]
            if not (hopeful := reach >= unpack(heaps[users, 0])[1]).all():
                users, batch = users[hopeful], batch[hopeful]

    def select(
        self, scores: np.ndarray, top: int, excluded: Block
    ) -> tuple[np.ndarray, np.ndarray]:
        """The same, from every item's score before its bias."""
        heaps = empty_heaps(len(scores), min(top, len(self)))
        if heaps.size:
            tile = (
                scores if len(self) == scores.shape[1] else scores.take(self._shelf.items, axis=1)
            )
            no_slack, no_factors = np.zeros(len(scores), np.float32), ONES.reshape(0, 0)
            collect(
                tile, np.arange(len(scores)), 0, no_factors, no_slack, self._shelf, excluded, heaps
            )
        return self._finish(heaps)

    def _finish(self, heaps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        keys, scores = unpack(np.sort(heaps)[:, ::-1])
        return self._order[keys], scores
