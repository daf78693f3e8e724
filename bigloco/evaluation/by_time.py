"""The split by time, and what it does with likes that have no time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from bigloco.errors import InputError
from bigloco.evaluation.held_out import HeldOut
from bigloco.evaluation.splits import Fold, likes_of
from bigloco.kernels.text import Text
from bigloco.runtime import budget
from bigloco.runtime.progress import log
from bigloco.store.arrays import Array
from bigloco.store.matrix import NO_TIME, Matrix
from bigloco.training.data import Training
from bigloco.training.filters import Columns, Rule
from bigloco.training.recency import purchase_times

_MOST_SOURCES = 256


@dataclass(frozen=True)
class Untimed:
    """The likes that have no time."""

    #: The sources in which none has one, and their pages. They are used whole, as a profile is.
    sources: list[str]
    pages: Columns | None = None
    #: How many there are in the other sources. Any of them could come after the split.
    left_out: int = 0

    @staticmethod
    def of(data: Training) -> "Untimed":
        store = data.store
        if not store.has("likes") or "likes" in store.facts.timed:
            return Untimed([])
        by_page, spaces = store.relation("likes").by_column, store.stored_ids("pages").source
        if "time" not in by_page.fields:
            return Untimed(list(store.facts.sources))
        tasks = [partial(_count, by_page, spaces, *share) for share in by_page.spans()]
        lacking, timed = np.sum(data.runtime.run(tasks), axis=0)
        whole = (lacking > 0) & (timed == 0)
        return Untimed(
            [store.facts.sources[space] for space in np.flatnonzero(whole)],
            Columns(np.packbits(whole[spaces.read()]).tobytes()) if whole.any() else None,
            int(lacking[~whole].sum()),
        )


def _count(by_page: Matrix, spaces: Array, start: int, stop: int) -> np.ndarray:
    """For each source, the number of these pages' likes without a time, and with one."""
    indptr, read = by_page.reader(start, stop)
    source, timed = np.repeat(spaces.read(start, stop), np.diff(indptr)), read("time") != NO_TIME
    return np.array([np.bincount(source[m], minlength=_MOST_SOURCES) for m in (~timed, timed)])


def by_time(data: Training, folds: int, before: Any, untimed: Untimed) -> Iterator[Fold]:
    """Train on what happened before a time, and test on users who first bought after it.

    Without `before`, the later half of the users is cut into one period for each fold.
    """
    if "purchases" not in data.store.facts.timed:
        raise InputError(
            "--split time needs a time for every purchase. Ingest them with "
            "--items-columns time=COLUMN, as ISO text or epoch numbers."
        )
    if {"likes", "purchases"}.intersection(data.store.facts.valued):
        log.warning("Values are sums over all time, so this split ignores those that have times.")
    tests = _periods(data, folds, None if before is None else _parse_time(before))
    budget.release_freed_memory()
    for cut, held_out in tests.items():
        training = replace(data, rule=Rule(before=cut, timeless=untimed.pages))
        yield Fold(training, replace(held_out, likes=likes_of(training)), before=_iso(cut))


def _periods(data: Training, folds: int, before: int | None) -> dict[int, HeldOut]:
    """The users who first bought in each period, by its start."""
    purchases = data.purchases.by_user
    firsts = purchase_times(purchases, np.minimum)
    known = firsts[data.warm]
    low, high, cuts = int(known.min()), int(known.max()), [before]
    if before is None:
        shares = np.linspace(0.5, 1, folds + 1)[:-1]
        cuts = np.unique(np.quantile(known, shares, method="higher", overwrite_input=True)).tolist()
    del known
    starts = [cut for cut in cuts if cut is not None and low < cut <= high]
    if not starts:
        raise InputError(
            f"First purchases run from {_iso(low)} to {_iso(high)}, so there are no users on one "
            "side of the split. Pass --before with a time between them."
        )
    return {
        start: HeldOut.of(
            np.flatnonzero((firsts >= start) & (firsts < end)).astype(np.int32),
            purchases,
            likes_of(data),
            data.runtime.new_folder(),
        )
        for start, end in zip(starts, [*starts[1:], high + 1], strict=True)
    }


def _parse_time(value: Any) -> int:
    from bigloco.tables.times import form_of, read_times

    column = Text.of([str(value)]).to_arrow()
    form = form_of(column)
    # One number is too little to show a spreadsheet's day numbers.
    time = int(read_times(column, None if form == "day numbers" else form)[0])
    if time == NO_TIME:
        raise InputError(
            f"--before {value!r} is not a time. Write it as 2024-06-30 or in epoch seconds."
        )
    return time


def _iso(milliseconds: int) -> str:
    return f"{np.datetime64(milliseconds, 'ms').astype('datetime64[s]')}Z"
