"""Trials that rank only a shortlist of items for each held-out user.

Nearby settings put nearly the same items at the top. So every item is scored under one setting,
and its neighbours only reorder the best of those. A user whose shortlist has no true item scores
0 under them all, and costs nothing.
"""

from functools import partial

import numpy as np

from bigloco.kernels.block import Block, offsets_of
from bigloco.kernels.shortlist import candidate_scores, precision_sums
from bigloco.model.facts import Settings
from bigloco.runtime.shared import Latest
from bigloco.scoring.metrics import DEPTH, average_precision, hits
from bigloco.training.quick_trials import ItemRows, QuickTrials
from bigloco.training.regression import Solution
from bigloco.training.trials import on_all_threads

_LENGTH = 128
#: Users are added to the first few until the mean's standard error is this share of it.
_FIRST_USERS, _PRECISION = 3000, 0.02


class Shortlist:
    """A `Judge` of some of the sample's users. It is exact for each setting that has widened it."""

    def __init__(self, trials: QuickTrials, settings: Settings, most_users: int) -> None:
        self._trials, self._truth = trials, trials.sample.truth
        order = np.random.default_rng(0).permutation(self._truth.rows)
        lists = trials.lists(settings, first := order[:_FIRST_USERS], _LENGTH)
        precision = average_precision(
            hits(lists, self._truth.take(first)), self._truth.counts[first]
        )
        needed = (precision.std() / max(precision.mean(), 1e-9) / _PRECISION) ** 2
        self.users = order[: int(np.clip(needed, _FIRST_USERS, most_users))]
        if len(self.users) > len(first):
            lists = np.vstack([lists, trials.lists(settings, self.users[len(first) :], _LENGTH)])
        self._truth, self._known = self._truth.take(self.users), trials.known[self.users]
        self._fixed = average_precision(hits(lists, self._truth), self._truth.counts) * ~self._known
        self._keep(lists)

    def widen(self, settings: Settings) -> None:
        """Add each user's top items under these settings."""
        self._keep(np.hstack([self._lists, self._trials.lists(settings, self.users, _LENGTH)]))

    def _keep(self, lists: np.ndarray) -> None:
        top, self._lists = lists[:, 0], np.sort(lists)
        self._lists[:, 1:][self._lists[:, 1:] == self._lists[:, :-1]] = -1
        is_true = np.isin(
            np.arange(len(lists))[:, None] << 32 | self._lists,
            self._truth.row_of_entries().astype(np.int64) << 32 | self._truth.indices,
            kind="sort",
        )
        # Users with the same top item share many others, which then stay in the cache.
        scored = np.flatnonzero(is_true.any(axis=1) & self._known)
        self._scored = scored[np.argsort(top[scored], kind="stable")]
        listed, real = self._lists[self._scored], self._lists[self._scored] >= 0
        self._items, places = np.unique(listed[real], return_inverse=True)
        self._candidates = Block(offsets_of(real.sum(axis=1)), places.astype(np.int32))
        self._is_true, self._rows, self._scores = is_true[self._scored][real], Latest(), Latest()

    def __call__(self, settings: Settings) -> np.ndarray:
        precision = np.array(self._fixed)
        if not len(self._scored):
            return precision
        solution, items = self._trials.solve(settings), self._items[self._candidates.indices]
        key = tuple({**settings, "damping": None}.items())
        scores = self._scores.get(key, partial(self._undamped, solution)) * solution.damping[items]
        if solution.fixed_bias is not None:
            scores += solution.fixed_bias[items]
        sums = np.empty(len(self._scored))
        precision_sums(self._candidates.indptr, scores, self._is_true, DEPTH, sums)
        precision[self._scored] = sums / np.minimum(self._truth.counts[self._scored], DEPTH)
        return precision

    def _undamped(self, solution: Solution) -> np.ndarray:
        runtime, every = self._trials.runtime, ItemRows.of(solution, all_columns=True)
        items = self._rows.get(
            solution.sums.moments, lambda: runtime.on_one_machine(partial(every.take, self._items))
        )
        users = self._trials.vectors(solution, self.users[self._scored])

        def score(some: np.ndarray) -> np.ndarray:
            first, stop = int(some[0]), int(some[-1]) + 1
            candidates = self._candidates.slice(first, stop)
            out = np.empty(len(candidates.indices), np.float32)
            candidate_scores(candidates, users[first:stop], items, out)
            return out

        return on_all_threads(score, len(users), runtime.local())
