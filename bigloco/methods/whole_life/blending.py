"""Chooses the weights of a history's terms, for each of a few numbers of purchases.

A held-out user shows that many of their purchases, drawn at random, and the rest are to be found.
Each term is worked out once for a few hundred likely items, after which a trial is only a sum.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypedDict

import numpy as np

from bigloco.configs.history import TERMS, WeightTable
from bigloco.kernels.blending import blend_precisions
from bigloco.kernels.block import Block
from bigloco.methods.whole_life.candidates import Candidates, listed_in
from bigloco.model.model import Inputs, Model
from bigloco.runtime.executor import Runtime
from bigloco.scoring.metrics import DEPTH
from bigloco.scoring.scorer import Scorer
from bigloco.training.data import Sample

LENGTHS = (1, 3, 10, 30, 100)
#: For each length: the most cases, how many one user may give, and the fewest users worth trying.
_CASES, _MOST_DRAWS, _FEWEST_USERS = 1000, 4, 20
#: In units of the weights' sum, with each term scaled to the same spread.
_STEPS, _MOST_ROUNDS = (0.2, 0.1, 0.05), 4
#: A move must gain this many standard errors, which is more than any one user can give it.
_CAUTION = 1.05


class Cases(NamedTuple):
    """Held-out users, each showing the same number of purchases. A user may come several times."""

    #: Rows of the sample.
    users: np.ndarray
    shown: Block
    hidden: Block


class LengthReport(TypedDict):
    """mAP@100 on the held-out users for whom the weights were chosen."""

    purchases: int
    users: int
    map: float
    likes_alone_map: float
    purchases_alone_map: float


def draw_cases(sample: Sample, seed: int) -> dict[int, Cases]:
    """For each of `LENGTHS` at which enough users have something left to find."""
    rng, drawn = np.random.default_rng([seed, 2]), {}
    for length in LENGTHS:
        able = np.flatnonzero(sample.truth.counts > length)
        if len(able) < _FEWEST_USERS:
            break
        most = _CASES if length <= 10 else _CASES * 10 // length
        users = np.sort(np.tile(rng.permutation(able), _MOST_DRAWS)[:most])
        rows = Block(sample.truth.indptr, sample.truth.indices).take(users)
        of_entries = rows.row_of_entries()
        shuffled = np.argsort(of_entries + rng.random(len(of_entries)))
        shown = np.zeros(len(shuffled), bool)
        shown[shuffled] = np.arange(len(shuffled)) - rows.indptr[of_entries] < length
        drawn[length] = Cases(users, rows.keep(shown), rows.keep(~shown))
    return drawn


@dataclass(frozen=True)
class _Trials:
    """Cases × terms × candidates, with each case's true items first and its unused places last."""

    terms: np.ndarray
    listed: np.ndarray
    hits: np.ndarray
    cases: Cases

    @staticmethod
    def of(terms: np.ndarray, items: np.ndarray, cases: Cases) -> "_Trials":
        true = listed_in(items, cases.hidden)
        order = np.argsort((items < 0).view(np.int8) - true.view(np.int8), axis=1, kind="stable")
        terms = np.take_along_axis(terms * (items >= 0)[:, None], order[:, None], axis=2)
        return _Trials(
            np.ascontiguousarray(terms), (items >= 0).sum(axis=1), true.sum(axis=1), cases
        )

    def precisions(self, weights: np.ndarray) -> np.ndarray:
        """Each user's average precision, averaged over their cases."""
        out, users = np.empty(len(self.terms)), self.cases.users
        scratch = np.empty(self.terms.shape[2], np.float32), np.empty(DEPTH + 1, np.int32)
        weights = weights.astype(np.float32)
        blend_precisions(self.terms, weights, self.listed, self.hits, *scratch, out)
        out /= np.minimum(self.cases.hidden.counts, DEPTH)
        cases = np.bincount(users)
        return np.bincount(users, out)[cases > 0] / cases[cases > 0]

    def spreads(self) -> np.ndarray:
        """How much each term varies among one user's candidates."""
        counts = np.maximum(self.listed, 1)[:, None]
        means = self.terms.sum(axis=2, dtype=np.float64) / counts
        squares = np.einsum("utc,utc->ut", self.terms, self.terms) / counts
        variances = np.maximum(squares - means**2, 0).mean(axis=0)
        spreads: np.ndarray = np.sqrt(variances * (variances > 1e-6 * squares.mean(axis=0)))
        return spreads

    def slope(self, weights: np.ndarray) -> float:
        """By least squares, the chance of a purchase for each unit of score."""
        scores = weights.astype(np.float32) @ self.terms
        true = np.arange(scores.shape[1]) < self.hits[:, None]
        squares = np.square(scores, dtype=np.float64).sum()
        return float(scores[true].sum(dtype=np.float64) / squares) if squares else 0.0

    def climb(self, starts: list[list[float]], free: range) -> np.ndarray:
        """The best weights near the best of `starts`, changing only the `free` terms."""
        spreads = self.spreads()
        units = np.divide(1, spreads, out=np.zeros_like(spreads), where=spreads > 0)
        weights = max(np.array(starts) * units, key=lambda one: self.precisions(one).mean())
        best = self.precisions(weights)
        for step in _STEPS:
            for _ in range(_MOST_ROUNDS):
                before = weights
                for term in free:
                    for move in (step, -step):
                        tried = weights + move * units * (np.arange(len(units)) == term)
                        # Lists stay exact only while neither likes nor votes count against.
                        tried[[0, -1]] = np.maximum(tried[[0, -1]], 0)
                        gains = self.precisions(tried) - best
                        if gains.mean() > _CAUTION * gains.std() / np.sqrt(len(gains)):
                            weights, best = tried, best + gains
                            break
                if weights is before:
                    break
        # Steps that cancel leave rounding errors behind.
        return np.where(np.abs(weights * spreads) > 1e-9, weights, 0)


def choose_weights(
    model: Model, likes: Block, drawn: dict[int, Cases], runtime: Runtime
) -> tuple[WeightTable, list[LengthReport]]:
    """A job for one machine. `likes` has a row for each user of the sample."""
    depth = DEPTH + min(max(drawn), 30)
    candidates = Candidates(Scorer(model), Inputs.of(likes=likes), depth, runtime.run)
    tasks = [partial(_choose, candidates, length, cases) for length, cases in drawn.items()]
    chosen = [one for one in runtime.run(tasks) if one]
    return {report["purchases"]: row for row, report in chosen}, [report for _, report in chosen]


def _choose(
    candidates: Candidates, length: int, cases: Cases
) -> tuple[list[float], LengthReport] | None:
    """None if too few users have anything found for them, as then only noise would choose."""
    items, terms, by_purchases = candidates.terms(cases.users, cases.shown)
    both = _Trials.of(terms, items, cases)
    # Items that only likes nominated would flatter whatever goes with likes.
    alone = _Trials.of(terms[:, :, :by_purchases], items[:, :by_purchases], cases)
    del terms
    likes, count = np.eye(len(TERMS))[0], len(TERMS)
    starts = [[0.6 / length**0.5, 0, 0.25, 0.15, 0.15], [0.5 / length**0.5, 0, 0, 0, 0.5]]
    with_likes = both.climb([*starts, [0.9, 0, 0.02, 0.02, 0.06]], range(count))
    without = alone.climb([[0, 0.2, 0.4, 0.2, 0.2], [0, 0.4, 0, 0, 0.6]], range(1, count))
    if np.count_nonzero(alone.precisions(without)) < _FEWEST_USERS:
        return None
    report = LengthReport(
        purchases=length,
        users=len(np.unique(cases.users)),
        map=float(both.precisions(with_likes).mean()),
        likes_alone_map=float(both.precisions(likes).mean()),
        purchases_alone_map=float(alone.precisions(without).mean()),
    )
    # Scores must compare across users, so each blend is put on the scale of likes alone.
    scaled = [_on_scale(both, weights, likes) for weights in (with_likes, without)]
    return [*scaled[0], *scaled[1][1:]], report


def _on_scale(trials: _Trials, weights: np.ndarray, model: np.ndarray) -> np.ndarray:
    mine, theirs = trials.slope(weights), trials.slope(model)
    # Where scores tell nothing of the chance, the spread of likes is all there is to go by.
    factor = mine / theirs if mine > 0 and theirs > 0 else float(trials.spreads()[0]) or 1.0
    return np.asarray(weights * factor)
