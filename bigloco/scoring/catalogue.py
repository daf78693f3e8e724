"""Exact top-N over items, skipping those that cannot enter the list.

Items are scanned from the longest factor to the shortest. By Cauchy-Schwarz, no later item scores
above |user| × the longest factor left + the largest bias left, so a user whose list already beats
that leaves the batch.
"""

import numpy as np

from bigloco.kernels.block import Block
from bigloco.kernels.ranking import Candidates, collect, empty_heaps, unpack
from bigloco.kernels.scanning import PackedItems, lengths_of, scan
from bigloco.scoring.checks import check_block


class Catalogue:
    """The eligible items, arranged for scanning. Holds a packed copy of their factors."""

    def __init__(
        self,
        order: np.ndarray,
        eligible: np.ndarray,
        factors: np.ndarray | None,
        bias: np.ndarray | None,
        scale: np.ndarray | None = None,
    ) -> None:
        """`order` lists items by who wins a tie, and `scale` multiplies each one's whole score.

        Without factors, the caller brings scores.
        """
        for name, part in {"flags": eligible, "factors": factors, "biases": bias}.items():
            if part is not None and len(part) != len(order):
                raise IndexError(f"There are {len(order)} items, but {len(part)} {name}.")
        self._scale = scale
        self._order = np.append(order, -1).astype(np.int32)
        keys = np.empty(len(order), np.int32)
        keys[order] = np.arange(len(order))
        bias = np.zeros(len(order), np.float32) if bias is None else bias.astype(np.float32)
        if scale is not None:
            bias *= scale
            factors = None if factors is None else factors * scale[:, None]
        items = np.flatnonzero(eligible).astype(np.int32)
        if factors is None:
            no_factors = np.empty((len(order), 0), np.float32)
            self._candidates = Candidates(no_factors, bias[items], items, keys[items])
            return
        lengths = lengths_of(factors)
        promise = np.maximum(*(v / (np.abs(v).max() + 1e-30) for v in (lengths, bias)))
        items = items[np.argsort(-promise[items], kind="stable")]
        self._candidates = Candidates(
            np.ascontiguousarray(factors), bias[items], items, keys[items]
        )
        self._packed = PackedItems.of(self._candidates, lengths[items])

    def __len__(self) -> int:
        return len(self._candidates.items)

    def search(
        self, embeddings: np.ndarray, top: int, excluded: Block
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each user's best items and their scores. A list that falls short is padded with -1."""
        heaps = empty_heaps(len(embeddings), min(top, len(self)))
        check_block(excluded, len(embeddings), None, "excluded items")
        _check_width(embeddings, self._candidates.factors.shape[1])
        if heaps.size:
            embeddings = np.ascontiguousarray(embeddings, np.float32)
            scan(embeddings, self._candidates, self._packed, excluded, heaps)
        return self._finish(heaps)

    def select(
        self, scores: np.ndarray, top: int, excluded: Block
    ) -> tuple[np.ndarray, np.ndarray]:
        """The same, from every item's score before its bias."""
        heaps = empty_heaps(len(scores), min(top, len(self)))
        check_block(excluded, len(scores), None, "excluded items")
        _check_width(scores, len(self._order) - 1)
        if heaps.size:
            if self._scale is not None:
                scores = scores * self._scale
            if len(self) < scores.shape[1]:
                scores = scores.take(self._candidates.items, axis=1)
            collect(scores, self._candidates, excluded, heaps)
        return self._finish(heaps)

    def _finish(self, heaps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        keys, scores = unpack(np.sort(heaps)[:, ::-1])
        return self._order[keys], scores


def _check_width(rows: np.ndarray, width: int) -> None:
    if rows.shape[1] != width:
        raise IndexError(f"Expected {width} values for each user, but found {rows.shape[1]}.")
