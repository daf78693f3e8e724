"""Friend votes: α times the sum of the rows of R that belong to a user's own friends."""

import numpy as np

from bigloco.errors import InputError
from bigloco.model.model import Votes, Weighting
from bigloco.scoring.terms import one_hot
from bigloco.store.store import FRIENDS, Store
from bigloco.training.data import Training

FRIEND_WEIGHTS = (0.0, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0)


def friends_source(store: Store) -> int:
    if FRIENDS not in store.facts.sources:
        raise InputError("--friend-votes needs links between users. Ingest them with --friends.")
    return store.facts.sources.index(FRIENDS)


class Friends:
    """Matches pages to the users that they stand for."""

    def __init__(self, store: Store) -> None:
        #: The store's pages, then the users who are nobody's friend yet.
        self.pages, users = (store.stored_ids(kind).load() for kind in ("pages", "users"))
        numbers = self.pages.add(users.text, friends_source(store))
        self._users = np.full(len(self.pages), -1, np.int32)
        self._users[numbers] = np.arange(len(users))

    @staticmethod
    def bytes_needed(data: Training) -> int:
        ids = sum(data.store.stored_ids(kind).nbytes for kind in ("pages", "users"))
        return 3 * ids + 2 * data.purchases.by_user.nbytes

    def votes(self, data: Training, buyer_weights: np.ndarray, weight: float) -> Votes:
        counted = (self._users >= 0) & data.warm[self._users]
        links = one_hot(np.where(counted, self._users, -1))
        weighting = Weighting(counted * np.float32(weight))
        return Votes(weighting, links, buyer_weights, data.purchases.by_user)
