"""Works out a text table's delimiter and header from its first rows, or says why it cannot."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bigloco.errors import InputError
from bigloco.kernels.delimited import CELLS, FILLED, FIRST_CELL, LINE, split_cells
from bigloco.kernels.text import Text
from bigloco.tables.schema import Schema, plain, usual_role
from bigloco.tables.source import Source

_DELIMITERS = ("\t", "::", ";", "|", ",", " ")
_SPELLED = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
_SAMPLE_ROWS = 200
_SAMPLE_CELLS = 200
_ENOUGH_ROWS = 5


def split(raw: bytes, delimiter: str, quotes: bool, final: bool) -> tuple[Text, np.ndarray]:
    """The cells of `raw`, and the table of its rows with one more line for the unread rest."""
    cells = Text(np.empty(len(raw) + 2, np.int64), np.empty(len(raw), np.uint8))
    rows = np.empty((len(raw) + 2, 6), np.int64)
    data = np.frombuffer(raw, np.uint8)
    count = split_cells(data, ord(delimiter[0]), len(delimiter), quotes, final, cells, rows)
    if delimiter == " ":
        rows[:count, CELLS] = np.maximum(rows[:count, FILLED], 1)
    return cells, rows[: count + 1]


class _Row(NamedTuple):
    line: int
    cells: list[str]
    width: int
    filled: int

    @property
    def is_comment(self) -> bool:
        return self.cells[0].startswith("#")

    @property
    def is_prose(self) -> bool:
        return any(" " in cell or cell.endswith(":") for cell in self.cells)


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    names: list[str] | None
    #: The first line of data, counted from 0, and the titles and comments above it.
    first_line: int
    skipped: list[str]
    #: A row has from `fewest` to `width` cells, not counting empty ones beyond them.
    fewest: int
    width: int
    first_row: list[str]


def _sample(raw: bytes, delimiter: str, quotes: bool, final: bool) -> list[_Row]:
    cells, table = split(raw, delimiter, quotes, final)
    rows = []
    for row in table[:-1][table[:-1, FILLED] > 0][:_SAMPLE_ROWS].tolist():
        which = row[FIRST_CELL] + np.arange(min(row[CELLS], _SAMPLE_CELLS))
        rows.append(_Row(row[LINE], cells.take(which).to_list(), row[CELLS], row[FILLED]))
    return rows


def _usual_width(rows: list[_Row], needed: int) -> int:
    widths = Counter(
        row.width for row in reversed(rows) if row.filled >= needed and not row.is_comment
    )
    return widths.most_common(1)[0][0] if widths else rows[-1].width


def _shape(cell: str) -> str:
    return re.sub(r"\d+", "0", cell)


def _named_header(rows: list[_Row], schema: Schema, source: Source) -> int | None:
    """The row that names every role, if only titles and comments stand above it."""
    needed = len(schema.required)
    width = _usual_width(rows, needed)
    chosen = {plain(name) for name in source.chosen_columns().values() if plain(name)[:1].isalpha()}
    for index, row in enumerate(rows):
        named = schema.named_roles(row.cells) + len(chosen.intersection(map(plain, row.cells)))
        like_data = any(
            _shape(other.cells[0]) == _shape(row.cells[0]) and other.cells != row.cells
            for other in rows[index + 1 :]
        )
        if (
            named >= needed <= row.filled
            and not like_data
            and not (row.is_comment and row.width != width)
        ):
            return index
        whole = row.filled >= max(needed, min(width, 2)) and all(row.cells[:needed])
        if whole and not (row.is_comment or row.is_prose):
            return None
    return None


def _choose_delimiter(
    samples: dict[str, list[_Row]], schema: Schema, source: Source, label: str
) -> str:
    needed = max(len(schema.required), 2)
    merits = {}
    for delimiter, rows in samples.items():
        header = _named_header(rows, schema, source) if rows else None
        body = [row for row in rows[header or 0 :] if not row.is_comment] or rows
        width = _usual_width(body, needed) if body else 0
        fitting = [row for row in body if row.width == width >= needed]
        if fitting and (
            len(schema.required) > 1 or len(fitting) == len(body) or header is not None
        ):
            torn = any(cell.count('"') == 1 for row in fitting for cell in row.cells)
            named = header is not None and rows[header].width >= needed
            merits[delimiter] = (named, round(len(fitting) / len(body), 1), not torn)
    # Ids and titles often hold spaces, so spaces delimit only where nothing else comes close.
    spaces = merits.pop(" ", None)
    if (
        spaces
        and len(schema.required) > 1
        and all(not m[0] and m[1] < spaces[1] / 2 for m in merits.values())
    ):
        return " "
    best = [delimiter for delimiter, merit in merits.items() if merit == max(merits.values())]
    after_commas = [cell for row in samples.get(",", [])[1:] for cell in row.cells[1:]]
    if len(best) > 1 and "," in best and all(re.match(r"\d+(\W|$)", c) for c in after_commas):
        best.remove(",")  # Those are decimal commas.
    if len(best) > 1 and best[0] not in ("\t", "::"):  # Those two are never chance.
        raise InputError(
            f"{label} splits evenly at both {best[0]!r} and {best[1]!r}. "
            f"Say which one separates its columns: --delimiter '{best[0]}'"
        )
    return best[0] if best else "\t"


def _stands_out(cell: str, below: list[str]) -> bool:
    """A word above cells that all have digits, or a word and a number above plain numbers."""
    if re.fullmatch(r"[^\W\d]{2,}[ _]?\d", cell):
        return all(map(str.isdecimal, below))
    return not re.search(r"\d", cell) and all(re.search(r"\d", one) for one in below)


def _looks_like_header(first: _Row, rest: list[_Row], schema: Schema, label: str) -> bool:
    """Whether the first row is a header, when it does not name every role."""
    cells = {place: cell for place, cell in enumerate(first.cells) if cell}
    below = {at: [row.cells[at] for row in rest if at < len(row.cells)] for at in cells}
    if not first.cells[0] and [*cells.values()] == [str(n) for n in range(len(cells))]:
        return True  # pandas writes this above a frame without names.
    if first.filled < len(schema.required) or any(
        _shape(cells[at]) in map(_shape, below[at]) for at in cells
    ):
        return False
    roles = {usual_role(cell) for cell in cells.values() if not re.search(r"\d", cell)} - {None}
    odd = [at for at, cell in cells.items() if rest and _stands_out(cell, below[at])]
    suffixed = any(re.search(r"[a-z]I[dD]$|[ _][iI][dD]$", cell) for cell in cells.values())
    if "user" in roles or suffixed or len(odd) + len(roles) > 1:
        return True
    numbered = any(re.search(r"\d", cell) for at, cell in cells.items() if at not in odd)
    if (roles and not numbered) or (odd and len(rest) >= _ENOUGH_ROWS):
        raise InputError(
            f"{label}, line {first.line + 1}: {', '.join(first.cells)!r} could be a header or "
            "data. Pass --header or --no-header."
        )
    return False


def detect(raw: bytes, final: bool, schema: Schema, source: Source, label: str) -> Dialect | None:
    """The dialect of the table that starts with `raw`, or None if that holds no whole row."""
    delimiter = _SPELLED.get(source.delimiter or "", source.delimiter)
    if delimiter and not re.fullmatch(r"([\x01-\x7f])\1?", delimiter):
        raise InputError(f"--delimiter {delimiter!r} must be one character, '::', tab or space.")
    candidates = (
        [delimiter] if delimiter else [d for d in _DELIMITERS if d.encode() in raw or d == "\t"]
    )
    samples = {candidate: _sample(raw, candidate, source.quotes, final) for candidate in candidates}
    delimiter = delimiter or _choose_delimiter(samples, schema, source, label)
    if not (rows := samples[delimiter]):
        return None

    needed = len(schema.required)
    width = _usual_width(rows, needed)
    start = None if source.header is False else _named_header(rows, schema, source)
    header: bool | None = start is not None
    if start is None:
        start = next(
            (i for i, row in enumerate(rows) if not _is_preamble(row, width, delimiter)), None
        )
        if start is None:
            return (
                Dialect(delimiter, None, rows[-1].line + 1, [], needed, needed, [])
                if final
                else None
            )
        header = source.header
        if header is None:
            header = _looks_like_header(rows[start], rows[start + 1 :], schema, label)
    first, body = rows[start], rows[start + bool(header) :]
    skipped = [" ".join(row.cells).strip() for row in rows[:start]]
    if header:
        first_line = first.line + 1
        return Dialect(delimiter, first.cells, first_line, skipped, first.filled, first.width, [])
    width = _usual_width(body, needed)
    fewest = max(row.filled for row in body if row.width == width)
    return Dialect(delimiter, None, first.line, skipped, fewest, width, first.cells)


def _is_preamble(row: _Row, width: int, delimiter: str) -> bool:
    """A comment or title. A row that starts with a hashtag and fits the table is data."""
    if row.is_comment:
        return (
            row.cells[0][1:2] in ("", " ", "#") or row.filled < min(width, 2) or row.width != width
        )
    if delimiter == " ":
        return row.width != width and row.width > 1 and not re.search(r"\d", row.cells[0])
    return width > 1 and row.filled == 1 and (row.is_prose or row.cells[0].startswith("sep="))
