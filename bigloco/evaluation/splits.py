"""Ways of dividing a store into what a method may see and what it is judged on.

Test users wait in scratch, so that while a fold is fitted it holds only a mask over the users.
"""

import secrets
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from bigloco.configs.splits import LENGTHS
from bigloco.errors import InputError
from bigloco.evaluation.held_out import HeldOut, is_among, pairs_of
from bigloco.evaluation.results import FoldResult
from bigloco.runtime import budget
from bigloco.store.matrix import Matrix
from bigloco.training.data import Training
from bigloco.training.filters import Bucket, Columns


@dataclass(frozen=True)
class Fold:
    training: Training
    held_out: HeldOut
    #: With --split ratings, those to be predicted, wanted or not.
    ratings: Matrix | None = None
    #: With --split time, the end of training.
    before: str | None = None
    #: With --split items, a mask of those held out. Lists hold no others.
    new_items: np.ndarray | None = None

    def described(self) -> FoldResult:
        result: FoldResult = {
            "training_users": int(self.training.warm.sum()),
            "test_users": len(self.held_out.users),
            "before": self.before,
        }
        if self.new_items is not None:
            result["held_out_items"] = int(self.new_items.sum())
        return result


@dataclass(frozen=True)
class NotYetKnown:
    """All the pairs of some users, but for those that are known. Both arrays ascend."""

    users: np.ndarray = field(compare=False, repr=False)
    known: np.ndarray = field(compare=False, repr=False)
    #: Makes it equal to its copies on workers, without a look at the arrays.
    name: str = field(default_factory=lambda: secrets.token_hex(8))

    def holds(self, users: np.ndarray, columns: np.ndarray) -> np.ndarray:
        held = is_among(users, self.users)
        held[held] = ~is_among(pairs_of(users[held], columns[held]), self.known)
        return held


def likes_of(data: Training) -> Matrix | None:
    return data.likes.by_user if data.store.has("likes") else None


def _shares(numbers: np.ndarray, folds: int, seed: int, what: str) -> list[np.ndarray]:
    """Random shares of some numbers, each in ascending order. A single fold is a tenth."""
    if len(numbers) < max(folds, 2):
        raise InputError(
            f"{len(numbers)} {what}, too few for {max(folds, 2)} folds. Lower --folds."
        )
    np.random.default_rng([seed, 5]).shuffle(numbers)
    shares = np.array_split(numbers, folds if folds > 1 else 10)[:folds]
    for share in shares:
        share.sort()
    return shares


def by_users(data: Training, folds: int) -> Iterator[Fold]:
    """Each user with a wanted purchase is tested once."""
    users = np.flatnonzero(data.warm).astype(np.int32)
    tests = [
        HeldOut.of(share, data.purchases.by_user, likes_of(data), data.runtime.new_folder())
        for share in _shares(users, folds, data.options.seed, "users have a wanted purchase")
    ]
    del users
    budget.release_freed_memory()
    for held_out in tests:
        yield Fold(data.without_users(held_out.users.read()), held_out)


def by_history(data: Training, folds: int) -> Iterator[Fold]:
    """The folds of `by_users`, with each test user's first few purchases known to the scorer."""
    for fold in by_users(data, folds):
        yield replace(fold, held_out=replace(fold.held_out, known=LENGTHS, seed=data.options.seed))


def with_known_purchases(data: Training, held_out: HeldOut, known: int) -> Training:
    """All the data but for the test users' truth, for a method that must train on its users."""
    pairs = [
        pairs_of(batch.users[bought.row_of_entries()], bought.indices)
        for number in range(len(held_out))
        for batch in replace(held_out, known=(known,), likes=None).batches(number)
        for bought in [batch.inputs.purchases]
    ]
    shown = np.concatenate([np.empty(0, np.int64), *pairs])
    return data.without_pairs(NotYetKnown(held_out.users.read(), shown))


def _of_known_users(training: Training, truth: Matrix, folds: int) -> HeldOut:
    """Everyone in `truth`, to be scored from their likes and their purchases in `training`."""
    users = np.flatnonzero(truth.counts()).astype(np.int32)
    if not len(users):
        raise InputError(f"There are too few wanted purchases for {folds} folds. Lower --folds.")
    held_out = HeldOut.of(users, truth, likes_of(training), training.runtime.new_folder())
    return replace(held_out, purchases=training.purchases.by_user, excluded=training.bought)


def by_pairs(data: Training, folds: int) -> Iterator[Fold]:
    """Each purchase or rating is tested once."""
    for number in range(folds):
        bucket = Bucket(data.options.seed, folds if folds > 1 else 10, number)
        training, truth = data.without_pairs(bucket), data.only("purchases", bucket).by_user
        ratings = data.only("ratings", bucket).by_user if data.store.has("ratings") else None
        yield Fold(training, _of_known_users(training, truth, folds), ratings)


def by_items(data: Training, folds: int) -> Iterator[Fold]:
    """Each item with a feature and a wanted purchase is new once: training sees no buyer of it."""
    if not data.store.has("item_features"):
        raise InputError(
            "--split items scores held-out items by their features, and the store has none. "
            "Ingest --item-features or --item-profiles."
        )
    described = data.store.relation("item_features").by_user.counts() > 0
    items = np.flatnonzero(described & (data.purchases.by_column.counts() > 0))
    for share in _shares(items, folds, data.options.seed, "items have a feature and a buyer"):
        new = np.zeros(len(described), bool)
        new[share] = True
        training = data.without_items(share)
        truth = data.only("purchases", Columns.of(share, len(new))).by_user
        yield Fold(training, _of_known_users(training, truth, folds), new_items=new)
