"""Writes ids and the sides of matrices, a range of rows to each task."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from bigloco.ingestion import entries
from bigloco.ingestion.chunks import Stretches, finish_arrays, planned_array
from bigloco.ingestion.exchange import Exchange, Part, Sections, load_each
from bigloco.ingestion.id_lists import NumberSet, put_text, text_of
from bigloco.ingestion.numbering import IdRange, Numbering
from bigloco.ingestion.ranking import Renumbering, Routed
from bigloco.ingestion.workers import Workers
from bigloco.kernels.block import offsets_of
from bigloco.runtime.location import Location
from bigloco.store import matrix as layout
from bigloco.store.arrays import Array
from bigloco.store.ids import Ids, StoredIds
from bigloco.store.matrix import FIELDS, NO_TIME, Fields, Matrix


@dataclass(frozen=True)
class Axis:
    """The ids of one kind as the rows or columns of the new store.

    Until they are written, ids have places, among which those that go still count.
    """

    #: The edges of the ranges that tasks write, as places and as final numbers.
    cuts: np.ndarray
    starts: np.ndarray
    gone: NumberSet | None

    @staticmethod
    def of(cuts: np.ndarray, gone: np.ndarray, exchange: Exchange) -> "Axis":
        starts = cuts - np.searchsorted(np.sort(gone), cuts)
        return Axis(cuts, starts, NumberSet.of(exchange, gone) if len(gone) else None)

    @property
    def size(self) -> int:
        return int(self.starts[-1])


def _write_offsets(
    written: Stretches, name: str, array: Array, row: int, offsets: np.ndarray, exchange: Exchange
) -> None:
    """A range's first offset is the last of the range before, so only row 0 writes its own."""
    if len(offsets) > 1 or len(array) == 1:
        skipped = int(row > 0)
        written.write(name, array, row + skipped, offsets[skipped:], exchange)


def _route_ids(
    source: IdRange, renumbering: Renumbering, axis: Axis, exchange: Exchange
) -> Sections:
    ids, (order, places) = source.load(), renumbering.load()
    if axis.gone:
        stays = ~axis.gone.holds(places)
        order, places = order[stays], places[stays]
    if len(order) < len(ids) or not entries.is_ascending(order):
        ids = ids.take(order)
    more = {"source": ids.spaces, "places": places}
    return put_text(exchange, ids.text, more, np.searchsorted(places, axis.cuts))


def _write_ids(
    parts: list[Part], planned: dict[str, Array], row: int, byte: int, exchange: Exchange
) -> Stretches:
    loaded = list(load_each(parts))
    arrays = {name: np.concatenate([one.pop(name) for one in loaded]) for name in parts[0].spans}
    ids = Ids(text_of(arrays), arrays["source"])
    if not entries.is_ascending(arrays["places"]):
        ids = ids.take(entries.stable_order(arrays["places"]))
    written = Stretches()
    _write_offsets(written, "offsets", planned["offsets"], row, ids.text.offsets + byte, exchange)
    written.write("text", planned["text"], byte, ids.text.data, exchange)
    written.write("source", planned["source"], row, ids.spaces, exchange)
    return written


def write_ids(
    workers: Workers,
    location: Location,
    numbering: Numbering,
    axis: Axis,
    renumberings: Sequence[Renumbering] | None = None,
) -> StoredIds:
    """Write the ids that stay. Without `renumberings`, each keeps its place."""
    exchange = workers.exchange
    ranges = renumberings or [Renumbering(*span) for span in pairwise(numbering.cuts.tolist())]
    routed = workers.run(
        [partial(_route_ids, numbering.ids(*one[:2]), one, axis, exchange) for one in ranges],
        "Ordering ids",
    )
    exchange.discard(numbering.new_ids)
    byte_starts = np.sum([one.bounds["text"] for one in routed], axis=0).tolist()
    planned = {
        "offsets": planned_array(location / "offsets", np.int64, axis.size + 1),
        "text": planned_array(location / "text", np.uint8, byte_starts[-1]),
        "source": planned_array(location / "source", np.uint8, axis.size),
    }
    tasks = []
    for n, row in enumerate(axis.starts[:-1].tolist()):
        parts = [part for one in routed if (part := one.part(n)).length("places")]
        parts = parts or [routed[0].part(n)]
        tasks.append(partial(_write_ids, parts, planned, row, byte_starts[n], exchange))
    written = workers.run(tasks, "Writing ids")
    exchange.discard(one.packet for one in routed)
    return StoredIds(**finish_arrays(workers, planned, written))


class _Rows(NamedTuple):
    """One task's rows: their places, and where they start in the new matrix."""

    first: int
    last: int
    row: int
    entry: int
    #: How many entries the changes to earlier rows add.
    shift: int
    changes: list[Part]


class _Written(NamedTuple):
    stretches: Stretches
    marks: np.ndarray
    positive: np.ndarray
    signed: bool
    timed: bool


@dataclass(frozen=True)
class _Side:
    planned: dict[str, Array]
    stored: Matrix | None
    gone_rows: NumberSet | None
    gone_columns: NumberSet | None
    columns: int
    block_size: int
    exchange: Exchange

    def _merged(self, rows: _Rows) -> tuple[np.ndarray, Fields]:
        """The length of each row, and the fields of their entries."""
        types = {name: array.dtype for name, array in self.planned.items() if name != "indptr"}
        size = sum(part.length("key") for part in rows.changes)
        changes = entries.joined(load_each(rows.changes), size)
        counts, fields = np.zeros(rows.last - rows.first, np.int64), dict[str, np.ndarray]()
        if size:
            entries.sort(changes)
            counts = entries.row_counts(changes["key"], *rows[:2], changes.get("effect"))
        if self.stored and rows.first < self.stored.rows:
            indptr, fields = self.stored.read_fields(rows.first, rows.last)
            counts += np.diff(indptr)
            if size:
                return counts, entries.spliced(indptr, fields, rows.first, changes, types)
        else:
            fields = {**changes, "indices": entries.columns_of(changes.get("key", counts[:0]))}
        return counts, entries.filled(fields, types, len(fields["indices"]), types)

    def write(self, rows: _Rows) -> _Written:
        counts, fields = self._merged(rows)
        if self.gone_rows:
            counts = counts[~self.gone_rows.holds(np.arange(*rows[:2], dtype=np.int32))]
        if self.gone_columns:
            self.gone_columns.close_gaps(fields["indices"])
        indptr = offsets_of(counts)
        assert indptr[-1] == len(fields["indices"])
        entries.check_range(fields["indices"], 0, self.columns)
        signed = "data" in fields and bool(fields["data"].min(initial=1) <= 0)
        if signed:
            counts = np.diff(offsets_of(fields["data"] > 0)[indptr])
        timed = "time" in fields and bool(fields["time"].min(initial=0) > NO_TIME)
        indptr += rows.entry
        written = Stretches()
        unmoved = not (rows.changes or rows.shift or self.gone_columns)
        _write_offsets(written, "indptr", self.planned["indptr"], rows.row, indptr, self.exchange)
        for name, values in fields.items():
            same = self.stored.fields.get(name) if self.stored and unmoved else None
            written.write(name, self.planned[name], rows.entry, values, self.exchange, same)
        # Blocks end by a rule that does not depend on how the rows were shared out.
        numbers = rows.row + np.arange(len(indptr))
        ends = np.flatnonzero(np.diff((numbers + indptr) // self.block_size)) + 1
        marks = np.c_[numbers[ends], indptr[ends]]
        return _Written(written, marks, np.packbits(counts > 0), signed, timed)


class WrittenSide(NamedTuple):
    matrix: Matrix
    #: For each range, a bit for each of its rows: whether it has a value above 0.
    positive: list[np.ndarray]
    #: Whether some value is 0 or less, and whether every entry has a time.
    signed: bool
    timed: bool


def _stored_starts(stored: Matrix | None, cuts: np.ndarray) -> np.ndarray:
    """Where each range of rows starts among the stored entries."""
    starts = np.zeros_like(cuts)
    if stored:
        numbers, places = np.divmod(np.minimum(cuts, stored.rows), step := stored.indptr.chunk_rows)
        for number in np.unique(numbers).tolist():
            chunk = stored.indptr.read(number * step, min((number + 1) * step, stored.rows + 1))
            starts[numbers == number] = chunk[places[numbers == number]]
    return starts


def write_side(
    workers: Workers,
    location: Location,
    fields: Sequence[str],
    axes: tuple[Axis, Axis],
    changes: Sequence[Routed],
    stored: Matrix | None = None,
    revision: int = 0,
) -> WrittenSide | None:
    """Merge changes into the stored rows, and discard them. Writes nothing if no entry is left."""
    rows, columns = axes
    shifts = offsets_of(np.sum([one.growth for one in changes], axis=0))
    starts = (shifts + _stored_starts(stored, rows.cuts)).tolist()
    if not starts[-1]:
        return None
    types = FIELDS | {"revision": np.min_scalar_type(revision)}
    planned = {
        name: planned_array(location / name, types[name], starts[-1])
        for name in ("indices", *fields)
    }
    planned["indptr"] = planned_array(location / "indptr", np.int64, rows.size + 1)
    side = _Side(
        planned, stored, rows.gone, columns.gone, columns.size, layout.BLOCK_SIZE, workers.exchange
    )
    tasks = []
    for n, (first, last) in enumerate(pairwise(rows.cuts.tolist())):
        parts = [part for one in changes if (part := one.sections.part(n)).length("key")]
        mine = _Rows(first, last, int(rows.starts[n]), starts[n], int(shifts[n]), parts)
        tasks.append(partial(side.write, mine))
    label = f"Writing {location.parent.name} {location.name}".replace("_", " ")
    written = workers.run(tasks, label)
    workers.exchange.discard(one.sections.packet for one in changes)
    arrays = finish_arrays(workers, planned, (one.stretches for one in written))
    ends = np.array([[0, 0], [rows.size, starts[-1]]], np.int64)
    marks = np.unique(np.concatenate([ends, *(one.marks for one in written)]), axis=0)
    return WrittenSide(
        Matrix(columns.size, arrays.pop("indptr"), arrays, marks),
        [one.positive for one in written],
        any(one.signed for one in written),
        all(one.timed for one in written),
    )
