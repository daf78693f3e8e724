"""Works out a text table's delimiter and header from its first rows, or says why it cannot."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from bigloco.errors import InputError
from bigloco.kernels.delimited import CELLS, FILLED, FIRST_CELL, LINE, START, split_cells
from bigloco.kernels.text import Text
from bigloco.tables.cells import mask_of
from bigloco.tables.header import is_header, shape
from bigloco.tables.schema import Schema, plain
from bigloco.tables.source import Source

_DELIMITERS = ("\t", "::", ";", "|", ",", " ", "\x01")
_SPELLED = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
#: Excel's way to name the delimiter.
_HINT = re.compile(rb'"?sep=([\t -~])"?[,;]*[\r\n]')
_SAMPLE_ROWS = 200
_SAMPLE_CELLS = 200
#: The rules, fences and row counts that database shells and Markdown put around a table.
_DECORATION = r"^([-+|][-+|:,; \t]*--[-+|:,; \t]*|```\w*|\(\d+ rows?( affected)?\)|\x1a)[\r\n]*$"
_STARTS_DECORATION = np.isin(np.arange(256), list(b"-+|`(\x1a"))


def split(raw: bytes, delimiter: str, quotes: bool, final: bool) -> tuple[Text, np.ndarray]:
    """The cells of `raw`, and the table of its rows with one more line for the unread rest."""
    cells = Text(np.empty(len(raw) + 2, np.int64), np.empty(len(raw), np.uint8))
    rows = np.empty((len(raw) + 2, 6), np.int64)
    data = np.frombuffer(raw, np.uint8)
    count = split_cells(data, ord(delimiter[0]), len(delimiter), quotes, final, cells, rows)
    if delimiter == " ":
        rows[:count, CELLS] = np.maximum(rows[:count, FILLED], 1)
    return cells, rows[: count + 1]


def decorations(raw: bytes, table: np.ndarray) -> np.ndarray:
    """The numbers of the rows that only frame the table."""
    data = np.frombuffer(raw, np.uint8)
    rows = np.flatnonzero(_STARTS_DECORATION[data[table[:-1, START]]])
    if not len(rows):
        return rows
    lines = Text(np.minimum(table[:, START], len(raw)), data.copy()).take(rows).to_arrow()
    return rows[mask_of(pc.match_substring_regex(lines, _DECORATION))]


class _Row(NamedTuple):
    line: int
    cells: list[str]
    width: int
    filled: int
    underlined: bool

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
    #: The first rows of data.
    sample: list[list[str]]


def _sample(raw: bytes, delimiter: str, quotes: bool, final: bool) -> list[_Row]:
    cells, table = split(raw, delimiter, quotes, final)
    framing = decorations(raw, table)
    table[framing, FILLED] = 0
    rules = {at for at in framing[:_SAMPLE_ROWS].tolist() if raw[table[at, START]] in b"-+|"}
    rows = []
    for at in np.flatnonzero(table[:-1, FILLED])[:_SAMPLE_ROWS].tolist():
        row = table[at].tolist()
        texts = cells.take(row[FIRST_CELL] + np.arange(min(row[CELLS], _SAMPLE_CELLS))).to_list()
        if row[LINE] or not _HINT.match(raw):
            rows.append(_Row(row[LINE], texts, row[CELLS], row[FILLED], at + 1 in rules))
    return rows


def _usual_width(rows: list[_Row], needed: int) -> int:
    widths = Counter(
        row.width for row in reversed(rows) if row.filled >= needed and not row.is_comment
    )
    return widths.most_common(1)[0][0] if widths else rows[-1].width


def _named_header(rows: list[_Row], schema: Schema, source: Source) -> int | None:
    """The row that names every role, if only titles and comments stand above it."""
    needed = len(schema.required)
    width = _usual_width(rows, needed)
    chosen = {plain(name) for name in source.chosen_columns().values() if plain(name)[:1].isalpha()}
    for index, row in enumerate(rows):
        named = schema.named_roles(row.cells) + len(chosen.intersection(map(plain, row.cells)))
        like_data = re.search(r"\d", row.cells[0]) and any(
            shape(other.cells[0]) == shape(row.cells[0]) and other.cells != row.cells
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


def _has_header(first: _Row, rest: list[_Row], schema: Schema, label: str) -> bool:
    if first.underlined and rest:
        return True
    verdict = is_header(first.cells, [row.cells for row in rest], len(schema.required))
    if verdict is None:
        raise InputError(
            f"{label}, line {first.line + 1}: {', '.join(first.cells)!r} could be a header or "
            "data. Pass --header or --no-header."
        )
    return verdict


def detect(raw: bytes, final: bool, schema: Schema, source: Source, label: str) -> Dialect | None:
    """The dialect of the table that starts with `raw`, or None if that holds no whole row."""
    delimiter = _SPELLED.get(source.delimiter or "", source.delimiter)
    if delimiter and not re.fullmatch(r"([\x01-\x7f])\1?", delimiter):
        raise InputError(f"--delimiter {delimiter!r} must be one character, '::', tab or space.")
    if hint := _HINT.match(raw):
        delimiter = delimiter or hint[1].decode()
    candidates = (
        [delimiter] if delimiter else [d for d in _DELIMITERS if d.encode() in raw or d == "\t"]
    )
    samples = {candidate: _sample(raw, candidate, source.quotes, final) for candidate in candidates}
    delimiter = delimiter or _choose_delimiter(samples, schema, source, label)
    if not (rows := samples[delimiter]):
        return None

    if source.header is not False and _has_unheaded_row_names(raw, rows):
        top = rows[0]
        rows[0] = top._replace(cells=["", *top.cells], width=top.width + 1, filled=top.filled + 1)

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
            header = _has_header(rows[start], rows[start + 1 :], schema, label)
    first, body = rows[start], rows[start + bool(header) :]
    skipped = [" ".join(row.cells).strip() for row in rows[:start]]
    sample = [row.cells for row in body]
    if header:
        return Dialect(
            delimiter, first.cells, first.line + 1, skipped, first.filled, first.width, sample
        )
    width = _usual_width(body, needed)
    fewest = max(row.filled for row in body if row.width == width)
    return Dialect(delimiter, None, first.line, skipped, fewest, width, sample)


def _has_unheaded_row_names(raw: bytes, rows: list[_Row]) -> bool:
    """R's write.table quotes its row numbers, and leaves no place for them in the header."""
    return (
        bool(re.match(rb'"[^\r\n]*"\r?\n"1"', raw))
        and all(
            row.width == rows[0].width + 1 and row.cells[0] == str(number)
            for number, row in enumerate(rows[1:], 1)
        )
        and len(rows) > 1
    )


def _is_preamble(row: _Row, width: int, delimiter: str) -> bool:
    """A comment or title. A row that starts with a hashtag and fits the table is data."""
    if row.is_comment:
        return (
            row.cells[0][1:2] in ("", " ", "#") or row.filled < min(width, 2) or row.width != width
        )
    if delimiter == " ":
        return row.width != width and row.width > 1 and not re.search(r"\d", row.cells[0])
    return width > 1 and row.filled == 1 and row.is_prose
