"""Delimited text as batches of cells."""

import re
from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from bigloco.errors import InputError
from bigloco.kernels.delimited import CELLS, FILLED, FIRST_CELL, LINE, OPEN_QUOTE, START
from bigloco.kernels.text import Text
from bigloco.tables.cells import Cells
from bigloco.tables.dialect import Dialect, detect, split
from bigloco.tables.schema import Schema
from bigloco.tables.source import MAX_LINE_BYTES, Source


def check_line_length(pending: bytes, label: str, line: int) -> None:
    if len(pending) > MAX_LINE_BYTES:
        raise InputError(
            f"{label}, line {line}, is longer than the limit of {MAX_LINE_BYTES >> 20} MB, "
            "or opens "
            "a quote that is never closed. If quotes are plain text in this file, pass --no-quotes."
        )


def read_delimited(
    pieces: Iterator[bytes], schema: Schema, source: Source, label: str, summary: dict[str, Any]
) -> Iterator[Cells]:
    raw, line = b"", 0
    dialect: Dialect | None = None
    marked = chain(pieces, [None])
    # Looking one piece ahead lets a short file be judged whole, with or without a last line break.
    piece = next(marked)
    for following in marked:
        raw, final, piece = raw + (piece or b""), following is None, following
        if not dialect and (dialect := detect(raw, final, schema, source, label)):
            positions = schema.find_columns(source, label, dialect.names, dialect.width)
            if _has_unnamed_times(dialect, schema, source):
                positions["time"] = 3
            summary.update(delimiter=dialect.delimiter, header=dialect.names)
            summary.setdefault("lines_above", []).extend(dialect.skipped)
            summary["columns"] = {
                role: dialect.names[at] if dialect.names else at + 1
                for role, at in positions.items()
            }
        if dialect:
            cells, table = split(raw, dialect.delimiter, source.quotes, final)
            table[:, LINE] += line
            yield _batch(raw, cells, table, dialect, positions, label, summary)
            raw, line = raw[table[-1, START] :], int(table[-1, LINE])
        check_line_length(raw, label, line + 1)


def _has_unnamed_times(dialect: Dialect, schema: Schema, source: Source) -> bool:
    """Ratings without a header often come as user, item, rating, time."""
    if "rating" not in schema.required or source.columns or len(dialect.first_row) != 4:
        return False
    return bool(re.match(r"\d{9}|\d{4}-\d\d-\d\d", dialect.first_row[3]))


def _batch(
    raw: bytes,
    cells: Text,
    table: np.ndarray,
    dialect: Dialect,
    positions: dict[str, int],
    label: str,
    summary: dict[str, Any],
) -> Cells:
    def column(rows: np.ndarray, position: int) -> np.ndarray:
        return table[rows, FIRST_CELL] + np.minimum(position, table[rows, CELLS] - 1)

    rows = np.flatnonzero((table[:-1, FILLED] > 0) & (table[:-1, LINE] >= dialect.first_line))
    # Files joined end to end repeat their header.
    repeats = rows if dialect.names else rows[:0]
    for position, name in enumerate((dialect.names or [])[:8]):
        which = column(repeats, position)
        repeats = repeats[cells.offsets[which + 1] - cells.offsets[which] == len(name.encode())]
        repeats = repeats[
            cells.take(column(repeats, position)).hashes() == Text.of([name]).hashes()
        ]
    if len(repeats) and len(positions) > 1:
        summary["repeated_headers"] = summary.get("repeated_headers", 0) + len(repeats)
        rows = np.setdiff1d(rows, repeats)

    found = table[rows, CELLS]
    ragged = (found < dialect.fewest) | (table[rows, FILLED] > dialect.width)
    ragged |= found <= max(positions.values())
    # Tab-separated text has no rule for quotes, so there a lone one is text.
    unclosed = (table[rows, OPEN_QUOTE] > 0) & (dialect.delimiter != "\t")
    columns: dict[str, pa.Array] = {
        role: cells.take(column(rows, position)).to_arrow() for role, position in positions.items()
    }
    return Cells(
        label,
        columns,
        {role: dialect.names[at] if dialect.names else None for role, at in positions.items()},
        table[rows, LINE] + 1,
        "line",
        lambda row: raw[slice(*table[rows[row] : rows[row] + 2, START])].decode().rstrip("\r\n"),
        [
            (
                unclosed,
                lambda row: "a quote is never closed (if quotes are text, pass --no-quotes)",
            ),
            (ragged, lambda row: f"expected {dialect.width} columns but found {found[row]}"),
        ],
        continental=dialect.delimiter == ";",
    )
