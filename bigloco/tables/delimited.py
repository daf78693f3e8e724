"""Delimited text as batches of cells."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from bigloco.tables.cells import TEXT, as_arrow, filled, mask_of, matches, only, split_lists, texts
from bigloco.tables.dialect import FRAMING, Dialect, Hints, detect, filled_width
from bigloco.tables.parts import Cells, Fault, File, Report, RowError
from bigloco.tables.schema import Schema
from bigloco.tables.source import Source
from bigloco.tables.streams import Stream, check_line_length
from bigloco.tables.syntax import MARK, Plain

#: How Hive, MySQL and Snowflake write NULL.
_NULL = "\\N"
#: The first cell of a row that may only frame the table, or be a comment.
_MAYBE_FRAMING = r"^([-+|: ]*|```.*|\(\d+( rows?.*)?|\x1a|[#%]( .*)?)$"
_FRAMING_STARTS = np.isin(np.arange(256), list(b"-+|: `(\x1a#%"))


def open_delimited(stream: Stream, schema: Schema, source: Source, hints: Hints) -> File | None:
    """None if the text holds no row."""
    raw, found = b"", None
    # Looking one chunk ahead lets a short file be judged whole, with or without a last line break.
    for chunk, following in pairwise(chain(stream.head(), [None])):
        raw += chunk or b""
        if found := detect(raw, following is None, schema, source, hints, stream.label):
            break
        check_line_length(raw, 1)
    if not found:
        return None
    dialect, rows = found
    if dialect.adjacency:
        sample = [texts([row[0] for row in rows]), texts([row[1] for row in rows if row[1:]])]
    else:
        whole = [row for row in rows if len(row) >= dialect.fewest and row != dialect.names]
        sample = [
            texts([row[at] if at < len(row) and row[at] != _NULL else None for row in whole])
            for at in range(dialect.width)
        ]
    ranges = stream.ranges(lambda text: not source.quotes or _quotes_are_paired(text))
    return File(
        stream.label,
        dialect.names,
        sample,
        [_Part(one, dialect) for one in ranges],
        "line",
        once=stream.once,
        delimiter=dialect.syntax.delimiter,
        lines_above=dialect.skipped,
        floats=_floats(sample, raw),
    )


def _quotes_are_paired(text: bytes) -> bool:
    """Whether no line of some whole lines starts or ends a quoted cell that runs over several."""
    lines = text.split(b"\n") if b'"' in text else []
    return b'\\"' not in text and not any(line.count(b'"') % 2 for line in lines)


def _floats(sample: list[pa.Array], raw: bytes) -> dict[int, str]:
    """pandas writes 7 as 7.0 all down a column that once had a gap, and 7.0 would match no 7."""
    found = {}
    for at, column in enumerate(sample if b".0" in raw else []):
        cells = [cell for cell in column.to_pylist() if cell]
        floats = cells and all(re.fullmatch(r"-?\d+\.0", cell) for cell in cells)
        if floats and f'"{cells[0]}"'.encode() not in raw:
            found[at] = cells[0]
    return found


@dataclass(frozen=True)
class _Part:
    stream: Stream
    dialect: Dialect

    @property
    def size(self) -> int:
        return self.stream.size

    @property
    def portable(self) -> bool:
        return self.stream.portable

    def cells(self, wanted: Mapping[int, str], report: Report) -> Iterator[Cells]:
        syntax, rest = self.dialect.syntax, b""
        above = 0 if self.stream.start else self.dialect.first_line
        for chunk in chain(self.stream.chunks(), [None]):
            rest += chunk or b""
            if above:
                skipped = (rest if chunk is None else rest[:-1]).splitlines(keepends=True)
                if chunk is not None and len(skipped) <= above:
                    continue
                rest, report.lines, above = rest[sum(map(len, skipped[:above])) :], above, 0
            if chunk is None and rest:
                self._check_end(rest, report)
            raw, plain = syntax.split(rest, final=chunk is None) if rest else (b"", None)
            if plain and raw:
                block = _Block(raw, plain, self.dialect, report.lines)
                yield block.cells(sorted(wanted), report)
                report.lines += block.lines
            rest = rest[len(raw) :]
            check_line_length(rest, report.lines + 1)

    def _check_end(self, rest: bytes, report: Report) -> None:
        """Files are cut far from any line with an odd quote, but a quoted cell may be longer."""
        is_open = self.stream.cut and self.dialect.syntax.quotes and b'"' in rest
        if is_open and re.match(rb'(?:[^"]|"")*+"[^\w"]', self.stream.beyond()):
            raise RowError(
                report.lines + 1,
                "a quoted cell runs over more lines than a large text file allows. Compress the "
                "file, so that it is read in one piece, or use Parquet.",
            )


@dataclass
class _Block:
    """Some whole rows."""

    raw: bytes
    plain: Plain
    dialect: Dialect
    lines_before: int

    @cached_property
    def lines(self) -> int:
        data = np.frombuffer(self.raw, np.uint8)
        ends = data == ord("\n")
        if b"\r" in self.raw:
            ends |= (data == ord("\r")) & ~np.append(ends[1:], False)
        return int(np.count_nonzero(ends))

    @cached_property
    def _texts(self) -> list[bytes]:
        return self.raw.splitlines()

    @cached_property
    def _ends(self) -> list[int]:
        return [0, *(end for end, _ in self.plain.rows())]

    def _locate(self, row: int, rows: int) -> tuple[int, str]:
        start, stop = (row, row + 1) if rows == self.lines else self._ends[row : row + 2]
        return self.lines_before + start + 1, b"\n".join(self._texts[start:stop]).decode()

    def _parse(self, wanted: list[int]) -> tuple[dict[int, pa.Array], dict[int, list[str]]]:
        """The wanted columns, and all the cells of each row that has an unusual number of them."""
        odd: dict[int, str] = {}

        def set_aside(row: pyarrow.csv.InvalidRow) -> str:
            odd[row.number - 1] = row.text
            return "skip"

        plain, names = self.plain, [str(at) for at in wanted]
        table = pyarrow.csv.read_csv(
            pa.py_buffer(plain.text),
            pyarrow.csv.ReadOptions(
                column_names=list(map(str, range(self.dialect.usual))),
                use_threads=False,
                block_size=len(plain.text) + 1,
            ),
            pyarrow.csv.ParseOptions(
                delimiter=plain.delimiter,
                quote_char='"' if plain.quotes else False,
                newlines_in_values=plain.quotes,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(names, TEXT),
                include_columns=names,
                include_missing_columns=True,
                strings_can_be_null=b"\\" in plain.text,
                quoted_strings_can_be_null=False,
                null_values=[_NULL, MARK + _NULL + MARK],
            ),
        )
        columns = {at: pa.concat_arrays(table[str(at)].chunks or [texts([])]) for at in wanted}
        others = plain._replace(text="\n".join(odd.values()).encode()).rows()
        unusual = {row: cells for row, (_, cells) in zip(odd, others, strict=True)}
        if unusual:
            is_odd = np.isin(np.arange(len(table) + len(odd)), list(odd))
            order = as_arrow(np.argsort(np.argsort(is_odd, kind="stable")))
            for at in wanted:
                cells = [row[at] if at < len(row) else None for row in unusual.values()]
                more = texts([None if cell == _NULL else cell for cell in cells])
                columns[at] = pa.concat_arrays([columns[at], more]).take(order)
        return columns, unusual

    def _adjacent(self) -> dict[int, pa.Array]:
        """Each line's first cell, and a list of the others."""
        delimiter = self.plain.delimiter
        if self.plain.quotes:
            rows = [[one.strip(self.plain.padding) for one in row] for _, row in self.plain.rows()]
            ends = np.cumsum([0, *(sum(map(bool, row[1:])) for row in rows)])
            others = texts([cell for row in rows for cell in row[1:] if cell])
            lists = pa.LargeListArray.from_arrays(as_arrow(ends), others)
            return {0: texts([row[0] if row else "" for row in rows]), 1: lists}
        lines = texts([line.decode() + delimiter for line in self.plain.text.splitlines()])
        halves = pc.split_pattern(lines, delimiter, max_splits=1).flatten()
        first, rest = (halves.take(as_arrow(np.arange(at, len(halves), 2))) for at in (0, 1))
        return {0: first, 1: split_lists(rest, delimiter)}

    def cells(self, wanted: list[int], report: Report) -> Cells:
        dialect, padding = self.dialect, self.plain.padding
        columns, unusual = (self._adjacent(), {}) if dialect.adjacency else self._parse(wanted)
        size = len(columns[wanted[0]])
        worded = [at for at in columns if columns[at].type == TEXT]
        unclosed = np.zeros(size, bool)
        for at in worded if padding else ():
            # Tab-separated text has no rule for quotes, so there a lone one is text.
            if padding == MARK and dialect.syntax.delimiter != "\t":
                unclosed |= matches(columns[at], f'^{MARK}"([^"]|"")*$')
            columns[at] = pc.utf8_trim(columns[at], padding)
            if not self.plain.quotes and b"\\" in self.raw:
                columns[at] = only(columns[at], pc.not_equal(columns[at], texts([_NULL])[0]))

        found = np.full(size, dialect.usual)
        ragged = np.full(size, dialect.usual < dialect.fewest)
        for row, cells in unusual.items():
            found[row], used = len(cells), filled_width([cell.strip(padding) for cell in cells])
            ragged[row] = len(cells) < dialect.fewest or used > dialect.width
        if dialect.usual > dialect.width:  # Most rows end in delimiters that the header lacks.
            extra, _ = self._parse(list(range(dialect.width, dialect.usual)))
            for column in extra.values():
                ragged |= matches(column, f"[^{MARK} \t]")

        rows = np.flatnonzero(self._are_data(columns, worded[0], list(unusual), report))
        if len(rows) < size:
            columns = {at: column.take(as_arrow(rows)) for at, column in columns.items()}
        faults: list[Fault] = [
            (
                unclosed[rows],
                lambda row: "a quote is never closed (if quotes are text, pass --no-quotes)",
            ),
            (
                ragged[rows],
                lambda row: (
                    f"expected {dialect.width} columns but found {found[rows[row]]}"
                    + " (for rows of a user and any number of ids, pass --list-separator space)"
                    * (self.plain.delimiter == " " and not dialect.names)
                ),
            ),
        ]
        return Cells(
            columns, len(rows), lambda row: self._locate(int(rows[row]), size), faults, self.raw
        )

    def _are_data(
        self, columns: dict[int, pa.Array], at: int, unusual: list[int], report: Report
    ) -> np.ndarray:
        """A mask of the rows that are not empty, a frame, a comment or the header again."""
        dialect, column = self.dialect, filled(columns[at], "")
        size, (_, offsets, data) = len(column), column.buffers()
        bounds = np.frombuffer(offsets, np.int64)[column.offset : column.offset + size + 1]
        starts = np.frombuffer(data or b" ", np.uint8).take(bounds[:-1], mode="clip")
        suspects = _FRAMING_STARTS.take(starts) | (bounds[1:] == bounds[:-1])
        if suspects.any():
            suspects &= matches(column, _MAYBE_FRAMING)
        suspects[unusual] = True
        # Files joined end to end repeat their header. In one column it could be an id.
        if dialect.names and dialect.width > 1:
            repeats = mask_of(pc.equal(column, texts([dialect.names[at]])[0]))
            for other in columns if repeats.any() and not dialect.adjacency else ():
                repeats = repeats & mask_of(
                    pc.equal(columns[other], texts([dialect.names[other]])[0])
                )
            report.counts["repeated_headers"] += int(repeats.sum())
            kept = ~repeats
        else:
            kept = np.ones(size, bool)
        has_comments = any(line.startswith(("#", "%")) for line in dialect.skipped)
        framing = FRAMING + "|[#%]( .*)?" * has_comments
        empty = rf'(?:[ \t{re.escape(dialect.syntax.delimiter)}]|"")*'
        for row in np.flatnonzero(suspects).tolist():
            line = self._locate(row, size)[1]
            if re.fullmatch(empty, line):
                kept[row] = False
            elif re.fullmatch(framing, line):
                kept[row] = False
                report.counts["framing_lines"] += 1
        return kept
