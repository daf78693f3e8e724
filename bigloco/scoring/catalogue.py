"""Exact top-N over items, skipping those that cannot enter the list.

Items are scanned from the longest factor to the shortest. By Cauchy-Schwarz, no later item scores
above |user| × the longest factor left + the largest bias left, so a user whose list already beats
that leaves the batch.
"""

from functools import cached_property

import numpy as np

from bigloco.kernels.block import ONES, Block
from bigloco.kernels.neighbours import Lookup, merge_votes
from bigloco.kernels.ranking import Candidates, Queries, collect, empty_heaps, unpack
from bigloco.kernels.scanning import PackedItems, group_bias, lengths_of, pack, scan
from bigloco.scoring.checks import check_block, check_numbers

Lists = tuple[np.ndarray, np.ndarray]


class Catalogue:
    """The eligible items, arranged for scanning. Holds a packed copy of their factors."""

    def __init__(
        self,
        order: np.ndarray,
        eligible: np.ndarray,
        factors: np.ndarray | None,
        bias: np.ndarray | None,
        scale: np.ndarray | None = None,
        extra: np.ndarray | None = None,
    ) -> None:
        """`order` lists items by who wins a tie, and `scale` multiplies each one's whole score.

        Without factors, the caller brings scores. `extra` factors are for `search_with_votes`.
        """
        parts = {"flags": eligible, "factors": factors, "biases": bias, "scales": scale}
        for name, part in (parts | {"extra factors": extra}).items():
            if part is not None and len(part) != len(order):
                raise IndexError(f"There are {len(order)} items, but {len(part)} {name}.")
        if scale is not None and not (scale >= 0).all():
            raise ValueError("The scale of an item must not be negative.")
        self._scale = None if scale is None else scale.astype(np.float32)
        self._order = np.append(order, -1).astype(np.int32)
        keys, no_factors = keys_of(order), np.empty((len(order), 0), np.float32)
        self._extra = no_factors if extra is None else extra
        bias = np.zeros(len(order), np.float32) if bias is None else bias.astype(np.float32)
        if self._scale is not None:
            bias *= self._scale
        items = np.flatnonzero(eligible).astype(np.int32)
        if factors is None:
            self._candidates = Candidates(no_factors, bias[items], items, keys[items])
            return
        factors = self._scaled(factors)
        promise = np.maximum(*(v / (np.abs(v).max() + 1e-30) for v in (lengths_of(factors), bias)))
        items = items[np.argsort(-promise[items], kind="stable")]
        self._candidates = Candidates(factors, bias[items], items, keys[items])
        packed = pack(factors, items)
        self._packed = PackedItems(packed, group_bias(bias[items]), packed, no_factors)

    def __len__(self) -> int:
        return len(self._candidates.items)

    def _scaled(self, factors: np.ndarray) -> np.ndarray:
        scaled = factors if self._scale is None else factors * self._scale[:, None]
        return np.ascontiguousarray(scaled, np.float32)

    @cached_property
    def _with_extra(self) -> tuple[PackedItems, Lookup]:
        """Built on first use, so that a job for users without purchases does not pay for it."""
        items, extra = self._candidates.items, self._scaled(self._extra)
        places = np.full(len(extra), -1, np.int32)
        places[items] = np.arange(len(items))
        return (
            self._packed._replace(extra=pack(extra, items), extra_factors=extra),
            Lookup(places, self._order, ONES if self._scale is None else self._scale),
        )

    def search(self, embeddings: np.ndarray, top: int, excluded: Block) -> Lists:
        """Each user's best items and their scores. A list that falls short is padded with -1."""
        users = len(embeddings)
        queries = Queries(embeddings, np.ones(users), np.empty((users, 0)))
        return lists_of(self._scan(_as_floats(queries), self._packed, top, excluded), self._order)

    def search_with_votes(
        self, queries: Queries, voters: Block, neighbours: Block, top: int, excluded: Block
    ) -> Lists:
        """The same with the extra factors, plus `voters` · `neighbours`, neither of them negative.

        The caller has checked `neighbours`, which is items × items.
        """
        (packed, lookup), queries = self._with_extra, _as_floats(queries)
        check_block(voters, len(queries.vectors), neighbours.rows, "purchases")
        heaps = self._scan(queries, packed, top, excluded)
        if heaps.size:
            items = (self._candidates, packed, lookup)
            scratch = (*vote_scratch(len(lookup.places)), np.empty_like(heaps[0]))
            merge_votes(voters, neighbours, queries, *items, excluded, heaps, *scratch)
        return lists_of(heaps, self._order)

    def _scan(self, queries: Queries, packed: PackedItems, top: int, excluded: Block) -> np.ndarray:
        users = len(queries.bias_weights)
        check_block(excluded, users, None, "excluded items")
        _check_shape(queries.vectors, users, self._candidates.factors.shape[1])
        _check_shape(queries.extra, users, packed.extra_factors.shape[1])
        heaps = empty_heaps(users, min(top, len(self)))
        if heaps.size:
            scan(queries, self._candidates, packed, excluded, heaps)
        return heaps

    def select(self, scores: np.ndarray, top: int, excluded: Block) -> Lists:
        """The same, from every item's score before its bias and its scale."""
        check_block(excluded, len(scores), None, "excluded items")
        _check_shape(scores, len(scores), len(self._order) - 1)
        heaps = empty_heaps(len(scores), min(top, len(self)))
        if heaps.size:
            if self._scale is not None:
                scores = scores * self._scale
            if len(self) < scores.shape[1]:
                scores = scores.take(self._candidates.items, axis=1)
            collect(scores, self._candidates, excluded, heaps)
        return lists_of(heaps, self._order)


def keys_of(order: np.ndarray) -> np.ndarray:
    """Each item's place in the order that breaks ties."""
    check_numbers(order, len(order), "items")
    keys = np.zeros(len(order), np.int32)
    keys[order] = np.arange(len(order))
    return keys


def lists_of(heaps: np.ndarray, order: np.ndarray) -> Lists:
    """Items and scores, best first. `order` ends in -1, which stands for an empty place."""
    keys, scores = unpack(np.sort(heaps)[:, ::-1])
    return order[keys], scores


def vote_scratch(items: int) -> tuple[np.ndarray, np.ndarray]:
    """The `votes` and `touched` arrays of the kernels for neighbours."""
    return np.zeros(items, np.float32), np.empty(items + 1, np.int32)


def _as_floats(queries: Queries) -> Queries:
    return Queries(*(np.ascontiguousarray(part, np.float32) for part in queries))


def _check_shape(rows: np.ndarray, users: int, width: int) -> None:
    if rows.shape != (users, width):
        raise IndexError(f"Expected {users} users with {width} values, but found {rows.shape}.")
