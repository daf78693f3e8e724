"""The users on whom settings are chosen."""

from dataclasses import replace

import numpy as np

from bigloco.training.data import Sample, Training, filled_rows
from bigloco.training.filters import Bucket, Rule
from bigloco.training.recency import is_timed, purchase_times

_FEWEST_USERS, _MOST_USERS = 10, 20_000
_SMALL_LIKES, _SMALL_USERS = 2_000_000, 15_000
#: Cutting by time must leave this share of the users and of the purchases to train on.
_LEAST_KEPT = 0.6


def is_small(data: Training) -> bool:
    return data.count("likes") < _SMALL_LIKES and data.count("users") < _SMALL_USERS


def hold_out(data: Training, cold: bool) -> tuple[Training, Sample] | None:
    """A bounded sample: a fifth of the users, or for a warm method a tenth of the purchases.

    Of large data it is a twentieth, so that the fit on all users can go on from tuning's.
    """
    rng = np.random.default_rng([data.options.seed, 1])
    most = int(np.clip(5e7 / data.count("items"), 1000, 5000))
    if not cold:
        bucket = Bucket(data.options.seed + 1, 10, 0)
        truth, rest = data.only("purchases", bucket), data.without_pairs(bucket)
        candidates = np.flatnonzero(rest.warm & filled_rows(truth.by_user))
        if len(candidates) < _FEWEST_USERS:
            return None
        users = np.sort(rng.choice(candidates, min(len(candidates), most), replace=False))
        return rest, rest.sample(users, truth, cold=False)
    candidates = np.flatnonzero(data.warm & filled_rows(replace(data.likes.by_user, memo=None)))
    if data.count("likes") >= _SMALL_LIKES:
        most = int(np.clip(len(candidates) // 20, 1000, _MOST_USERS))
    if (size := min(len(candidates) // 5, most)) < _FEWEST_USERS:
        return None
    latest = _latest(data, rng.permutation(candidates), size) if is_timed(data) else None
    users = np.sort(rng.choice(candidates, size, replace=False))
    rest, users = latest or (data.without_users(users), users)
    return rest, data.sample(users, data.purchases, cold=True)


def _latest(
    data: Training, candidates: np.ndarray, size: int
) -> tuple[Training, np.ndarray] | None:
    """The users who began to buy last, and what was known before they did."""
    firsts = purchase_times(data.purchases.by_user, np.minimum)
    users = candidates[np.argsort(firsts[candidates], kind="stable")[-size:]]
    cut = int(firsts[users].min())
    if np.mean(firsts[data.warm] < cut) < _LEAST_KEPT:
        return None
    rest = data.without_users(np.flatnonzero(firsts >= cut))
    earlier = replace(rest, purchase_rule=Rule(before=cut, hides_values=False))
    kept, every = (one.purchases.by_user.counts()[rest.warm].sum() for one in (earlier, rest))
    return earlier if kept >= _LEAST_KEPT * every else rest, np.sort(users)
