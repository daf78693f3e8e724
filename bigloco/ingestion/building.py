"""Gives ids their final numbers, and writes each matrix both ways round."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from bigloco.ingestion.pairs import Pairs, known_only
from bigloco.ingestion.sorting import Rows, Spool, Tally, entries_of, group_by_row
from bigloco.runtime import progress
from bigloco.runtime.executor import one_ahead
from bigloco.store.ids import Ids
from bigloco.store.matrix import Fields, Matrix, MatrixWriter
from bigloco.store.store import RELATIONS, Relation
from bigloco.store.transaction import Transaction

_COUNT_BITS = 26


def final_order(
    ids: Ids, settled: int, keep: np.ndarray, counts: np.ndarray | None = None
) -> np.ndarray:
    """The ids to keep: the first `settled` as they stand, then the rest by falling count.

    Popular columns side by side stay in the processor's cache. Ties go by a hash of the id, so
    the order of a file's rows changes nothing, and any run of users is a fair sample.
    """
    keys = (ids.text.hashes() + (ids.spaces.astype(np.uint64) << 48))[settled:]
    if counts is not None:
        keys >>= _COUNT_BITS
        keys |= ~np.minimum(counts[settled:], 2**_COUNT_BITS - 1).view(np.uint64) << (
            64 - _COUNT_BITS
        )
    order = np.concatenate([np.arange(settled), settled + np.argsort(keys)])
    return order if keep.all() else order[keep[order]]


@dataclass
class Merged:
    """A matrix with final rows and no repeats, whose columns await their final numbers."""

    name: str
    pairs: Pairs
    spool: Spool
    column_counts: np.ndarray

    @staticmethod
    def of(name: str, pairs: Pairs, users: int, order: np.ndarray, columns: int) -> "Merged":
        spool = Spool(pairs.runtime.new_folder(), lambda: pairs.room() / pairs.sharing)
        tally = Tally()
        rows = pairs.by_user(users, columns, order, latest_wins=name == "ratings")
        with progress.stage(f"Sorting {name}", len(order)) as advance:
            for indptr, fields in one_ahead(rows):
                tally.add(fields["indices"], columns)
                spool.append({"indptr": indptr, **fields})
                advance(len(indptr) - 1)
        return Merged(name, pairs, spool, tally.counts(columns))

    def write(
        self, writing: Transaction, users: int, order: np.ndarray, numbers: np.ndarray
    ) -> Relation:
        """Transpose twice. Each sort is stable, so both results have their columns in order."""
        pieces = ((piece.pop("indptr"), piece) for piece in self.spool.drain())
        renumbered = (
            known_only({**one, "indices": numbers[one["indices"]]}) for one in entries_of(pieces)
        )
        thing = f"by_{RELATIONS[self.name][1]}"
        by_column, counts = self._transpose(
            writing, thing, renumbered, self.column_counts[order], users
        )
        by_user, _ = self._transpose(
            writing, "by_user", stored_entries(by_column), counts, len(order)
        )
        return Relation(by_user, by_column)

    def _transpose(
        self,
        writing: Transaction,
        side: str,
        batches: Iterable[Fields],
        counts: np.ndarray,
        columns: int,
    ) -> tuple[Matrix, np.ndarray]:
        pairs, tally = self.pairs, Tally()

        def flipped() -> Iterator[Fields]:
            for batch in batches:
                tally.add(batch["row"], columns)
                yield {**batch, "row": batch["indices"], "indices": batch["row"]}

        writer = MatrixWriter(writing.folder / f"{self.name}/{side}", columns, pairs.fields)
        rows = group_by_row(
            flipped(), counts, pairs.fields, pairs.room(), pairs.runtime.new_folder()
        )
        with progress.stage(
            f"Writing {self.name} {side.replace('_', ' ')}", len(counts)
        ) as advance:
            for indptr, fields in rows:
                writer.append(indptr, fields)
                advance(len(indptr) - 1)
        return writer.close(writing), tally.counts(columns)


def stored_entries(matrix: Matrix) -> Iterator[Fields]:
    pieces: Iterable[Rows] = (matrix.read_fields(*span) for span in matrix.spans())
    return entries_of(pieces)
