"""Friend votes: α times the sum of the rows of R that belong to a user's own friends."""

import numpy as np

from bigloco.errors import InputError
from bigloco.methods.training import Training
from bigloco.model.model import Votes, Weighting
from bigloco.scoring.scorer import one_hot
from bigloco.store.ids import Ids
from bigloco.store.store import FRIENDS

WEIGHTS = (0.0, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0)


def bytes_needed(data: Training) -> int:
    if not data.options.friend_votes:
        return 0
    ids = sum(data.store.stored_ids(kind).nbytes for kind in ("pages", "users"))
    return 3 * ids + 2 * data.purchases.by_user.nbytes


def pages_and_users(data: Training) -> tuple[Ids, np.ndarray]:
    """The store's pages, then users who are nobody's friend yet; and each one's user, or -1."""
    pages, users = (data.store.stored_ids(kind).load() for kind in ("pages", "users"))
    numbers = pages.add(users.text, space(data))
    behind = np.full(len(pages), -1, np.int32)
    behind[numbers] = np.arange(len(users))
    return pages, behind


def space(data: Training) -> int:
    if FRIENDS not in data.store.facts["sources"]:
        raise InputError("--friend-votes needs links between users. Ingest them with --friends.")
    return data.store.facts["sources"].index(FRIENDS)


def votes(data: Training, buyer_weights: np.ndarray, weight: float) -> Votes:
    behind = pages_and_users(data)[1]
    counted = (behind >= 0) & data.warm[behind]
    weighting = Weighting(counted * np.float32(weight))
    return Votes(
        weighting, one_hot(np.where(counted, behind, -1)), buyer_weights, data.purchases.by_user
    )
