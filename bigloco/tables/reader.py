"""Reads any table as batches of checked ids, values and times."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import IO, Any

import numpy as np

from bigloco.errors import InputError
from bigloco.runtime import progress
from bigloco.runtime.executor import one_ahead
from bigloco.runtime.location import PathLike, locate
from bigloco.store.readings import Reading
from bigloco.tables.cells import id_texts, texts
from bigloco.tables.checking import Batch
from bigloco.tables.dialect import Hints
from bigloco.tables.files import Reserve, open_files
from bigloco.tables.filters import conditions_of
from bigloco.tables.parts import File, Report
from bigloco.tables.schema import Schema, plain
from bigloco.tables.source import Source, sources_of
from bigloco.tables.table import Section, Table, examine

__all__ = ["Batch", "Reader", "Tally", "open_reader"]


@dataclass
class Reader:
    """Reads the tables of one command, and keeps the record of what it took from each."""

    #: Where bad rows go; without it, the first one is an error.
    bad_rows: IO[bytes] | None = None
    reserve: Reserve = lambda size, job: None
    summaries: list[dict[str, Any]] = field(default_factory=list)

    def read(self, data: Any, schema: Schema) -> Iterator[Batch]:
        """The batches of a table, of each of a list of tables, or of none for None."""
        if schema.is_list and _is_list_of_ids(data):
            data = {schema.required[0]: texts(id_texts(data, schema.option))}
        for source in sources_of(data):
            tally = Tally(self, self.examine(source, schema, self.open(source, schema)))
            with progress.stage(f"Reading {source.label}") as advance:
                for batch in one_ahead(tally.batches()):
                    advance(batch[schema.required[0]].size)
                    yield batch
            tally.warn()

    def open(self, source: Source, schema: Schema, earlier: Iterable[Reading] = ()) -> list[File]:
        """Look at the top of a table's files. It may be like one of the `earlier` tables."""
        earlier = list(earlier)
        named = [
            *source.chosen_columns().values(),
            *(entry.rpartition(":")[0] or entry for entry in source.chosen_attributes()),
            *(condition.column for condition in conditions_of(source.where, schema.option)),
            *(name for reading in earlier for name in reading.header or []),
        ]
        separators = {reading.list_separator for reading in earlier}
        hints = Hints(
            {plain(name) for name in named if plain(name)[:1].isalpha()},
            separators.pop() if len(separators) == 1 else None,
        )
        return open_files(source, schema, hints, lambda size, job: self.reserve(size, job))

    def examine(
        self, source: Source, schema: Schema, files: list[File], earlier: Reading | None = None
    ) -> Table:
        table = examine(source, schema, files, earlier, self.bad_rows is not None)
        self.summaries.append(table.summary)
        return table


@dataclass
class Tally:
    """Takes in the reports of a table's sections, in their order."""

    reader: Reader
    table: Table
    _lines: int = 0

    def batches(self) -> Iterator[Batch]:
        for section in self.table.sections:
            report = Report()
            for batch in section.batches(report):
                self.save_bad_rows(section, report)
                yield batch
            self.settle(section, report)

    def save_bad_rows(self, section: Section, report: Report) -> None:
        before = self._lines * section.continues
        for place, reason, content in report.bad_rows:
            record = {"input": section.label, section.unit: before + place, "reason": reason}
            assert self.reader.bad_rows
            self.reader.bad_rows.write(json.dumps({**record, "content": content}).encode() + b"\n")
        report.bad_rows.clear()

    def settle(self, section: Section, report: Report) -> None:
        """Count what was read, or raise the error at which reading stopped."""
        self.save_bad_rows(section, report)
        before, summary = self._lines * section.continues, self.table.summary
        if failure := report.failure:
            raise InputError(
                f"{section.label}, {section.unit} {before + failure.place}: {failure.reason}"
            )
        self._lines = before + report.lines
        for name, count in (+report.counts).items():
            if name != "valued":
                summary[name] = summary.get(name, 0) + count
            elif "rating" not in summary["columns"]:
                summary["columns"]["value"] = "entry"

    def warn(self) -> None:
        """Say, once the table is read, what of it was not used."""
        summary, label = self.table.summary, self.table.source.label
        if not summary["rows"]:
            passing = f" with {summary['where']}" if summary.get("filtered_rows") else ""
            progress.log.warning(f"{summary['option']} {label} has no rows{passing}.")
        if missing := summary.get("rows_without_time"):
            progress.log.warning(
                f"{missing:,} rows of {label} have no time that can be read. If times matter, "
                "write them as 2024-01-31, or pass --time-format."
            )
        if summary["bad_rows"]:
            progress.log.warning(f"Skipped {summary['bad_rows']:,} bad rows of {label}.")


def _is_list_of_ids(data: Any) -> bool:
    listed = isinstance(data, list | tuple | set | frozenset | range)
    return (listed or len(getattr(data, "shape", ())) == 1) and all(
        isinstance(one, str | int | float | np.number | None) for one in data
    )


@contextmanager
def open_reader(skip_bad_rows: PathLike | None = None) -> Iterator[Reader]:
    """A reader that stops at a bad row or, given a path, saves such rows there as JSON Lines."""
    if skip_bad_rows is None:
        yield Reader()
        return
    target = locate(skip_bad_rows)
    if target.exists() and target.size():
        with target.open() as old:
            if old.read(9) != b'{"input":':
                raise InputError(f"--skip-bad-rows would overwrite {target}. Name a new file.")
    with target.publish() as file:
        yield Reader(file)
