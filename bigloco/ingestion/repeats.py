"""The rules that make one entry of a pair's repeats."""

from collections.abc import Collection, Iterable

import numpy as np

from bigloco.kernels import sorting as kernels
from bigloco.store.matrix import FIELDS, NO_TIME, Fields


def fields_for(tables: Iterable[Collection[str]]) -> list[str]:
    """The fields, other than "indices", of a matrix made of tables that have these fields."""
    tables = list(tables)
    names = set().union(*tables)
    if "data" in names and not all("data" in table for table in tables):
        names.add("implied")
    return [name for name in FIELDS if name in names and name != "indices"]


def first_of_each(keys: np.ndarray) -> np.ndarray:
    """For each of some sorted keys, whether it differs from the one before."""
    firsts = np.ones(len(keys), bool)
    np.not_equal(keys[1:], keys[:-1], out=firsts[1:])
    return firsts


def merge_repeats(entries: Fields, *, latest_wins: bool = False) -> Fields:
    """One entry for each key. Entries must be sorted by key, and then be as they came.

    Values add up, the earliest real time stands, and the bits of "flags" are united. With
    `latest_wins`, the value with the latest time stands instead, and among equals the last.
    """
    firsts = first_of_each(entries["key"])
    if firsts.all():
        return entries
    merged = {"key": entries["key"][firsts]}
    if len(entries) == 1:
        return merged
    bounds = np.append(np.flatnonzero(firsts), len(firsts))
    for name, combine in (("revision", np.minimum), ("flags", np.bitwise_or)):
        if name in entries:
            merged[name] = combine.reduceat(entries[name], bounds[:-1])
    if latest_wins:
        return merged | _latest(entries, bounds)
    if "time" in entries:
        # NO_TIME is the least integer, so that taking 1 away wraps it round to the greatest.
        merged["time"] = np.minimum.reduceat(entries["time"] - 1, bounds[:-1]) + 1
    if "data" in entries:
        merged["data"] = np.empty(len(bounds) - 1, np.float32)
        implied = np.empty(len(bounds) - 1, np.uint8)
        given = entries.get("implied", implied[:0])
        assert len(entries["data"]) == len(firsts) and len(given) in (0, len(firsts))
        kernels.sum_values(bounds, entries["data"], given, merged["data"], implied)
        if "implied" in entries:
            merged["implied"] = implied
    return merged


def _latest(entries: Fields, bounds: np.ndarray) -> Fields:
    if "time" not in entries:
        return {"data": entries["data"][bounds[1:] - 1]}
    times, starts, lengths = entries["time"], bounds[:-1], np.diff(bounds)
    latest = np.maximum.reduceat(times, starts)
    # Where one of a pair's entries has no time, only their order can say which is the latest.
    untimed = np.minimum.reduceat(times, starts) == NO_TIME
    eligible = (times == np.repeat(latest, lengths)) | np.repeat(untimed, lengths)
    winners = np.maximum.reduceat(np.where(eligible, np.arange(len(times)), -1), starts)
    return {"data": entries["data"][winners], "time": latest}
