"""Filters on stored entries, with which data is held out and never copied."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from bigloco.kernels.products import pair_buckets
from bigloco.store.matrix import NO_TIME, EntryFilter, Matrix
from bigloco.store.store import Relation

Read = Callable[[str], np.ndarray]


class PairSet(Protocol):
    """Some (user, page or item) pairs. It must be hashable, and small enough to send in a task."""

    def holds(self, users: np.ndarray, columns: np.ndarray) -> np.ndarray: ...


@dataclass(frozen=True)
class Bucket:
    """One of `count` random, equal shares of all pairs."""

    seed: int
    count: int
    number: int

    def holds(self, users: np.ndarray, columns: np.ndarray) -> np.ndarray:
        buckets = np.empty(len(users), np.int32)
        pair_buckets(users, columns, self.seed, self.count, buckets)
        return np.equal(buckets, self.number)


@dataclass(frozen=True)
class Columns:
    """All pairs with one of some items, which are kept as a bit for each."""

    bits: bytes

    @staticmethod
    def of(columns: np.ndarray, count: int) -> "Columns":
        return Columns(np.packbits(np.isin(np.arange(count), columns)).tobytes())

    def holds(self, users: np.ndarray, columns: np.ndarray) -> np.ndarray:
        held: np.ndarray = np.unpackbits(np.frombuffer(self.bits, np.uint8)).view(bool)[columns]
        return held


@dataclass(frozen=True)
class Rule:
    """Keeps the entries before a time, in none of the `without` sets, and in the `only` one."""

    before: int | None = None
    #: With `before`, the only pairs that may be seen although they have no time.
    timeless: PairSet | None = None
    without: tuple[PairSet, ...] = ()
    only: PairSet | None = None
    #: A value is a sum over all time, so with `before` it could tell of what came after.
    hides_values: bool = True
    rows_are_users: bool = True

    def __call__(self, rows: np.ndarray, read: Read) -> np.ndarray:
        keep = np.ones(len(rows), bool)
        if self.without or self.only or self.timeless:
            pairs = (rows, read("indices"))[:: 1 if self.rows_are_users else -1]
        if self.before is not None:
            times = read("time")
            timed = times != NO_TIME
            keep = (times < self.before) & (
                timed | self.timeless.holds(*pairs) if self.timeless else timed
            )
        for some in self.without:
            keep &= ~some.holds(*pairs)
        return keep & self.only.holds(*pairs) if self.only else keep

    def applied(self, relation: Relation) -> Relation:
        rule = self if "time" in relation.by_user.fields else replace(self, before=None)
        if rule.before is None and not rule.without and not rule.only:
            return relation
        sides = [relation.by_user, relation.by_column]
        if rule.before is not None and rule.hides_values:
            sides = [side.without_values() for side in sides]
        return Relation(
            also_filtered(sides[0], rule),
            also_filtered(sides[1], replace(rule, rows_are_users=False)),
        )


@dataclass(frozen=True)
class _Both:
    first: EntryFilter
    second: EntryFilter

    def __call__(self, rows: np.ndarray, read: Read) -> np.ndarray:
        return np.logical_and(self.first(rows, read), self.second(rows, read))


def also_filtered(matrix: Matrix, keep: EntryFilter) -> Matrix:
    """The matrix with one more filter."""
    return replace(matrix, keep=_Both(matrix.keep, keep) if matrix.keep else keep)
