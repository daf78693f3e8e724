"""The part of a store that a fit may see. Holding data out never copies the store."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from bigloco.kernels.block import Block
from bigloco.kernels.products import pair_buckets
from bigloco.linalg.svd import Start
from bigloco.model.model import Inputs
from bigloco.options import FitOptions
from bigloco.runtime.executor import Runtime
from bigloco.runtime.shared import Memo
from bigloco.scoring.scorer import one_hot
from bigloco.store.store import Relation, Store


@dataclass(frozen=True)
class Bucket:
    """One of `count` random, equal shares of all (user, item) pairs."""

    seed: int
    count: int
    number: int

    def holds(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        buckets = np.empty(len(users), np.int32)
        pair_buckets(users, items, self.seed, self.count, buckets)
        return buckets == self.number


@dataclass(frozen=True)
class Rule:
    """Keeps the entries before a time, in none of the `without` buckets, and in the `only` one."""

    before: int | None = None
    without: tuple[Bucket, ...] = ()
    only: Bucket | None = None
    rows_are_users: bool = True

    def __call__(self, rows: np.ndarray, read: Callable[[str], np.ndarray]) -> np.ndarray:
        keep = np.ones(len(rows), bool) if self.before is None else read("time") < self.before
        if self.without or self.only:
            pairs = (rows, read("indices"))[:: 1 if self.rows_are_users else -1]
            for bucket in self.without:
                keep &= ~bucket.holds(*pairs)
            if self.only:
                keep &= self.only.holds(*pairs)
        return keep

    def applied(self, relation: Relation) -> Relation:
        rule = self if "time" in relation.by_user.fields else replace(self, before=None)
        if rule.before is not None:
            # A value is a sum over all time, so it could tell of what came after.
            relation = Relation(
                relation.by_user.without_values(), relation.by_column.without_values()
            )
        return (
            relation
            if rule == Rule()
            else relation.filtered(rule, replace(rule, rows_are_users=False))
        )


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
    options: FitOptions
    #: The users whose data may be seen; None for all.
    allowed: np.ndarray | None = None
    rule: Rule = field(default_factory=Rule)
    memo: Memo = field(default_factory=lambda: Memo(0))
    resumable: bool = False
    #: What tuning's SVD left for this fit's.
    start: Start | None = None

    def count(self, what: str) -> int:
        """The store's number of "users", "pages", "items", "likes" and so on, held out or not."""
        count: int = getattr(self.store.facts, what)
        return count

    def relation(self, name: str) -> Relation:
        rule = Rule(self.rule.before) if name == "likes" else self.rule
        return rule.applied(self.store.relation(name)).cached(self.memo)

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
        bought = self.purchases.by_user.counts() > 0
        return bought if self.allowed is None else bought & self.allowed

    @cached_property
    def key(self) -> str | None:
        """A digest of everything that shapes the weighted likes, if checkpoints are wanted."""
        settings = (
            self.store.snapshot.generation,
            self.options.weighting,
            self.options.seed,
            self.rule,
        )
        digest = hashlib.sha256(repr(settings).encode() + np.packbits(self.warm).tobytes())
        return digest.hexdigest()[:16] if self.resumable else None

    def without_users(self, users: np.ndarray) -> "Training":
        allowed = self.warm.copy()
        allowed[users] = False
        return replace(self, allowed=allowed)

    def without_pairs(self, bucket: Bucket) -> "Training":
        return replace(self, rule=replace(self.rule, without=(*self.rule.without, bucket)))

    def only(self, name: str, bucket: Bucket) -> Relation:
        return replace(self.rule, only=bucket).applied(self.store.relation(name))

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
