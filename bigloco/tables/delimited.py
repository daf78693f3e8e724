"""Delimited text as batches of cells."""

import re
from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bigloco.errors import InputError
from bigloco.kernels.delimited import CELLS, FILLED, FIRST_CELL, LINE, OPEN_QUOTE, START
from bigloco.kernels.text import Text
from bigloco.tables.cells import Cells, mask_of
from bigloco.tables.dialect import Dialect, decorations, detect, split
from bigloco.tables.header import shape
from bigloco.tables.schema import ID_ROLES, Schema, usual_role
from bigloco.tables.source import MAX_LINE_BYTES, Source

_LIKE_A_TIME = r"\d{9}|\d{4}[-/]\d\d?[-/]\d|\d\d?[-/.]\d\d?[-/.]\d{4}|4\d{4}([.,]\d+)?$"
_ROUNDED = r"\d([.,]\d+)?[eE]\+\d\d"
_MANY_ROWS = 20


def check_line_length(pending: bytes, label: str, line: int) -> None:
    if len(pending) > MAX_LINE_BYTES:
        raise InputError(
            f"{label}, line {line}, is longer than the limit of {MAX_LINE_BYTES >> 20} MB, "
            "or opens a quote that is never closed. "
            "If quotes are plain text in this file, pass --no-quotes."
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
            positions = _find_columns(dialect, schema, source, label, summary.get("header"))
            _refuse_float_ids(raw, dialect.sample, positions, label)
            summary.update(
                delimiter=dialect.delimiter, header=dialect.names or summary.get("header")
            )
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


def _find_columns(
    dialect: Dialect, schema: Schema, source: Source, label: str, earlier: list[str] | None
) -> dict[str, int]:
    """Each role's position. `earlier` is the header of the table's previous file."""
    if source.columns or not dialect.sample:
        return schema.find_columns(source, label, dialect.names, dialect.width)
    first, needed = dialect.sample[0], len(schema.required)
    width = dialect.width if dialect.names else min(dialect.width, max(dialect.fewest, needed))
    positions = schema.find_columns(source, label, dialect.names, width)
    doubt = None
    if dialect.names:
        if needed == 2 and _is_wide(dialect.names, dialect.sample, *[*positions.values()][:2]):
            doubt = f"seems to have a column for each {schema.required[1]}, not a row for each pair"
    elif width > needed and "name" not in schema.required and _is_numbered(dialect.sample, needed):
        doubt = "has no header, and its first column may only number the rows"
    elif earlier and not (
        positions.items() <= schema.find_columns(source, label, earlier, len(earlier)).items()
    ):
        doubt = "has no header, and the file before it has its columns in another order"
    elif "rating" in positions and len(first) == 4 and re.match(_LIKE_A_TIME, first[3]):
        positions["time"] = 3  # Ratings often come as user, item, rating, time.
    if doubt:
        raise InputError(f"{label} {doubt}. {schema.advice}")
    return positions


def _is_wide(names: list[str], sample: list[list[str]], user: int, thing: int) -> bool:
    """Whether the columns go on as `tag1, tag2`, or are ticks under the names of pages."""
    if len(names) <= thing + 1 or thing + 1 == user or not names[thing + 1]:
        return False
    if shape(names[thing]) == shape(names[thing + 1]):
        return shape(names[thing]) != shape(names[user])
    ticks = {cell.lower() for row in sample for cell in row[thing:]}
    return not usual_role(names[thing]) and ticks <= {"", "0", "1", "0.0", "1.0", "true", "false"}


def _is_numbered(sample: list[list[str]], needed: int) -> bool:
    """Whether rows count up from 0, and are many or end in what is no value or time."""
    return all(row[0] == str(number) for number, row in enumerate(sample)) and (
        len(sample) >= _MANY_ROWS
        or (len(sample) > 1 and all(row[needed:] and row[needed][:1].isalpha() for row in sample))
    )


def _refuse_float_ids(
    raw: bytes, sample: list[list[str]], positions: dict[str, int], label: str
) -> None:
    """pandas writes 7 as 7.0 all down a column that once had a gap, and 7.0 would match no 7."""
    for role, at in positions.items():
        ids = [row[at] for row in sample if at < len(row) and row[at]]
        floats = len(set(ids)) > 1 and all(re.fullmatch(r"-?\d+\.0", one) for one in ids)
        if role in ID_ROLES and floats and f'"{ids[0]}"'.encode() not in raw:
            raise InputError(
                f"In {label}, the {role} ids are written as floats, such as {ids[0]}, and would "
                f"not match {ids[0][:-2]}. Export them as integers, or quote them to keep them."
            )


def _rounded_ids(raw: bytes, columns: dict[str, pa.Array], size: int) -> np.ndarray:
    """The rows with an id that a spreadsheet or R has turned into a number such as 1.23E+11."""
    rounded = np.zeros(size, bool)
    if b"+" in raw:
        for role in set(ID_ROLES).intersection(columns):
            rounded |= mask_of(pc.match_substring_regex(columns[role], f"^{_ROUNDED}$"))
    if rounded.any() and re.search(f'"{_ROUNDED}"'.encode(), raw):
        rounded[:] = False
    return rounded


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

    if len(framing := decorations(raw, table)):
        summary["framing_lines"] = summary.get("framing_lines", 0) + len(framing)
        table[framing, FILLED] = 0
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
            (
                _rounded_ids(raw, columns, len(rows)),
                lambda row: (
                    "an id has an exponent, as when a spreadsheet rounds a long number (export "
                    "ids as text, or quote this one if it is right)"
                ),
            ),
        ],
        continental=dialect.delimiter == ";",
    )
