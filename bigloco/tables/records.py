"""JSON Lines, and small JSON documents, as batches of cells."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, islice, zip_longest
from typing import Any

import numpy as np
import pyarrow as pa

from bigloco.errors import InputError
from bigloco.tables.cells import as_arrow, texts
from bigloco.tables.parts import SAMPLE_ROWS, Cells, File, Report
from bigloco.tables.schema import ID_ROLES, usual_role
from bigloco.tables.source import MAX_LINE_BYTES
from bigloco.tables.streams import Stream, check_line_length, suffix_of

_BATCH_ROWS = 20_000
#: A record's line, its text, and its cells by key or position; None if it is not a record.
_Record = tuple[int, str, dict[Any, Any] | None]


class _Fraction(str):
    """A JSON number that was written with a point or an exponent."""


# Numbers stay as they were written, so that a long id loses no digit.
_decode = json.JSONDecoder(parse_int=str, parse_float=_Fraction, parse_constant=_Fraction).decode


def open_records(stream: Stream, every_key: bool) -> File | None:
    """None if the text is not JSON. Unless `every_key`, only the first records name columns."""
    first, suffix = next(stream.head(), b""), suffix_of(stream.label)
    document = suffix == ".json" or bool(re.match(rb'\s*\[\s*\{\s*"', first))
    named = suffix in (".jsonl", ".ndjson")
    if not (document or named or re.match(rb'\s*(\{\s*"|\["[^\n]*\]\s)', first)):
        return None
    top = [line for _, line in islice(_lines(stream.head(), Report()), 2)]
    document = document and bool(top) and not (len(top) == 2 and _parse(top[0]) is not None)
    records = _records(stream.head(), stream.label, document, Report())
    head = list(islice(records, SAMPLE_ROWS))
    seen = chain(head, records) if every_key else head
    keys = list(dict.fromkeys(key for _, _, row in seen for key in row or ()))
    if head and not keys:
        raise InputError(f"{stream.label}, line {head[0][0]}, is not a JSON object.")
    names = list(map(str, keys)) if keys and isinstance(keys[0], str) else None
    rows = [row for _, _, row in head if row]
    ranges = [stream] if document else stream.ranges(lambda text: True)
    parts = [_Part(one, document, keys) for one in ranges if keys]
    sample = [_column(rows, key, False) for key in keys]
    return File(stream.label, names, sample, parts, "line", once=stream.once)


@dataclass(frozen=True)
class _Part:
    stream: Stream
    document: bool
    keys: list[Any]

    @property
    def size(self) -> int:
        return self.stream.size

    @property
    def portable(self) -> bool:
        return self.stream.portable

    def cells(self, wanted: Mapping[int, str], report: Report) -> Iterator[Cells]:
        records = _records(self.stream.chunks(), self.stream.label, self.document, report)
        while batch := _batch(records):
            rows = [row or {} for _, _, row in batch]
            columns = {
                at: _column(rows, self.keys[at], role in ID_ROLES) for at, role in wanted.items()
            }
            broken = np.array([row is None for _, _, row in batch])
            places = [(line, text) for line, text, _ in batch]
            yield Cells(
                columns,
                len(rows),
                places.__getitem__,
                [(broken, lambda _: "it is not a JSON object")],
            )


def _batch(records: Iterator[_Record]) -> list[_Record]:
    """As Python objects, records take many times their bytes, so long ones make short batches."""
    batch, size = [], 0
    for record in islice(records, _BATCH_ROWS):
        batch.append(record)
        if (size := size + len(record[1])) > 2 << 20:
            break
    return batch


def _lines(chunks: Iterator[bytes], report: Report) -> Iterator[tuple[int, str]]:
    rest = b""
    for chunk in chain(chunks, [None]):
        rest += b"\n" * bool(rest) if chunk is None else chunk
        *whole, rest = rest.split(b"\n" if b"\n" in rest or b"\r" not in rest[:-1] else b"\r")
        for line in whole:
            report.lines += 1
            if line.strip() and not line.startswith(b"```"):
                yield report.lines, line.decode()
        check_line_length(rest, report.lines + 1)


def _parse(line: str) -> Any:
    try:
        return _decode(line)
    except (ValueError, RecursionError):
        return None


def _keyed(record: Any) -> dict[Any, Any] | None:
    if isinstance(record, list):
        return dict(enumerate(record))
    return record if isinstance(record, dict) else None


def _records(
    chunks: Iterator[bytes], label: str, document: bool, report: Report
) -> Iterator[_Record]:
    """A `document` is one JSON value instead of one for each line."""
    lines = _lines(chunks, report)
    if not document:
        yield from ((number, line, _keyed(_parse(line))) for number, line in lines)
        return
    parts, size = [], 0
    for _, line in lines:
        parts.append(line)
        if (size := size + len(line)) > MAX_LINE_BYTES:
            raise InputError(f"{label} is over the limit for one JSON document. Use JSON Lines.")
    whole = _parse("".join(parts))
    if isinstance(whole, dict):
        whole = _unfold(whole)
    if not isinstance(whole, list):
        raise InputError(f"{label} is neither valid JSON nor JSON Lines. It may be cut short.")
    for number, record in enumerate(whole, 1):
        yield number, str(record), _keyed([record] if isinstance(record, str) else record)


def _unfold(document: dict[str, Any]) -> list[Any]:
    """The records of named columns, of one record, or of a map from ids to something."""
    if isinstance(rows := document.get("data"), list):  # pandas' "table" and "split" layouts
        if "schema" in document:
            return rows
        if isinstance(names := document.get("columns"), list):
            return [
                dict(zip(map(str, names), row, strict=False)) if isinstance(row, list) else None
                for row in rows
            ]
    if not any(map(usual_role, document)) or any(key[-1:].isdecimal() for key in document):
        return [list(pair) for pair in document.items()]
    if all(isinstance(value, dict) for value in document.values()):  # pandas' default layout
        index = dict.fromkeys(key for column in document.values() for key in column)
        return [{name: column.get(key) for name, column in document.items()} for key in index]
    if not all(isinstance(value, list) for value in document.values()):
        return [document]
    return [
        row[0] if isinstance(row[0], dict) else dict(zip(document, row, strict=True))
        for row in zip_longest(*document.values())
    ]


def _cell(value: Any, is_id: bool) -> str | None:
    if isinstance(value, _Fraction):
        number = float(value)
        if number.is_integer() and abs(number) < 2**53:
            return str(int(number))
        return None if is_id or value == "NaN" else value
    if isinstance(value, bool):
        return None if is_id else str(value).lower()
    # JSON can spell half of a surrogate pair, which is not text.
    is_text = isinstance(value, str) and (
        value.isascii() or value == value.encode(errors="replace").decode()
    )
    return value if is_text else None


def _column(rows: list[dict[Any, Any]], key: Any, is_id: bool) -> pa.Array:
    values = [row.get(key, ...) for row in rows]
    kinds = set(map(type, values))
    if kinds == {str} and all(map(str.isascii, values)):
        return texts(values)
    if list not in kinds:
        return texts([_cell(value, is_id) for value in values])
    # Among lists, null is an empty one, but a record without the key is still a bad row.
    lists = [one if isinstance(one, list) else [one] * (one is not None) for one in values]
    members = texts([_cell(one, is_id) for many in lists for one in many])
    return pa.LargeListArray.from_arrays(as_arrow(np.cumsum([0, *map(len, lists)])), members)
