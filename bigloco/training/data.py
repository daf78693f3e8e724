"""The part of a store that a fit may see. Holding data out never copies the store."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from bigloco.configs.registry import Options
from bigloco.kernels.block import Block
from bigloco.linalg.svd import Start
from bigloco.model.facts import Settings
from bigloco.model.model import Inputs
from bigloco.runtime.executor import Runtime
from bigloco.runtime.shared import Memo
from bigloco.scoring.terms import one_hot
from bigloco.store.matrix import Matrix
from bigloco.store.store import Relation, Store
from bigloco.store.wanted import rating_line, wanted
from bigloco.training.filters import Columns, PairSet, Rule


def filled_rows(matrix: Matrix) -> np.ndarray:
    """Whether each row has an entry, in a byte for each."""
    if matrix.keep:
        parts = [block.counts > 0 for _, block in matrix.blocks()]
    else:
        parts = [np.diff(matrix.indptr.read(first, last + 1)) > 0 for first, last in matrix.spans()]
    return np.concatenate([np.zeros(0, bool), *parts])


@dataclass(frozen=True, eq=False)
class Sample:
    """Held-out users: their likes, what they bought, and what the model saw them buy."""

    users: np.ndarray
    likes: Block
    truth: Block
    seen: Block

    @property
    def inputs(self) -> Inputs:
        return Inputs(self.likes, self.seen, one_hot(self.users))


@dataclass(frozen=True, eq=False)
class Training:
    store: Store
    runtime: Runtime
    options: Options = field(default_factory=Options)
    #: The users whose data may be seen; None for all.
    allowed: np.ndarray | None = None
    rule: Rule = field(default_factory=Rule)
    memo: Memo = field(default_factory=lambda: Memo(0))
    resumable: bool = False
    #: What tuning's SVD left for this fit's, and whatever else the method carried over.
    start: Start | None = None
    carried: Mapping[str, Any] = field(default_factory=dict)
    #: Whether refunds, dislikes and low ratings are left out. Models of ratings need them all.
    wanted_only: bool = True
    #: What tuning holds out of the purchases alone, beside `rule`.
    purchase_rule: Rule = field(default_factory=Rule)
    #: The weight of each source of pages, as in "friends=2".
    source_weights: str = ""

    def count(self, what: str) -> int:
        """The store's number of "users", "pages", "items", "likes" and so on, held out or not."""
        count: int = getattr(self.store.facts, what)
        return count

    @property
    def min_rating(self) -> float | None:
        """The lowest wanted rating, if the store has ratings."""
        return self.memo.get("line", lambda: rating_line(self.store, self.options.min_rating))

    def relation(self, name: str) -> Relation:
        """The "likes", "purchases" or "ratings" that training may see."""
        if name == "likes":
            seen = Rule(self.rule.before, self.rule.timeless).applied(self.store.relation(name))
        else:
            seen = self._bought(name, self.rule, self.wanted_only)
        return seen.cached(self.memo)

    def _bought(self, name: str, rule: Rule, wanted_only: bool) -> Relation:
        stored = (
            wanted(self.store, name, self.min_rating) if wanted_only else self.store.relation(name)
        )
        return self.purchase_rule.applied(replace(rule, timeless=None).applied(stored))

    @property
    def bought(self) -> Matrix:
        """Users' purchases, wanted or not: what their lists must leave out."""
        return self._bought("purchases", self.rule, wanted_only=False).by_user

    @cached_property
    def likes(self) -> Relation:
        return self.relation("likes")

    @cached_property
    def purchases(self) -> Relation:
        return self.relation("purchases")

    @cached_property
    def history(self) -> Relation:
        """What warm models learn from: ratings if every purchase has one, else purchases."""
        return self.relation("ratings") if self.is_rated else self.purchases

    @property
    def is_rated(self) -> bool:
        return self.count("ratings") == self.count("purchases")

    @property
    def is_wide(self) -> bool:
        return self.count("pages") > self.count("users")

    @cached_property
    def warm(self) -> np.ndarray:
        """For each user, whether training sees a purchase of theirs."""
        bought = filled_rows(self.purchases.by_user)
        return bought if self.allowed is None else bought & self.allowed

    @cached_property
    def digest(self) -> str:
        """Of everything that shapes the weighted data."""
        settings = (
            self.store.snapshot.generation,
            self.options.given.get("weighting"),
            self.options.seed,
            self.rule,
            self.wanted_only and self.min_rating,
            self.purchase_rule,
            self.source_weights,
        )
        digest = hashlib.sha256(repr(settings).encode() + np.packbits(self.warm).tobytes())
        return digest.hexdigest()[:16]

    @property
    def key(self) -> str | None:
        """What checkpoints are named by, if they are wanted."""
        return self.digest if self.resumable else None

    def weighted_by(self, settings: Settings) -> "Training":
        """The data with these settings' weights for its sources."""
        weights = settings.get("source_weights", "")
        return self if weights == self.source_weights else replace(self, source_weights=weights)

    def without_users(self, users: np.ndarray) -> "Training":
        allowed = self.warm.copy()
        allowed[users] = False
        return replace(self, allowed=allowed)

    def without_pairs(self, pairs: PairSet) -> "Training":
        return replace(self, rule=replace(self.rule, without=(*self.rule.without, pairs)))

    def without_items(self, items: np.ndarray) -> "Training":
        return self.without_pairs(Columns.of(items, self.count("items")))

    def only(self, name: str, pairs: PairSet) -> Relation:
        """The wanted "purchases", or all the "ratings", among these pairs."""
        return self._bought(name, replace(self.rule, only=pairs), name == "purchases")

    def sample(self, users: np.ndarray, truth: Relation, *, cold: bool) -> Sample:
        """These users, in ascending order, to be judged on their rows of `truth`."""
        nothing = Block.empty(len(users))
        likes = (
            replace(self.likes.by_user, memo=None).take(users)
            if self.store.has("likes")
            else nothing
        )
        seen = nothing if cold else self.purchases.by_user.take(users)
        return Sample(users, likes, truth.by_user.take(users), seen)
