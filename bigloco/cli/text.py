"""Values and tables as text for a terminal."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

Result = dict[str, Any]
_ROWS_AT_ONCE = 2000


def printable(text: str) -> str:
    """Text that cannot steer the terminal."""
    return (
        text
        if text.isprintable()
        else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    )


def cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4g}"
    return f"{value:,}" if type(value) is int else printable(str(value))


def aligned(headings: Sequence[str], rows: Iterable[Iterable[Any]]) -> Iterator[str]:
    """A table's lines, with its columns lined up."""
    listed = list(rows)
    return _lined_up(headings, lambda: listed)


def arrow_rows(table: Any) -> Iterator[str]:
    """The same for an Arrow table of any size, of which only a few rows are text at a time."""
    return _lined_up(
        table.column_names, lambda: (row.values() for rows in _slices(table) for row in rows)
    )


def _lined_up(
    headings: Sequence[str], rows: Callable[[], Iterable[Iterable[Any]]]
) -> Iterator[str]:
    from rich.cells import cell_len

    widths = [cell_len(heading) for heading in headings]
    for row in rows():
        widths = [max(old, cell_len(cell(one))) for old, one in zip(widths, row, strict=True)]
    for row in chain([headings, ["-" * width for width in widths]], rows()):
        yield "  ".join(
            text + " " * (width - cell_len(text))
            for text, width in zip(map(cell, row), widths, strict=True)
        ).rstrip()


def _slices(table: Any) -> Iterator[list[dict[str, Any]]]:
    return (batch.to_pylist() for batch in table.to_batches(_ROWS_AT_ONCE) if len(batch))


def json_pieces(result: Result) -> Iterator[str]:
    """A result as one JSON object, in small pieces. An Arrow table becomes a list of objects."""
    yield "{"
    for number, (name, value) in enumerate(result.items()):
        yield f"{', ' if number else ''}{json.dumps(name)}: "
        if hasattr(value, "to_batches"):
            yield "["
            for at, rows in enumerate(_slices(value)):
                yield (", " if at else "") + json.dumps(rows)[1:-1]
            yield "]"
        else:
            yield from json.JSONEncoder(default=lambda table: table.to_pylist()).iterencode(value)
    yield "}\n"


def named_values(values: dict[str, Any]) -> str:
    return ", ".join(f"{name.replace('_', ' ')} {cell(value)}" for name, value in values.items())


def amount(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def counted(result: Result, *names: str) -> str:
    return ", ".join(
        f"{result[name]:,} {name.replace('_', ' ')}" for name in names if result.get(name)
    )


def size(count: int) -> str:
    from bigloco.runtime.budget import format_size

    return format_size(count)
