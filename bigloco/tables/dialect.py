"""Works out a text table's delimiter and header from its first rows, or says why it cannot."""

import re
from collections import Counter
from collections.abc import Set
from dataclasses import dataclass, replace
from typing import NamedTuple

from bigloco.errors import InputError
from bigloco.tables.cells import spelled
from bigloco.tables.header import is_header, shape
from bigloco.tables.parts import SAMPLE_ROWS
from bigloco.tables.schema import Schema
from bigloco.tables.source import Source
from bigloco.tables.syntax import Syntax

_DELIMITERS = ("\t", "::", ";", "|", ",", " ", "\x01")
#: Excel's way to name the delimiter.
_HINT = re.compile(rb'"?sep=([\t -~])"?[,;]*[\r\n]')
#: The rules, fences and row counts that database shells and Markdown put around a table.
FRAMING = r"[-+|][-+|:,; \t]*--[-+|:,; \t]*|```\w*|\(\d+ rows?( affected)?\)|\x1a"


class _Row(NamedTuple):
    line: int
    cells: list[str]
    underlined: bool

    @property
    def width(self) -> int:
        return len(self.cells)

    @property
    def filled(self) -> int:
        return filled_width(self.cells)

    @property
    def is_comment(self) -> bool:
        return self.cells[0].startswith(("#", "%"))

    @property
    def is_prose(self) -> bool:
        return any(" " in cell or cell.endswith(":") for cell in self.cells)


def filled_width(cells: list[str]) -> int:
    """The number of cells up to the last that is not empty."""
    return next((at for at in range(len(cells), 0, -1) if cells[at - 1]), 0)


@dataclass(frozen=True)
class Dialect:
    syntax: Syntax
    names: list[str] | None
    #: The first line of data, counted from 0, and the titles and comments above it.
    first_line: int
    skipped: list[str]
    #: A row has from `fewest` to `width` cells, not counting empty ones beyond them.
    fewest: int
    width: int
    #: How many cells most rows have.
    usual: int
    #: Whether a row is a user and then any number of ids, which count as one column of lists.
    adjacency: bool = False


@dataclass(frozen=True)
class Hints:
    """What is known of a table's headings before it is opened."""

    #: Headings that the user chose or that earlier tables had, without case or punctuation.
    headings: Set[str] = frozenset()
    #: The list separator that its source was read with.
    list_separator: str | None = None
    #: Whether the table's first file had a header, if this is a later one.
    had_header: bool | None = None


def _sample(raw: bytes, syntax: Syntax, final: bool) -> list[_Row]:
    # Rewriting is slow, and a few more lines than rows are nearly always enough.
    top = raw[: sum(map(len, raw.splitlines(keepends=True)[: 2 * SAMPLE_ROWS]))]
    rows = _rows(top, syntax, final and top == raw)
    return rows if top == raw or len(rows) > SAMPLE_ROWS // 2 else _rows(raw, syntax, final)


def _rows(raw: bytes, syntax: Syntax, final: bool) -> list[_Row]:
    whole, table = syntax.split(raw, final)
    lines, rows, line = [*whole.splitlines(), b""], [], 0
    for end, padded in table.rows():
        cells = [cell.strip(table.padding) for cell in padded]
        framing = re.fullmatch(FRAMING.encode(), lines[line]) or (not line and _HINT.match(raw))
        if any(cells) and not framing:
            ruled = lines[end][:1] in b"-+|" and re.fullmatch(FRAMING.encode(), lines[end])
            rows.append(_Row(line, cells, bool(ruled)))
        if len(rows) == SAMPLE_ROWS:
            break
        line = end
    return rows


def _usual_width(rows: list[_Row], needed: int) -> int:
    widths = Counter(
        row.width for row in reversed(rows) if row.filled >= needed and not row.is_comment
    )
    return widths.most_common(1)[0][0] if widths else rows[-1].width


def _named_header(rows: list[_Row], schema: Schema, hints: Hints) -> int | None:
    """The row that names every role, if only titles and comments stand above it."""
    needed = len(schema.required)
    width = _usual_width(rows, needed)
    for index, row in enumerate(rows):
        named = schema.named_roles(row.cells, hints.headings)
        like_data = re.search(r"\d", row.cells[0]) and any(
            shape(other.cells[0]) == shape(row.cells[0]) and other.cells != row.cells
            for other in rows[index + 1 :]
        )
        # One word is little proof: "member" may be a heading, or a cell that recurs below.
        like_data = like_data or (
            needed == 1 < row.width
            and any(
                other.cells != row.cells
                and any(a and a == b for a, b in zip(row.cells, other.cells, strict=False))
                for other in rows[index + 1 :]
            )
        )
        if (
            named >= needed <= row.filled
            and not like_data
            and not (row.is_comment and row.width != width)
        ):
            return index
        fewest = width // 2 + 1 if schema.is_profile else max(needed, min(width, 2))
        whole = row.filled >= fewest and all(row.cells[:needed])
        if whole and not (row.is_comment or row.is_prose):
            return None
    return None


class _Merit(NamedTuple):
    """How well a delimiter splits a sample. The first field counts most."""

    has_header: bool
    even_share: float
    keeps_quotes: bool


def _yields_to(spaces: _Merit, other: _Merit) -> bool:
    """Ids and titles often hold spaces, so spaces delimit only where nothing else comes close."""
    is_better = spaces.has_header or spaces.keeps_quotes > other.keeps_quotes
    return not other.has_header and (
        other.even_share < spaces.even_share / 2 or (is_better and spaces.even_share == 1)
    )


def _choose_delimiter(
    samples: dict[str, list[_Row]], schema: Schema, hints: Hints, label: str
) -> str:
    needed, is_list = max(len(schema.required), 2), schema.is_list
    merits = {}
    for delimiter, rows in samples.items():
        header = _named_header(rows, schema, hints) if rows else None
        body = [row for row in rows[header or 0 :] if not row.is_comment] or rows
        width = _usual_width(body, needed) if body else 0
        fitting = [row for row in body if row.width == width >= needed]
        if fitting and (not is_list or len(fitting) == len(body) or header is not None):
            torn = any(cell.count('"') % 2 for row in fitting for cell in row.cells)
            named = header is not None and rows[header].width >= needed
            merits[delimiter] = _Merit(named, round(len(fitting) / len(body), 1), not torn)
    spaces = merits.pop(" ", None)
    if spaces and not is_list and all(_yields_to(spaces, merit) for merit in merits.values()):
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


def _has_header(rows: list[_Row], schema: Schema, hints: Hints, label: str) -> bool:
    first, *rest = rows
    if first.underlined and rest:
        return True
    verdict = is_header(first.cells, [row.cells for row in rest], len(schema.required))
    if verdict is None and hints.had_header is None:
        raise InputError(
            f"{label}, line {first.line + 1}: {', '.join(first.cells)[:200]!r} could be a header "
            "or data. Pass --header or --no-header."
        )
    # A header like the first file's would have been known by its names.
    return bool(verdict)


def detect(
    raw: bytes, final: bool, schema: Schema, source: Source, hints: Hints, label: str
) -> tuple[Dialect, list[list[str]]] | None:
    """The dialect and first rows of a table that starts with `raw`; None if that holds no row."""
    delimiter = spelled(source.delimiter or "")
    if delimiter and not re.fullmatch(r'([^\x00\r\n"\x80-\U0010ffff])\1?', delimiter):
        raise InputError(f"--delimiter {delimiter!r} must be one character, '::', tab or space.")
    if hint := _HINT.match(raw):
        delimiter = delimiter or hint[1].decode()
    candidates = (
        [delimiter] if delimiter else [d for d in _DELIMITERS if d.encode() in raw or d == "\t"]
    )
    syntaxes = {one: Syntax(one, source.quotes, source.backslash_escapes) for one in candidates}
    samples = {one: _sample(raw, syntax, final) for one, syntax in syntaxes.items()}
    delimiter = delimiter or _choose_delimiter(samples, schema, hints, label)
    syntax, rows = syntaxes[delimiter], samples[delimiter]
    if syntax.has_backslashes(raw[: raw.rfind(b"\n") + 1] if not final else raw + b"\n"):
        syntax = replace(syntax, backslashes=True)
    if not rows:
        return None
    if source.header is not False and _has_unheaded_row_names(raw, rows):
        rows[0] = rows[0]._replace(cells=["", *rows[0].cells])

    needed = len(schema.required)
    width = _usual_width(rows, needed)
    start = None if source.header is False else _named_header(rows, schema, hints)
    header: bool | None = start is not None
    separator = source.list_separator or hints.list_separator
    listed = needed == 2 and spelled(separator or "") == delimiter
    if start is None:
        tops = (
            at for at, row in enumerate(rows) if not _is_preamble(row, width, delimiter, listed)
        )
        if (start := next(tops, None)) is None:
            return None
        header = source.header
        if header is None:
            header = _has_header(rows[start:], schema, hints, label)
    first, body = rows[start], rows[start + bool(header) :]
    skipped = [" ".join(row.cells).strip() for row in rows[:start]]
    usual = _usual_width(body or [first], needed)
    if header:
        dialect = Dialect(
            syntax, first.cells, first.line + 1, skipped, first.filled, first.width, usual
        )
    else:
        fewest = max(row.filled for row in body if row.width == usual)
        dialect = Dialect(syntax, None, first.line, skipped, fewest, usual, usual)
    # In `u1,"a,b",5` the list has a cell of its own.
    own_cell = any(delimiter in cell for row in body for cell in row.cells)
    if listed and not own_cell and (first.width == 2 if header else not source.columns):
        dialect = replace(dialect, fewest=1, width=2, usual=2, adjacency=True)
    return dialect, [row.cells for row in body]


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


def _is_preamble(row: _Row, width: int, delimiter: str, listed: bool) -> bool:
    """A comment or title. A row that starts with a hashtag and fits the table is data."""
    if row.is_comment:
        return (
            row.cells[0][1:2] in ("", " ", "#", "%")
            or row.filled < min(width, 2)
            or row.width != width
        )
    if listed:
        return False
    if delimiter == " ":
        return row.width != width and row.width > 1 and not re.search(r"\d", row.cells[0])
    return width > 1 and row.filled == 1 and row.is_prose
