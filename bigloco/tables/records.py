"""JSON Lines, and small JSON documents, as batches of cells."""

import json
from collections.abc import Iterator
from itertools import chain, islice, zip_longest
from typing import Any

import numpy as np
import pyarrow as pa

from bigloco.errors import InputError
from bigloco.tables.cells import TEXT, Cells
from bigloco.tables.delimited import check_line_length
from bigloco.tables.schema import ID_ROLES, Schema, usual_role
from bigloco.tables.source import MAX_LINE_BYTES, Source

_BATCH_ROWS = 20_000


class _Fraction(str):
    """A JSON number that was written with a point or an exponent."""


# Numbers stay as they were written, so that a long id loses no digit.
_decode = json.JSONDecoder(parse_int=str, parse_float=_Fraction, parse_constant=_Fraction).decode


def _lines(pieces: Iterator[bytes], label: str) -> Iterator[tuple[int, str]]:
    rest, number = b"", 0
    for piece in chain(pieces, [b"\n"]):
        *whole, rest = (rest + piece).split(b"\n")
        for line in whole:
            number += 1
            if line.strip():
                yield number, line.decode()
        check_line_length(rest, label, number + 1)


def _parse(line: str) -> Any:
    try:
        return _decode(line)
    except (ValueError, RecursionError):
        return None


def _records(pieces: Iterator[bytes], label: str, document: bool) -> Iterator[tuple[int, str, Any]]:
    """Each record with its place and text. A `document` may be one JSON value instead of lines."""
    lines = _lines(pieces, label)
    head = list(islice(lines, 2))
    if not document or not head or (len(head) == 2 and _parse(head[0][1]) is not None):
        yield from ((number, line, _parse(line)) for number, line in chain(head, lines))
        return
    parts, size = [], 0
    for _, line in chain(head, lines):
        parts.append(line)
        if (size := size + len(line)) > MAX_LINE_BYTES:
            raise InputError(f"{label} is over the limit for one JSON document. Use JSON Lines.")
    whole = _parse("".join(parts))
    if isinstance(whole, dict):
        whole = _unfold(whole)
    if not isinstance(whole, list):
        raise InputError(f"{label} is neither valid JSON nor JSON Lines. It may be cut short.")
    for number, record in enumerate(whole, 1):
        yield number, str(record), [record] if isinstance(record, str) else record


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
    if isinstance(value, _Fraction) and is_id:
        number = float(value)
        return str(int(number)) if number.is_integer() and abs(number) < 2**53 else None
    # JSON can spell half of a surrogate pair, which is not text.
    is_text = isinstance(value, str) and (
        value.isascii() or value == value.encode(errors="replace").decode()
    )
    return value if is_text else None


def _column(values: list[Any], is_id: bool, may_list: bool) -> pa.Array:
    if may_list and any(isinstance(value, list) for value in values):
        lists = [value if isinstance(value, list) else [value] for value in values]
        return pa.array([[_cell(one, is_id) for one in many] for many in lists], pa.list_(TEXT))
    return pa.array([_cell(value, is_id) for value in values], TEXT)


def read_records(
    pieces: Iterator[bytes],
    schema: Schema,
    source: Source,
    label: str,
    summary: dict[str, Any],
    document: bool,
) -> Iterator[Cells]:
    records = _records(pieces, label, document)
    keys: dict[str, Any] = {}
    while batch := list(islice(records, _BATCH_ROWS)):
        places, lines, parsed = zip(*batch, strict=True)
        rows = [dict(enumerate(one)) if isinstance(one, list) else one for one in parsed]
        broken = np.array([not isinstance(row, dict) for row in rows])
        rows = [row if isinstance(row, dict) else {} for row in rows]
        if not keys:
            known = list(dict.fromkeys(key for row in rows[:100] for key in row))
            if not known:
                raise InputError(f"{label}, line {places[0]}, is not a JSON object.")
            names = list(map(str, known)) if isinstance(known[0], str) else None
            positions = schema.find_columns(source, label, names, len(known))
            keys = {role: known[at] for role, at in positions.items()}
            shown = {role: key if names else key + 1 for role, key in keys.items()}
            summary.update(header=names, columns=shown)
        columns = {
            role: _column(
                [row.get(key) for row in rows], role in ID_ROLES, role in schema.required[1:2]
            )
            for role, key in keys.items()
        }
        fault = (broken, lambda row: "it is not a JSON object")
        yield Cells(
            label,
            columns,
            dict.fromkeys(keys),
            np.array(places),
            "line",
            lines.__getitem__,
            [fault],
        )
