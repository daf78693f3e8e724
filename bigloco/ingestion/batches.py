"""Remembers every table that a store has taken in, so that none is taken in twice."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from bigloco.errors import InputError
from bigloco.ingestion.runs import Run, Table, runs_by_table


def _hash(*parts: Any) -> str:
    return hashlib.blake2b(repr(parts).encode(), digest_size=8).hexdigest()


def digest_of(runs: Sequence[Run], *, pairs_only: bool = False) -> int:
    """The same for the same rows, in whatever order, format and files."""
    return sum(run.digests[not pairs_only] for run in runs) % 2**64


def repeated_files(runs: Sequence[Run], batches: dict[str, str]) -> set[tuple[Table, str]]:
    """The files of folders and globs that `batches` has had, at the same path with the same rows.

    It gains a hash of each of the others. Small parts of different tables may well be alike, so
    their rows alone prove nothing.
    """
    digests = Counter[tuple[Table, str]]()
    for run in runs:
        digests.update({(run.table, f): n for f, n in run.files.items() if f != run.table.label})
    hashes = {
        (table, file): _hash(table.kind, table.space, table.removing, file, digest % 2**64)
        for (table, file), digest in digests.items()
    }
    repeated = {place for place, one in hashes.items() if one in batches}
    batches |= {one: one for one in hashes.values()}
    return repeated


def repeated_tables(runs: Sequence[Run], name: str | None, batches: dict[str, str]) -> list[Table]:
    """The tables that `batches` has had before. It gains a hash of each of the others.

    The tables of one source count both together and singly. With a `name`, they count only
    together, and only if they came under that name.
    """
    sources: dict[Any, dict[Table, list[Run]]] = defaultdict(dict)
    for table, some in runs_by_table(runs).items():
        sources[table.kind, table.space, table.removing][table] = some
    repeated: list[Table] = []
    for source, tables in sources.items():
        each = {table: _hash(source, digest_of(some)) for table, some in tables.items()}
        whole = _hash(source, digest_of([run for some in tables.values() for run in some]))
        if name is None:
            repeated += [table for table in tables if whole in batches or each[table] in batches]
        elif (tag := _hash(source, name)) not in batches:
            batches[tag] = whole
        elif batches[tag] == whole:
            repeated += tables
        else:
            raise InputError(
                f"The store has had a batch named {name!r}, with other rows of {source[0]}. "
                "If these rows are new, give --batch a new name."
            )
        batches |= {rows: rows for rows in (whole, *each.values())}
    return repeated
