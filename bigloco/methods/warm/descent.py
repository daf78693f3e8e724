"""Stratified SGD on observed ratings, for the objective

    Σ (r − b_g − b_u − b_i − q_u · p_i)² + λ₁ Σ |q_u|² + λ₂ Σ |p_i|² + λ₃ Σ b_u² + λ₄ Σ b_i².

Users are cut into stripes and items into groups. Cells that share no stripe and no group share no
parameter, so they run at once, and the result does not depend on the number of threads.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from bigloco.errors import DivergenceError
from bigloco.kernels.block import offsets_of
from bigloco.kernels.sgd import Side, rating_steps, shuffle, squared_error
from bigloco.kernels.vectors import LANE, aligned_zeros
from bigloco.methods.warm.base import rating_facts
from bigloco.runtime.executor import Runtime
from bigloco.runtime.shared import Memo
from bigloco.store.matrix import Matrix

RATING = np.dtype([("user", np.int32), ("item", np.int32), ("value", np.float32)])
STRIPE_RATINGS = 1 << 20
GROUPS = 8
_FEW_RATINGS = 200_000
_RATE, _START = 0.005, 0.015


class Penalties(NamedTuple):
    user: float
    item: float
    user_bias: float
    item_bias: float


class _Stripe(NamedTuple):
    """Ratings in order of their items' group, and where each group starts."""

    ratings: np.ndarray
    bounds: np.ndarray

    @property
    def nbytes(self) -> int:
        return self.ratings.nbytes


def records_of(matrix: Matrix, start: int = 0, stop: int | None = None) -> np.ndarray:
    block = matrix.load(start, stop)
    records = np.empty(len(block.indices), RATING)
    records["user"] = block.row_of_entries() + start
    records["item"] = block.indices
    records["value"] = block.values
    return records


def row_width(rank: int) -> int:
    """Whole cache lines, so that two threads never write to one."""
    return -(-(rank + 1) // LANE) * LANE


class Ratings:
    """A matrix of ratings as stripes, of which as many are kept as `cache` bytes allow."""

    def __init__(self, matrix: Matrix, runtime: Runtime, cache: int) -> None:
        self._matrix = replace(matrix, memo=None)
        self.runtime = runtime
        self._memo = Memo(cache)
        self.counts = [np.zeros(matrix.rows, np.int64), np.zeros(matrix.columns, np.int64)]
        for first, block in self._matrix.blocks():
            self.counts[0][first : first + block.rows] = block.counts
            self.counts[1] += np.bincount(block.indices, minlength=matrix.columns)
        indptr = offsets_of(self.counts[0])
        self.size, self.facts = int(indptr[-1]), rating_facts(self._matrix)
        self.groups = GROUPS if self.size > _FEW_RATINGS else 1
        stripes = self.groups * -(-self.size // (self.groups * STRIPE_RATINGS))
        self._spans = list(
            pairwise(np.searchsorted(indptr, np.linspace(0, self.size, stripes + 1)).tolist())
        )

    def _read(self, start: int, stop: int) -> _Stripe:
        records = records_of(self._matrix, start, stop) if stop > start else np.empty(0, RATING)
        groups = (records["item"] % self.groups).astype(np.uint8)
        return _Stripe(
            records.take(np.argsort(groups, kind="stable")),
            offsets_of(np.bincount(groups, minlength=self.groups)),
        )

    def rounds(self, rng: np.random.Generator) -> Iterator[list[_Stripe]]:
        """Every stripe once, as many at a time as there are groups."""
        for some in rng.permutation(len(self._spans)).reshape(-1, self.groups):
            spans = [self._spans[n] for n in some]
            yield self.runtime.run(
                [partial(self._memo.get, span, partial(self._read, *span)) for span in spans]
            )


@dataclass(frozen=True)
class Schedule:
    rank: int
    biases: bool
    rate: float | None
    seed: int


class Descent:
    """The parameters, and the passes that improve them."""

    def __init__(self, ratings: Ratings, penalties: Penalties, schedule: Schedule) -> None:
        self._ratings, self.penalties, self._schedule, self.epochs = ratings, penalties, schedule, 0
        self._rng, rank = np.random.default_rng([schedule.seed, 4]), schedule.rank
        mean, spread = ratings.facts["mean_rating"], ratings.facts["rating_spread"]
        self.mean = mean if schedule.biases else 0.0
        # Steps and starting values follow the size of what the factors must explain.
        scale = (spread if schedule.biases else np.hypot(spread, mean / 3)) or 1.0
        self._rate = schedule.rate or _RATE / scale
        self._bias_rate = (schedule.rate or _RATE / 2) * schedule.biases
        sides = []
        for counts, penalty, bias_penalty in zip(
            ratings.counts, penalties[:2], penalties[2:], strict=True
        ):
            factors = aligned_zeros(len(counts), row_width(rank))
            self._rng.standard_normal(dtype=np.float32, out=factors)
            factors *= (_START * np.sqrt(scale) * (counts > 0)).astype(np.float32)[:, None]
            factors[:, rank:] = 0
            # Each of a row's ratings carries an equal share of that row's penalty.
            share = 1 / np.maximum(counts, 1).astype(np.float32)
            sides.append(
                Side(factors, share * np.float32(penalty), share * np.float32(bias_penalty))
            )
        self.users, self.items = sides
        if not schedule.biases:
            # The first factor starts at the mean, which SGD is slow to reach from near zero.
            for side, counts, sign in zip(sides, ratings.counts, (1, np.sign(mean)), strict=True):
                side.factors[counts > 0, 0] += sign * np.sqrt(abs(mean))

    def run_epoch(self, of: int | None = None) -> None:
        """If the number of epochs is known, the last third cools, to remove SGD's noise."""
        groups, slowing = self._ratings.groups, 1 + self.epochs / 100
        if of:
            slowing *= max(of / 3 / (of - self.epochs), 1)
        rates = (self._rate / slowing, self._bias_rate / slowing)
        for stripes in self._ratings.rounds(self._rng):
            for turn in self._rng.permutation(groups):
                bounds = [stripe.bounds[(n + turn) % groups :] for n, stripe in enumerate(stripes)]
                cells = [
                    stripe.ratings[at[0] : at[1]]
                    for stripe, at in zip(stripes, bounds, strict=True)
                ]
                self._ratings.runtime.run(
                    [
                        partial(self._visit, cell, int(self._rng.integers(2**62)), rates)
                        for cell in cells
                    ]
                )
        self.epochs += 1
        if not all(
            -1e9 < side.factors.min() <= side.factors.max() < 1e9
            for side in (self.users, self.items)
        ):
            raise DivergenceError(
                f"Training diverged in epoch {self.epochs}, at a learning rate of "
                f"{self._rate:g}. Lower --learning-rate."
            )

    def _visit(self, cell: np.ndarray, seed: int, rates: tuple[float, float]) -> None:
        order = np.zeros(len(cell), np.int32)
        shuffle(order, seed)
        rating_steps(cell, order, self.users, self.items, self._schedule.rank, self.mean, *rates)

    def squared_error(self, records: np.ndarray, scale: Any = (-np.inf, np.inf)) -> float:
        total: float = squared_error(
            records, self.users.factors, self.items.factors, self._schedule.rank, self.mean, *scale
        )
        return total

    def objective(self) -> float:
        rounds, rank = self._ratings.rounds(np.random.default_rng(0)), self._schedule.rank
        total = sum(self.squared_error(stripe.ratings) for stripes in rounds for stripe in stripes)
        squares = [
            np.einsum("ij,ij->j", side.factors, side.factors, dtype=np.float64)
            for side in (self.users, self.items)
        ]
        sizes = [*(one[:rank].sum() for one in squares), *(one[rank] for one in squares)]
        return float(total + np.dot(self.penalties, sizes))
