"""Stochastic gradient steps. A row of factors holds `rank` of them and then a bias."""

from typing import NamedTuple

import numpy as np

from bigloco.kernels.block import Block
from bigloco.kernels.jit import inlined, kernel
from bigloco.kernels.products import mix
from bigloco.kernels.ranking import dot, holds
from bigloco.kernels.vectors import prefetch

_AHEAD = 4
_ONE = np.float32(1)


class Side(NamedTuple):
    """The users' or the items' parameters, and each row's penalties for one of its ratings."""

    factors: np.ndarray
    penalty: np.ndarray
    bias_penalty: np.ndarray


@kernel
def shuffle(order: np.ndarray, seed: int) -> None:
    """Fill `order` with a permutation."""
    salt = mix(np.uint64(seed) + np.uint64(1))
    for i in range(len(order)):
        j = (mix(salt + np.uint64(i)) >> np.uint64(32)) * np.uint64(i + 1) >> np.uint64(32)
        order[i] = order[j]
        order[j] = i


@inlined
def _prefetch_row(factors: np.ndarray, row: int) -> None:
    for column in range(0, factors.shape[1], 16):
        prefetch(factors, row * factors.shape[1] + column)


@kernel
def rating_steps(
    ratings: np.ndarray, order: np.ndarray, users: Side, items: Side, rank: int, mean: float,
    rate: float, bias_rate: float,
) -> None:  # fmt: skip
    """One step down each rating's share of the objective: its squared error, and its penalties."""
    step, bias_step = np.float32(2 * rate), np.float32(2 * bias_rate)
    for i in range(len(order)):
        prefetch(ratings, order[min(i + 4 * _AHEAD, len(order) - 1)])
        soon = ratings[order[min(i + _AHEAD, len(order) - 1)]]
        _prefetch_row(users.factors, soon["user"])
        _prefetch_row(items.factors, soon["item"])
        rating = ratings[order[i]]
        user, item = rating["user"], rating["item"]
        q, p = users.factors[user], items.factors[item]
        error = rating["value"] - np.float32(mean) - q[rank] - p[rank] - dot(q, p, rank)
        # A heavy penalty on a row with few ratings may shrink it to zero, but not past zero.
        q[rank] += bias_step * error - min(bias_step * users.bias_penalty[user], _ONE) * q[rank]
        p[rank] += bias_step * error - min(bias_step * items.bias_penalty[item], _ONE) * p[rank]
        keep_q = _ONE - min(step * users.penalty[user], _ONE)
        keep_p = _ONE - min(step * items.penalty[item], _ONE)
        pull = step * error
        for f in range(np.uint64(rank)):
            q[f], p[f] = keep_q * q[f] + pull * p[f], keep_p * p[f] + pull * q[f]


@kernel
def squared_error(
    ratings: np.ndarray,
    users: np.ndarray,
    items: np.ndarray,
    rank: int,
    mean: float,
    low: float,
    high: float,
) -> float:
    """Of predictions clipped to [low, high]."""
    total = 0.0
    for rating in ratings:
        q, p = users[rating["user"]], items[rating["item"]]
        total += (
            rating["value"] - min(max(mean + q[rank] + p[rank] + dot(q, p, rank), low), high)
        ) ** 2
    return total


@kernel
def ranking_steps(
    purchases: Block, rows: np.ndarray, order: np.ndarray, candidates: np.ndarray,
    users: np.ndarray, items: np.ndarray, rate: float, penalty: float, seed: int,
) -> None:  # fmt: skip
    """BPR: for each purchase, one step up ln σ(its score − the score of a random unbought item)."""
    rank, salt = users.shape[1] - 1, mix(np.uint64(seed) + np.uint64(2))
    step, keep = np.float32(rate), np.float32(1 - rate * penalty)
    for i in range(len(order)):
        soon = order[min(i + _AHEAD, len(order) - 1)]
        _prefetch_row(users, rows[soon])
        _prefetch_row(items, purchases.indices[soon])
        _prefetch_row(
            items, candidates[mix(salt + np.uint64(i + _AHEAD)) % np.uint64(len(candidates))]
        )
        user, other = (
            rows[order[i]],
            candidates[mix(salt + np.uint64(i)) % np.uint64(len(candidates))],
        )
        if holds(purchases, user, other):
            continue
        q, good, bad = users[user], items[purchases.indices[order[i]]], items[other]
        margin = dot(q, good, rank) - dot(q, bad, rank) + good[rank] - bad[rank]
        pull = step / (_ONE + np.exp(margin))
        good[rank], bad[rank] = keep * good[rank] + pull, keep * bad[rank] - pull
        for f in range(np.uint64(rank)):
            before = q[f]
            q[f] = keep * before + pull * (good[f] - bad[f])
            good[f], bad[f] = keep * good[f] + pull * before, keep * bad[f] - pull * before
