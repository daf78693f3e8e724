"""Values and tables as text for a terminal."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

Result = dict[str, Any]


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
    from rich.cells import cell_len

    lines = [list(headings), *([cell(value) for value in row] for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in [lines[0], ["-" * width for width in widths], *lines[1:]]:
        yield "  ".join(
            text + " " * (width - cell_len(text)) for text, width in zip(line, widths, strict=True)
        ).rstrip()


def arrow_rows(table: Any) -> Iterator[str]:
    return aligned(table.column_names, (row.values() for row in table.to_pylist()))


def named_values(values: dict[str, Any]) -> str:
    return ", ".join(f"{name.replace('_', ' ')} {cell(value)}" for name, value in values.items())


def counted(result: Result, *names: str) -> str:
    return ", ".join(
        f"{result[name]:,} {name.replace('_', ' ')}" for name in names if result.get(name)
    )


def size(count: int) -> str:
    from bigloco.runtime.budget import format_size

    return format_size(count)
