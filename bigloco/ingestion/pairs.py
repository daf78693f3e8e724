"""Numbered pairs on their way from a table to a matrix."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from bigloco.ingestion.entries import check_range, columns_of, keys_of, row_counts, sort, taken
from bigloco.ingestion.repeats import merge_repeats
from bigloco.ingestion.sorting import Rows, Spool, Tally, group_by_row
from bigloco.kernels.block import offsets_of
from bigloco.runtime.executor import Runtime
from bigloco.store.matrix import FIELDS, Fields


@dataclass
class Pairs:
    """The entries of one matrix, in any order and with repeats."""

    runtime: Runtime
    room: Callable[[], float]
    #: How many matrices wait in memory beside this one.
    sharing: int = 1
    size: int = 0
    names: set[str] = field(default_factory=lambda: {"indices"})

    def __post_init__(self) -> None:
        self._spool = Spool(self.runtime.new_folder(), lambda: self.room() / self.sharing)
        self._tally = Tally()
        self._some_lack_values = False

    @property
    def fields(self) -> list[str]:
        return [name for name in FIELDS if name in self.names]

    def add(self, entries: Fields) -> None:
        if len(entries["row"]):
            self.size += len(entries["row"])
            self.names.update(entries)
            self._some_lack_values |= "data" not in entries
            if self._some_lack_values and "data" in self.names:
                self.names.add("implied")
            self._tally.add(entries["row"], int(entries["row"].max()) + 1)
            self._spool.append(entries)

    def by_user(
        self, users: int, columns: int, order: np.ndarray | None = None, latest_wins: bool = False
    ) -> Iterator[Rows]:
        """The rows of `users`, rearranged into `order`, merged as in a store. Works once."""
        counts, batches = self._tally.counts(users), self._spool.drain()
        self._tally, folder = Tally(), self.runtime.new_folder()
        if order is not None:
            numbers, counts = inverse(order, users), counts[order]
            batches = (known_only({**one, "row": numbers[one["row"]]}) for one in batches)
        for indptr, fields in group_by_row(batches, counts, self.fields, self.room(), folder):
            rows = np.repeat(np.arange(len(indptr) - 1), np.diff(indptr))
            check_range(fields["indices"], 0, columns)
            found = {"key": keys_of(rows, fields.pop("indices")), **fields}
            sort(found)
            found = merge_repeats(found, latest_wins=latest_wins)
            if "data" in found and not latest_wins:
                found = taken(found, found["data"] != 0)
            keys = found.pop("key")
            lengths = row_counts(keys, 0, len(indptr) - 1, None)
            yield offsets_of(lengths), {"indices": columns_of(keys), **found}


def inverse(order: np.ndarray, size: int) -> np.ndarray:
    """For each of `size` old numbers, its place in `order`, or -1."""
    numbers = np.full(size, -1, np.int32)
    numbers[order] = np.arange(len(order), dtype=np.int32)
    return numbers


def known_only(fields: Fields) -> Fields:
    known = (fields["row"] | fields["indices"]) >= 0
    return fields if known.all() else {name: array[known] for name, array in fields.items()}
